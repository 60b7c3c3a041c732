"""Every site in a schema's values, and whole outputs on either side of the limits there."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import islice

from laneproof.errors import DefinitionError
from laneproof.grammar.costs import CostedText
from laneproof.grammar.limits import TooComplex, check_time
from laneproof.grammar.shapes.document import Place, Shape
from laneproof.grammar.shapes.proofs import is_impossible
from laneproof.grammar.shapes.scalars import (
    NumberRange,
    array_of,
    automaton_of,
    dumps,
    object_of,
    patterns_of,
    string_of,
    written,
)
from laneproof.grammar.shapes.values import MAX_DEPTH, ValueMaker
from laneproof.grammar.walks import MIN_LISTED, near_misses

Wrap = Callable[[CostedText], CostedText | None]

_OF_EACH_TYPE = [*map(CostedText.free, ["null", "true", "0", "0.5", '"?"', "[]", "{}"])]
_LONGEST = 5000


@dataclass(frozen=True)
class Site:
    path: str
    shape: Shape
    wrap: Wrap
    """From a value here to the parent's."""
    parent: "Site | None"

    def ancestors(self) -> Iterator["Site"]:
        site = self.parent
        while site:
            yield site
            site = site.parent

    def recurs(self) -> "Site | None":
        return next((site for site in self.ancestors() if site.shape == self.shape), None)

    def around(self, value: CostedText | None, up_to: "Site | None" = None) -> CostedText | None:
        """The whole output with `value` here, or only the value at the ancestor `up_to`."""
        for site in (self, *self.ancestors()):
            if value is None or site is up_to:
                break
            value = site.wrap(value)
        return value


class SiteWalk:
    """Depth first, so that every cycle is met. A shape that is used twice is entered once."""

    def __init__(self, values: ValueMaker) -> None:
        self._values = values
        self._entered: set[Shape] = set()
        self.skipped: dict[str, str] = {}
        """Why, by path."""

    def __iter__(self) -> Iterator[Site]:
        return self._at("$", (self._values.document.root,), lambda value: value, None)

    def _at(self, path: str, place: Place, wrap: Wrap, parent: Site | None) -> Iterator[Site]:
        try:
            if is_impossible(self._values, place):
                return
            for shape in self._values.shapes(place):
                check_time()
                yield (site := Site(path, shape, wrap, parent))
                if shape not in self._entered and not shape.is_implicit:
                    self._entered.add(shape)
                    yield from self._inside(site)
        except TooComplex as error:
            self.skipped[path] = str(error)

    def _inside(self, site: Site) -> Iterator[Site]:
        if len([*site.ancestors()]) > MAX_DEPTH:
            raise TooComplex(f"values are nested deeper than the limit of {MAX_DEPTH} levels")
        shape, values = site.shape, self._values
        if shape.type == "array":
            for index in range(shape.leading + 1)[: shape.most]:
                path = f"{site.path}[{index if index < shape.leading else '*'}]"
                yield from self._at(
                    path, shape.item(index), partial(self._item, shape, index), site
                )
        elif shape.type == "object":
            steps = {name: _step(name) for name in shape.names}
            spare = values.spare_names(shape)
            for place, name in {shape.member(name): name for name in reversed(spare)}.items():
                # That an open object takes any value at all is no second finding.
                if len(spare) < MIN_LISTED or shape.most or any(part.keywords for part in place):
                    steps[name] = ".*"
            for name, step in steps.items():
                wrap = partial(self._member, shape, name)
                yield from self._at(site.path + step, shape.member(name), wrap, site)

    def _item(self, shape: Shape, index: int, value: CostedText) -> CostedText | None:
        return self._values.array_with(shape, {index: value})

    def _member(self, shape: Shape, name: str, value: CostedText) -> CostedText | None:
        return self._values.object_with(shape, {name: value})


def _step(name: str) -> str:
    return f".{name}" if re.fullmatch(r"[A-Za-z_]\w*", name) else f"[{dumps(name)}]"


def edge_cases(values: ValueMaker, site: Site, within: Site | None = None) -> Iterator[str]:
    """Whole outputs, valid or not, that differ from a small one at `site`.

    The rest of each output comes from the schema of `within`, if that is given.
    """
    with contextlib.suppress(DefinitionError):
        for value in _local(values, site.shape):
            if output := (within or site).around(value):
                yield output.text


def _local(values: ValueMaker, shape: Shape) -> Iterator[CostedText | None]:
    yield from islice(values.candidates(shape), 3)
    yield from _OF_EACH_TYPE
    if forbidden := shape.place_of("not"):
        yield from islice(values.several(forbidden), 3)
    match shape.type:
        case "enum":
            yield from (CostedText.free(dumps(value)) for value in shape.listed)
        case "integer" | "number":
            yield from (
                CostedText.free(written(number)) for number in _numbers(NumberRange.of(shape))
            )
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
                yield from (object_of({**members, name: value}) for value in _OF_EACH_TYPE)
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


def _numbers(numbers: NumberRange) -> Iterator[Fraction]:
    step = numbers.grid()[0]
    for number in [*islice(numbers.values(), 1), *numbers.ends()]:
        for offset in (Fraction(0), step, Fraction(1), step / 2, step / 1000):
            yield from (number + offset, number - offset)
