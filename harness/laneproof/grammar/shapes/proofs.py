"""Proofs about schemas: that nothing fits a place, and that one place holds all of another."""

from itertools import combinations, islice

from laneproof.errors import DefinitionError
from laneproof.grammar.costs import CostedText
from laneproof.grammar.limits import TooComplex, check_time
from laneproof.grammar.shapes.document import KEYWORDS, Place, Shape, Subschema
from laneproof.grammar.shapes.scalars import Bound, NumberRange, dumps, searching
from laneproof.grammar.shapes.values import MAX_DEPTH, ValueMaker
from laneproof.grammar.walks import MIN_LISTED, only_in

_EXACT = {"type", "$ref", "allOf", "anyOf", "oneOf"}.union(*KEYWORDS.values())
_MOST_TOLD_APART = 20
_MOST_COUNTED = 500


def is_impossible(values: ValueMaker, place: Place, above: tuple[Place, ...] = ()) -> bool:
    """True only if no value can stand here. What needs itself inside itself never ends."""
    if len(above) > MAX_DEPTH:
        raise TooComplex(f"values are nested deeper than the limit of {MAX_DEPTH} levels")

    def fails(shape: Shape) -> bool:
        if (few := _few_values(values, shape)) is not None:
            return not any(values.document.fits(value.text, place) for value in few)
        if shape.type == "number" and next(values.candidates(shape), None) is None:
            return True
        inner = _needed_inside(shape)
        if any(is_impossible(values, each, (*above, place)) for each in inner):
            return True
        if shape in values.in_doubt:
            return False
        values.in_doubt.add(shape)
        try:
            return _has_no_size(values, shape) or _is_excluded(values, shape)
        finally:
            values.in_doubt.remove(shape)

    return place in above or (not values.smallest(place) and all(map(fails, values.shapes(place))))


def _few_values(values: ValueMaker, shape: Shape) -> list[CostedText] | None:
    """All that a shape may hold, where they can be listed."""
    if shape.type in ("enum", "boolean", "null"):
        return [*values.candidates(shape)]
    if shape.type not in ("integer", "string") or shape.all("format"):
        return None
    most = _MOST_COUNTED if shape.type == "integer" else MIN_LISTED
    some = [*islice(values.candidates(shape), most)]
    return some if len(some) < most else None


def _needed_inside(shape: Shape) -> list[Place]:
    if shape.type == "object":
        return [shape.member(name) for name in shape.needed(shape.required)]
    if shape.type != "array":
        return []
    places = [shape.item(index) for index in range(min(shape.least, shape.leading + 1))]
    if not shape.leading and 0 not in shape.all("minContains"):
        places += [(*shape.item(0), wanted) for wanted in shape.place_of("contains")]
    return places


def _has_no_size(values: ValueMaker, shape: Shape) -> bool:
    """It needs more items or keys than it can have."""
    if shape.type == "array":
        contained = shape.all("minContains") or [1] if shape.all("contains") else []
        most = most_items(values, shape)
        return most is not None and most < max([shape.least, *contained])
    if shape.type != "object":
        return False
    needed, spare = shape.needed(shape.required), values.spare_names(shape)
    if not all(values.document.fits(dumps(n), shape.place_of("propertyNames")) for n in needed):
        return True
    is_closed = False in shape.all("additionalProperties") and not shape.all("patternProperties")
    too_few = is_closed and len(shape.names) + len(spare) < shape.least
    return too_few or (shape.most is not None and len(needed) > shape.most)


def _is_excluded(values: ValueMaker, shape: Shape) -> bool:
    """All of it fits a `not`, two branches of a `oneOf`, or the `if` whose `else` it stands for."""
    inclusion = Inclusion(values, values)

    def fits(part: Subschema, contents: object) -> bool:
        try:
            return inclusion.covers(shape, (shape.document.inner(part, contents),))
        except DefinitionError:
            return False

    for part in shape.parts:
        keywords = part.keywords
        if "not" in keywords and fits(part, keywords["not"]):
            return True
        if sum(fits(part, option) for option in keywords.get("oneOf", ())[:_MOST_TOLD_APART]) > 1:
            return True
        if "if" in keywords and "then" in keywords and fits(part, keywords["if"]):
            then = (*shape.parts, shape.document.inner(part, keywords["then"]))
            if then[-1] not in shape.parts and is_impossible(values, then):
                return True
    return False


def most_items(values: ValueMaker, shape: Shape) -> int | None:
    """`maxItems`, or less where the items run out."""
    limits = [] if shape.most is None else [shape.most]
    limits += [i for i in range(shape.leading + 1) if is_impossible(values, shape.item(i))]
    if any(shape.all("uniqueItems")):
        rest = [_few_values(values, each) for each in values.shapes(shape.item(shape.leading))]
        if None not in rest:
            limits.append(shape.leading + len({v.text for few in rest for v in few or ()}))
    return min(limits, default=None)


class Inclusion:
    """A proof that one schema accepts all that another does. No proof is not a disproof."""

    def __init__(self, inner: ValueMaker, outer: ValueMaker) -> None:
        self._inner, self._outer = inner, outer
        self._assumed: list[tuple[Place, Place]] = []

    def proven(self) -> bool:
        inner, outer = self._inner.document, self._outer.document
        if inner.draft is outer.draft and inner.canonical == outer.canonical:
            return True
        try:
            return self._within((inner.root,), (outer.root,))
        except DefinitionError:
            return False

    def _within(self, ours: Place, theirs: Place) -> bool:
        check_time()
        # Values are finite, so what holds at every level of a recursion holds for all of them.
        if (ours, theirs) in self._assumed or all(self._is_implied(p, ours) for p in theirs):
            return True
        if len(self._assumed) > MAX_DEPTH:
            return False
        self._assumed.append((ours, theirs))
        covered = all(self.covers(shape, theirs) for shape in self._inner.shapes(ours))
        self._assumed.pop()
        return covered

    def _is_implied(self, part: Subschema, ours: Place) -> bool:
        text, alike = dumps(part.keywords), self._inner.document.draft is self._outer.document.draft
        is_local = alike and 'ref"' not in text.lower()
        return not part.keywords or (is_local and any(dumps(p.keywords) == text for p in ours))

    def covers(self, ours: Shape, theirs: Place) -> bool:
        if (few := _few_values(self._inner, ours)) is not None:
            return all(self._outer.document.fits(value.text, theirs) for value in few)
        return any(self._is_exact(s) and self._fits(ours, s) for s in self._outer.shapes(theirs))

    def _is_exact(self, shape: Shape) -> bool:
        in_draft_3 = "extends" in shape.document.draft.VALIDATORS
        return not in_draft_3 and all(
            part.keywords.keys() <= _EXACT and self._never_overlaps(part) for part in shape.parts
        )

    def _never_overlaps(self, part: Subschema) -> bool:
        """Then its `oneOf` is an `anyOf`, as in a union with a tag."""
        options = [self._outer.document.inner(part, c) for c in part.keywords.get("oneOf", ())]
        return len(options) <= _MOST_TOLD_APART and all(
            is_impossible(self._outer, pair) for pair in combinations(options, 2)
        )

    def _fits(self, ours: Shape, theirs: Shape) -> bool:
        if ours.type != theirs.type and (ours.type, theirs.type) != ("integer", "number"):
            return False
        match ours.type:
            case "string":
                return _strings_fit(ours, theirs)
            case "array":
                return self._arrays_fit(ours, theirs)
            case "object":
                return self._objects_fit(ours, theirs)
        return _numbers_fit(NumberRange.of(ours), NumberRange.of(theirs))

    def _arrays_fit(self, ours: Shape, theirs: Shape) -> bool:
        most = most_items(self._inner, ours)
        indices = range(max(ours.leading, theirs.leading) + 1)[:most]
        return (
            _sizes_fit(ours.least, most, theirs)
            and any(ours.all("uniqueItems")) >= any(theirs.all("uniqueItems"))
            and all(self._within(ours.item(index), theirs.item(index)) for index in indices)
        )

    def _objects_fit(self, ours: Shape, theirs: Shape) -> bool:
        if ours.all("patternProperties") or theirs.all("patternProperties"):
            return False
        names = dict.fromkeys([*ours.names, *theirs.names])
        return (
            _sizes_fit(max(ours.least, len(ours.required)), ours.most, theirs)
            and {*theirs.required} <= {*ours.required}
            and all(self._within(ours.member(name), theirs.member(name)) for name in names)
            and self._within(*(shape.place_of("additionalProperties") for shape in (ours, theirs)))
        )


def _sizes_fit(least: int, most: int | None, theirs: Shape) -> bool:
    return least >= theirs.least and (
        theirs.most is None or (most is not None and most <= theirs.most)
    )


def _strings_fit(ours: Shape, theirs: Shape) -> bool:
    if not {*theirs.all("format")} <= {*ours.all("format")}:
        return False
    if {*theirs.all("pattern")} <= {*ours.all("pattern")} and _sizes_fit(
        ours.least, ours.most, theirs
    ):
        return True
    inner, outer = (searching(tuple(s.all("pattern")), s.least, s.most) for s in (ours, theirs))
    return not only_in(inner, outer, 1)


def _numbers_fit(ours: NumberRange, theirs: NumberRange) -> bool:
    def is_tighter(our: Bound | None, their: Bound | None) -> bool:
        return their is None or (our is not None and our >= their)

    low, high = ours.low, ours.negated_high
    if ours.step:
        step, first, last = ours.grid()
        low = None if first is None else (first * step, False)
        high = None if last is None else (-last * step, False)
    in_step = theirs.step is None or (ours.step is not None and ours.step % theirs.step == 0)
    return in_step and is_tighter(low, theirs.low) and is_tighter(high, theirs.negated_high)
