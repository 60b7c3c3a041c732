"""The costliest value of a schema in which nothing runs away."""

from collections.abc import Iterator
from functools import cache
from itertools import islice

from laneproof.grammar.automata.walks import VARIETY, costliest
from laneproof.grammar.limits import TooComplex, check_time
from laneproof.grammar.shapes.document import Place
from laneproof.grammar.shapes.json_text import array_of, dumps, escaped, object_of, string_of
from laneproof.grammar.shapes.numbers import Numbers, written
from laneproof.grammar.shapes.shape import Shape
from laneproof.grammar.shapes.strings import automaton_of, patterns_of
from laneproof.grammar.shapes.values import Values, is_impossible, is_sealed
from laneproof.grammar.spelling import Count, Spelling

_WIDEST = "😀"
_COUNTABLE = ("enum", "boolean", "null", "integer")
_MOST_COUNTED = 500


def most_items(values: Values, shape: Shape) -> int | None:
    """`maxItems`, or less where the items run out."""
    limits = [] if shape.most is None else [shape.most]
    limits += [i for i in range(shape.leading + 1) if is_impossible(values, shape.item(i))]
    rest = values.shapes(shape.item(shape.leading))
    if any(shape.all("uniqueItems")) and all(s.type in _COUNTABLE for s in rest):
        counts = [len([*islice(values.candidates(s), _MOST_COUNTED)]) for s in rest]
        limits += [shape.leading + sum(counts)] if _MOST_COUNTED not in counts else []
    return min(limits, default=None)


class Largest:
    """A value stops growing once it is longer than `reach`.

    Unless `valid` is asked for, the result may break the schema, but no valid value costs more.
    """

    def __init__(self, values: Values, count: Count, reach: int, *, valid: bool) -> None:
        self._values, self._count, self._reach, self._valid = values, count, reach, valid
        self.at = cache(self._at)

    def _at(self, place: Place) -> Spelling | None:
        check_time()
        if is_impossible(self._values, place):
            return None
        found = [
            value for shape in self._values.shapes(place) for value in self._of(shape) if value
        ]
        if self._valid:
            found = [value for value in found if self._values.document.fits(value.text, place)]
        fallback = self._values.smallest(place)
        return max(found, key=lambda value: value.cost(self._count), default=fallback)

    def _of(self, shape: Shape) -> Iterator[Spelling | None]:
        match shape.type:
            case "integer" | "number":
                yield from (Spelling.free(written(end)) for end in Numbers.of(shape).ends())
            case "string" if patterns_of(shape):
                if not (automaton := automaton_of(shape)).is_empty:
                    yield string_of(automaton.spelling(costliest(automaton, self._count, escaped)))
            case "string":
                yield string_of(_WIDEST * min(shape.most or 0, max(self._reach, shape.least)))
            case "array":
                yield self._array(shape)
            case "object":
                yield self._object(shape)
            case _:
                yield from self._values.candidates(shape)

    def _array(self, shape: Shape) -> Spelling | None:
        items: dict[int, Spelling] = {}
        size = 0
        for index in range(most_items(self._values, shape) or 0):
            if size > self._reach or not (item := self.at(shape.item(index))):
                break
            items[index] = item
            size += len(item) + len(", ")
        if self._valid and any(shape.all("uniqueItems")):
            different = islice(self._values.several(shape.item(shape.leading)), len(items))
            return array_of(different)
        return self._values.array_with(shape, items) if self._valid else array_of(items.values())

    def _object(self, shape: Shape) -> Spelling | None:
        spare = self._values.spare_names(shape)
        # A sealed object may also hold the keys of any other branch that happens to match.
        if len(spare) >= VARIETY or (is_sealed(shape) and shape.all("anyOf")):
            raise TooComplex("the keys of an object cannot be listed")
        members: dict[str, Spelling] = {}
        size = 0
        for name in [*shape.names, *spare]:
            if size <= self._reach and (value := self.at(shape.member(name))):
                members[name] = value
                size += len(dumps(name)) + len(value)
        if not self._valid:
            return object_of(members)
        optional = [name for name in members if name not in shape.required]
        room = None if shape.most is None else shape.most - len(shape.required)
        kept = {*shape.required, *optional[:room]}
        return self._values.object_with(shape, {n: v for n, v in members.items() if n in kept})
