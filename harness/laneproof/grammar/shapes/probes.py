"""Outputs on either side of each of a schema's limits, for telling two judges of it apart."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice

from laneproof.errors import DefinitionError
from laneproof.grammar.automata.near_misses import near_misses
from laneproof.grammar.shapes.json_text import array_of, dumps, object_of, string_of
from laneproof.grammar.shapes.numbers import Numbers, written
from laneproof.grammar.shapes.shape import Shape
from laneproof.grammar.shapes.sites import Site
from laneproof.grammar.shapes.strings import automaton_of, patterns_of
from laneproof.grammar.shapes.values import Values
from laneproof.grammar.spelling import Spelling

_STRANGERS = [*map(Spelling.free, ["null", "true", "0", "0.5", '"?"', "[]", "{}"])]
_LONGEST = 5000


def probes(values: Values, site: Site, within: Site | None = None) -> Iterator[str]:
    """Whole outputs, valid or not, that differ from a small one at `site`.

    The rest of each output comes from the schema of `within`, if that is given.
    """
    with contextlib.suppress(DefinitionError):
        for value in _local(values, site.shape):
            if output := (within or site).around(value):
                yield output.text


def _local(values: Values, shape: Shape) -> Iterator[Spelling | None]:
    yield from islice(values.candidates(shape), 3)
    yield from _STRANGERS
    if forbidden := shape.place_of("not"):
        yield from islice(values.several(forbidden), 3)
    match shape.type:
        case "enum":
            yield from (Spelling.free(dumps(value)) for value in shape.listed)
        case "integer" | "number":
            yield from (Spelling.free(written(number)) for number in _numbers(Numbers.of(shape)))
        case "string":
            first = automaton_of(shape).completed("") if _has_matches(shape) else ""
            yield from (string_of(first[:n].ljust(n, first[-1:] or "a")) for n in _sizes(shape))
            if _has_matches(shape):
                yield from map(string_of, islice(near_misses(automaton_of(shape)), 40))
        case "array":
            if item := values.smallest(shape.item(0)):
                yield from (array_of([item] * n) for n in [2, *_sizes(shape)])
            yield from (
                values.array_with(shape, {}, n) for n in [shape.leading + 1, *_sizes(shape)]
            )
        case "object":
            members = values.members(shape, {}) or {}
            for left_out in members:
                yield object_of({n: value for n, value in members.items() if n != left_out})
            for name in ["extra", *values.spare_names(shape)[:1]]:
                yield from (object_of({**members, name: value}) for value in _STRANGERS)
            full = {n: value for n in shape.names if (value := values.smallest(shape.member(n)))}
            yield object_of(full)
            for name in islice((name for name in full if name not in members), 20):
                yield object_of({n: full[n] for n in full if n in members or n == name})


def _has_matches(shape: Shape) -> bool:
    return bool(patterns_of(shape)) and not automaton_of(shape).is_empty


def _sizes(shape: Shape) -> list[int]:
    ends = [
        shape.least - 1,
        shape.least,
        *([] if shape.most is None else [shape.most, shape.most + 1]),
    ]
    return [size for size in ends if 0 <= size <= _LONGEST]


def _numbers(numbers: Numbers) -> Iterator[Fraction]:
    step = numbers.grid()[0]
    for number in [*islice(numbers.values(), 1), *numbers.ends()]:
        for offset in (Fraction(0), step, Fraction(1), step / 2, step / 1000):
            yield from (number + offset, number - offset)
