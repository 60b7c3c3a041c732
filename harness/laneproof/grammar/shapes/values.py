"""Values for any place in a schema: the smallest, and several different ones."""

import json
import string
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain, count, islice, product

from laneproof.errors import DefinitionError
from laneproof.grammar.costs import CostedText
from laneproof.grammar.shapes.document import Place, SchemaDocument, Shape, Subschema, shapes_at
from laneproof.grammar.shapes.scalars import (
    NumberRange,
    array_of,
    check_size,
    dumps,
    object_of,
    patterns_of,
    preferred_automaton,
    string_of,
    written,
)
from laneproof.grammar.walks import MIN_LISTED, matches

MAX_DEPTH = 40

_MAX_MISSES = 12
"""Invalid candidates in a row, after which a shape is given up."""


class ValueMaker:
    def __init__(self, document: SchemaDocument) -> None:
        self.document = document
        self.shapes = cache(lambda place: shapes_at(document, place))
        self.listed = cache(self._listed)
        self.spare_names = cache(self._spare_names)
        self._smallest: dict[Place, CostedText | None] = {}
        self._open: list[Place] = []
        self._cuts = 0
        self.in_doubt: set[Shape] = set()
        """The shapes that a proof is being sought about."""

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
        names = dict.fromkeys(shape.needed([*shape.required, *given]))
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
