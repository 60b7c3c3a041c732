"""What may be wrong at one spot of a schema, each suspicion with values that would show it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from laneproof.errors import DefinitionError
from laneproof.grammar.automata.walks import VARIETY
from laneproof.grammar.limits import TooComplex
from laneproof.grammar.lint.filler import filler
from laneproof.grammar.lint.findings import Code, Finding
from laneproof.grammar.lint.garbage import garbage
from laneproof.grammar.lint.regexes import unsupported
from laneproof.grammar.lint.runaways import runaways
from laneproof.grammar.shapes.json_text import string_of
from laneproof.grammar.shapes.largest import most_items
from laneproof.grammar.shapes.numbers import Numbers, written
from laneproof.grammar.shapes.shape import Shape
from laneproof.grammar.shapes.sites import Site
from laneproof.grammar.shapes.strings import automaton_of, patterns_of
from laneproof.grammar.shapes.values import Values, is_impossible
from laneproof.grammar.spelling import Spelling

_TURNS = 8


@dataclass(frozen=True)
class Suspicion:
    finding: Finding
    values: Iterable[Spelling | None] = ()
    """To try at the site, best first."""


def suspicions(values: Values, site: Site, length: int) -> Iterator[Suspicion]:
    """A runaway is shown by about `length` characters."""
    shape = site.shape
    if shape.is_incidental:
        if shape.type in ("string", "number"):
            endless = map(Spelling.free, [f'"{"a" * length}"', "1" * length])
            yield _runaway(
                "unbounded_value", "any value can stand here", 'name its "type"', endless
            )
    elif ancestor := site.recurs():
        yield _runaway(
            "unbounded_recursion",
            f"the value at {ancestor.path} can hold itself, to any depth",
            "write out the levels that are needed, the last without the $ref",
            _nested(values, site, ancestor),
        )
    elif shape.type in ("integer", "number"):
        yield from _of_number(shape, length)
    elif shape.type == "string":
        yield from _of_string(shape, length)
    elif shape.type == "array" and most_items(values, shape) is None:
        counts = (
            shape.least + shape.leading + more for more in (length // 3, VARIETY // 2, _TURNS)
        )
        arrays = (values.array_with(shape, {}, count) for count in counts)
        yield _runaway("unbounded_array", "an array can grow without end", "add maxItems", arrays)
    elif shape.type == "object":
        yield from _of_object(values, shape, length)


def _runaway(code: Code, message: str, advice: str, values: Iterable[Spelling | None]) -> Suspicion:
    return Suspicion(Finding(code=code, message=message, advice=advice), values)


def _nested(values: Values, site: Site, ancestor: Site) -> Iterator[Spelling | None]:
    for innermost in islice(values.candidates(site.shape), 3):
        value: Spelling | None = innermost
        for _ in range(_TURNS):
            value = site.around(value, up_to=ancestor)
        yield value


def _of_number(shape: Shape, length: int) -> Iterator[Suspicion]:
    numbers = Numbers.of(shape)
    step, first, last = numbers.grid()
    near_zero = [written(number) for number in islice(numbers.values(), 3)]
    if shape.type == "number" and near_zero:
        stems = [text if "." in text else f"{text}." for text in near_zero]
        yield _runaway(
            "unbounded_digits",
            "a number can take digits after its point without end, whatever its range",
            'use an integer with minimum and maximum, or a string such as "^0\\\\.[0-9]{2}$"',
            (Spelling.free(stem + digit * length) for digit in "30" for stem in stems),
        )
    elif first is None or last is None:
        sign, lacking = (1, "maximum") if last is None else (-1, "minimum")
        yield _runaway(
            "unbounded_digits",
            f"an integer with no {lacking} can take digits without end",
            "give it both minimum and maximum",
            [Spelling.free(written(sign * step * 10**length))],
        )


def _of_string(shape: Shape, length: int) -> Iterator[Suspicion]:
    endless = "a string can grow without end"
    if not patterns_of(shape):
        if shape.most is None:
            sizes = (shape.least + size for size in (length, 60))
            yield _runaway(
                "unbounded_string", endless, "add maxLength", (string_of("a" * n) for n in sizes)
            )
        elif shape.most and not shape.all("format"):
            note = Finding.note(
                "free_text",
                "a string admits any script, filler and escaped controls",
                advice="a pattern can narrow it",
            )
            yield Suspicion(note, [string_of("\0".ljust(shape.least, "仓"))])
        return
    try:
        automaton = automaton_of(shape)
    except TooComplex:
        raise
    except DefinitionError as error:
        yield Suspicion(unsupported(error))
        return
    advice = "anchor the pattern with ^ and $, and give each repeat an upper bound"
    if not shape.all("pattern"):
        advice = "replace the format with a pattern whose repeats are bounded"
    if loops := [string_of(found.witness or "") for found in runaways(automaton, length)]:
        yield _runaway("unbounded_string", endless, advice, loops)
    if shape.all("pattern"):
        # An unanchored pattern admits filler too, but that is the same flaw.
        for found in [*(() if loops else filler(automaton)), *garbage(automaton)]:
            yield Suspicion(found, [string_of(found.witness or "")])


def _of_object(values: Values, shape: Shape, length: int) -> Iterator[Suspicion]:
    spare = values.spare_names(shape)
    places = {name: shape.member(name) for name in spare}
    if len(spare) < VARIETY or all(is_impossible(values, place) for place in {*places.values()}):
        return

    def with_keys(names: list[str]) -> Spelling | None:
        extras = {name: value for name in names if (value := values.smallest(shape.member(name)))}
        return values.object_with(shape, extras) if extras else None

    yield _runaway(
        "open_object",
        "an object can take keys that the schema does not name",
        'set "additionalProperties": false, and name any patternProperties under properties',
        map(with_keys, [spare[: length // 6], [spare[0] + spare[0][-1:] * length]]),
    )
