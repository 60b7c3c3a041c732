"""Values for any place in a schema: the smallest, several different ones, and the costliest."""

import json
import string
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain, count, islice, product

from laneproof.errors import DefinitionError
from laneproof.grammar.costs import CostedText, TokenCounter
from laneproof.grammar.limits import TooComplex, check_time
from laneproof.grammar.shapes.document import Place, SchemaDocument, Shape, Subschema, shapes_at
from laneproof.grammar.shapes.scalars import (
    NumberRange,
    array_of,
    automaton_of,
    check_size,
    dumps,
    escaped,
    object_of,
    patterns_of,
    preferred_automaton,
    string_of,
    written,
)
from laneproof.grammar.walks import MIN_LISTED, costliest, matches

MAX_DEPTH = 40

_MAX_MISSES = 12
"""Invalid candidates in a row, after which a shape is given up."""

_WIDEST = "😀"
_COUNTABLE = ("enum", "boolean", "null", "integer")
_MOST_COUNTED = 500


class ValueMaker:
    def __init__(self, document: SchemaDocument) -> None:
        self.document = document
        self.shapes = cache(lambda place: shapes_at(document, place))
        self.listed = cache(self._listed)
        self.spare_names = cache(self._spare_names)
        self._smallest: dict[Place, CostedText | None] = {}
        self._open: list[Place] = []
        self._cuts = 0

    def smallest(self, place: Place) -> CostedText | None:
        """None if no value was found, which does not prove that there is none."""
        if place in self._smallest:
            return self._smallest[place]
        if place in self._open or len(self._open) > MAX_DEPTH:
            self._cuts += 1
            return None
        cuts = self._cuts
        self._open.append(place)
        try:
            firsts = (next(self._valid(shape, place), None) for shape in self._explicit(place))
            found = min(filter(None, firsts), key=len, default=None)
        finally:
            self._open.pop()
        if found or cuts == self._cuts:  # otherwise it may be found from elsewhere
            self._smallest[place] = found
        return found

    def _explicit(self, place: Place) -> list[Shape]:
        return [s for s in self.shapes(place) if not s.is_implicit] or self.shapes(place)

    def several(self, place: Place) -> Iterator[CostedText]:
        """Distinct values, perhaps without end."""
        if len(self._open) > MAX_DEPTH:
            return
        seen = set()
        stream = chain.from_iterable(self._valid(shape, place) for shape in self._explicit(place))
        while True:
            self._open.append(())  # a recursive schema would vary ever deeper
            try:
                value = next(stream, None)
            finally:
                self._open.pop()
            if value is None:
                return
            if value.text not in seen:
                seen.add(value.text)
                yield value

    def _valid(self, shape: Shape, place: Place) -> Iterator[CostedText]:
        misses = 0
        for candidate in self.candidates(shape):
            misses = 0 if self.document.fits(candidate.text, place) else misses + 1
            if not misses:
                yield candidate
            elif misses > _MAX_MISSES and shape.type != "enum":
                return

    def candidates(self, shape: Shape) -> Iterator[CostedText]:
        """Smallest first, and not yet validated."""
        match shape.type:
            case "enum":
                yield from self.listed(shape)
            case "null":
                yield CostedText.fixed("null")
            case "boolean":
                yield from map(CostedText.free, ["true", "false"])
            case "integer" | "number":
                yield from (CostedText.free(written(n)) for n in NumberRange.of(shape).values())
            case "string":
                yield from _strings(shape)
            case "array":
                yield from self._arrays(shape)
            case "object":
                yield from self._objects(shape)

    def _listed(self, shape: Shape) -> list[CostedText]:
        texts = sorted(dict.fromkeys(map(dumps, shape.listed)), key=len)
        # To validate a choice is to try all its branches, of which there may be hundreds.
        plain = [
            part
            for part in shape.parts
            if not {"anyOf", "oneOf"} & part.keywords.keys() or part.is_listing
        ]
        valid = [text for text in texts if self.document.fits(text, plain)]
        return [*map(CostedText.fixed if len(valid) == 1 else CostedText.free, valid)]

    def _arrays(self, shape: Shape) -> Iterator[CostedText]:
        if bare := self.array_with(shape, {}):
            yield bare
        for index in range(min(shape.leading + 1, shape.most or shape.leading + 1)):
            for value in islice(self.several(shape.item(index)), MIN_LISTED):
                if varied := self.array_with(shape, {index: value}):
                    yield varied

    def _objects(self, shape: Shape) -> Iterator[CostedText]:
        if not (bare := self.object_with(shape, {})):
            return
        yield bare
        for name in [*shape.names, *self.spare_names(shape)[:1]]:
            for value in islice(self.several(shape.member(name)), MIN_LISTED):
                if not (varied := self.object_with(shape, {name: value})):
                    break
                yield varied

    def array_with(
        self, shape: Shape, given: Mapping[int, CostedText], length: int = 0
    ) -> CostedText | None:
        """The `given` items, among as few others as the shape and `length` allow."""
        contains, unique = shape.place_of("contains"), any(shape.all("uniqueItems"))
        wanted = int(max(shape.all("minContains"), default=1)) if contains else 0
        length = max(length, shape.least, max(given, default=-1) + 1, wanted + len(given))
        check_size(length)
        items, taken = [], {value.text for value in given.values()}
        streams = cache(self.several)
        for index in range(length):
            item = given.get(index)
            if item is None:
                place = shape.item(index) + (contains if wanted > 0 else ())
                wanted -= 1
                if unique:
                    item = next((v for v in streams(place) if v.text not in taken), None)
                else:
                    item = self.smallest(place)
            if item is None:
                return None
            taken.add(item.text)
            items.append(item)
        return array_of(items)

    def object_with(self, shape: Shape, given: Mapping[str, CostedText]) -> CostedText | None:
        """The `given` members, and as few others as the shape allows."""
        members = self.members(shape, given)
        return None if members is None else object_of(members)

    def members(
        self, shape: Shape, given: Mapping[str, CostedText]
    ) -> dict[str, CostedText] | None:
        names = dict.fromkeys([*shape.required, *given])
        for table in [*shape.all("dependentRequired"), *shape.all("dependencies")]:
            for name, needs in table.items():
                names |= dict.fromkeys(needs if name in names and isinstance(needs, list) else ())
        if len(names) < shape.least:
            others = (n for n in [*shape.names, *self.spare_names(shape)] if n not in names)
            possible = (name for name in others if self.smallest(shape.member(name)))
            names |= dict.fromkeys([*islice(possible, shape.least - len(names))])
        members = {}
        for name in dict.fromkeys([*(name for name in shape.names if name in names), *names]):
            if not (value := given.get(name) or self.smallest(shape.member(name))):
                return None
            members[name] = value
        return members

    def _name_shapes(self, shape: Shape) -> list[Shape]:
        """Of the keys that an object may have beyond those that it names."""
        patterns = [pattern for table in shape.all("patternProperties") for pattern in table]
        rules: list[dict[str, str]] = [{"pattern": pattern} for pattern in patterns]
        if self.shapes(shape.place_of("additionalProperties")) and not is_sealed(shape):
            rules.append({})
        tables = [{"type": "string", **rule} for rule in rules]
        own = (Subschema(table, table, self.document.root.resolver) for table in tables)
        return [s for part in own for s in self.shapes((part, *shape.place_of("propertyNames")))]

    def _spare_names(self, shape: Shape) -> list[str]:
        """All such keys, or at least MIN_LISTED of them."""
        if shape.most is not None and len(shape.required) >= shape.most:
            return []
        names: dict[str, None] = {}
        for key_shape in self._name_shapes(shape):
            texts = islice(self.candidates(key_shape), MIN_LISTED + len(shape.names))
            names |= dict.fromkeys(json.loads(key.text) for key in texts)
        return sorted((n for n in names if n not in shape.names), key=lambda name: not name)


def is_sealed(shape: Shape) -> bool:
    """Whether `unevaluatedProperties` forbids the keys that no part mentions."""
    closed = any(rule is False for rule in shape.all("unevaluatedProperties"))
    opened = [*shape.all("additionalProperties"), *shape.all("unevaluatedProperties")]
    return closed and all(rule is False for rule in opened)


def _strings(shape: Shape) -> Iterator[CostedText]:
    check_size(shape.least)
    if patterns_of(shape):
        try:
            automaton = preferred_automaton(shape)
        except DefinitionError:
            pass  # lint reports it; a plain string may match all the same
        else:
            yield from (string_of(automaton.costed(text)) for text in matches(automaton))
            return
    for length in count(shape.least) if shape.most is None else range(shape.least, shape.most + 1):
        letters = product(string.ascii_letters + string.digits + "_-", repeat=length)
        yield from (string_of("".join(each)) for each in letters)


def is_impossible(values: ValueMaker, place: Place, above: tuple[Place, ...] = ()) -> bool:
    """True only if no value can stand here. What needs itself inside itself never ends."""
    if len(above) > MAX_DEPTH:
        raise TooComplex(f"values are nested deeper than the limit of {MAX_DEPTH} levels")

    def fails(shape: Shape) -> bool:
        if shape.type == "object":
            inner = [shape.member(name) for name in shape.required]
        elif shape.type == "array":
            inner = [shape.item(index) for index in range(min(shape.least, shape.leading + 1))]
        else:
            return not shape.all("format") and next(values.candidates(shape), None) is None
        return any(is_impossible(values, each, (*above, place)) for each in inner)

    return place in above or (not values.smallest(place) and all(map(fails, values.shapes(place))))


def most_items(values: ValueMaker, shape: Shape) -> int | None:
    """`maxItems`, or less where the items run out."""
    limits = [] if shape.most is None else [shape.most]
    limits += [i for i in range(shape.leading + 1) if is_impossible(values, shape.item(i))]
    rest = values.shapes(shape.item(shape.leading))
    if any(shape.all("uniqueItems")) and all(s.type in _COUNTABLE for s in rest):
        counts = [len([*islice(values.candidates(s), _MOST_COUNTED)]) for s in rest]
        limits += [shape.leading + sum(counts)] if _MOST_COUNTED not in counts else []
    return min(limits, default=None)


class LargestValue:
    """The costliest value of a bounded schema. It stops growing once it is longer than `reach`.

    Unless `valid` is asked for, the result may break the schema, but no valid value costs more.
    """

    def __init__(self, values: ValueMaker, count: TokenCounter, reach: int, *, valid: bool) -> None:
        self._values, self._count, self._reach, self._valid = values, count, reach, valid
        self.at = cache(self._at)

    def _at(self, place: Place) -> CostedText | None:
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

    def _of(self, shape: Shape) -> Iterator[CostedText | None]:
        match shape.type:
            case "integer" | "number":
                yield from (CostedText.free(written(end)) for end in NumberRange.of(shape).ends())
            case "string" if patterns_of(shape):
                if not (automaton := automaton_of(shape)).is_empty:
                    yield string_of(automaton.costed(costliest(automaton, self._count, escaped)))
            case "string":
                yield string_of(_WIDEST * min(shape.most or 0, max(self._reach, shape.least)))
            case "array":
                yield self._array(shape)
            case "object":
                yield self._object(shape)
            case _:
                yield from self._values.candidates(shape)

    def _array(self, shape: Shape) -> CostedText | None:
        items: dict[int, CostedText] = {}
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

    def _object(self, shape: Shape) -> CostedText | None:
        spare = self._values.spare_names(shape)
        # A sealed object may also hold the keys of any other branch that happens to match.
        if len(spare) >= MIN_LISTED or (is_sealed(shape) and shape.all("anyOf")):
            raise TooComplex("the keys of an object cannot be listed")
        members: dict[str, CostedText] = {}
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
