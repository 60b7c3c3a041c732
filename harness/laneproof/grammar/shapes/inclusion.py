"""Proving that one schema accepts all that another does. No proof is not a disproof."""

from itertools import combinations, islice

from laneproof.errors import DefinitionError
from laneproof.grammar.automata.difference import only_in
from laneproof.grammar.automata.walks import VARIETY
from laneproof.grammar.limits import check_time
from laneproof.grammar.shapes.document import Part, Place
from laneproof.grammar.shapes.json_text import dumps
from laneproof.grammar.shapes.largest import most_items
from laneproof.grammar.shapes.numbers import Bound, Numbers
from laneproof.grammar.shapes.shape import KEYWORDS, Shape
from laneproof.grammar.shapes.strings import searching
from laneproof.grammar.shapes.values import MAX_DEPTH, Values, is_impossible

_EXACT = {"type", "$ref", "allOf", "anyOf", "oneOf"}.union(*KEYWORDS.values())
_MOST_TOLD_APART = 20


class Inclusion:
    def __init__(self, inner: Values, outer: Values) -> None:
        self._inner, self._outer = inner, outer
        self._assumed: list[tuple[Place, Place]] = []

    def proven(self) -> bool:
        inner, outer = self._inner.document, self._outer.document
        if inner.draft is outer.draft and inner.meaning == outer.meaning:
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
        covered = all(self._covered(shape, theirs) for shape in self._inner.shapes(ours))
        self._assumed.pop()
        return covered

    def _is_implied(self, part: Part, ours: Place) -> bool:
        text, alike = dumps(part.keywords), self._inner.document.draft is self._outer.document.draft
        is_local = alike and 'ref"' not in text.lower()
        return not part.keywords or (is_local and any(dumps(p.keywords) == text for p in ours))

    def _covered(self, ours: Shape, theirs: Place) -> bool:
        if ours.type in ("enum", "boolean", "null") or self._has_few_values(ours):
            return all(
                self._outer.document.fits(v.text, theirs) for v in self._inner.candidates(ours)
            )
        return any(self._is_exact(s) and self._fits(ours, s) for s in self._outer.shapes(theirs))

    def _has_few_values(self, shape: Shape) -> bool:
        is_listable = shape.type in ("integer", "string") and not shape.all("format")
        return is_listable and len([*islice(self._inner.candidates(shape), VARIETY)]) < VARIETY

    def _is_exact(self, shape: Shape) -> bool:
        in_draft_3 = "extends" in shape.document.draft.VALIDATORS
        return not in_draft_3 and all(
            part.keywords.keys() <= _EXACT and self._never_overlaps(part) for part in shape.parts
        )

    def _never_overlaps(self, part: Part) -> bool:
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
        return _numbers_fit(Numbers.of(ours), Numbers.of(theirs))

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


def _numbers_fit(ours: Numbers, theirs: Numbers) -> bool:
    def is_tighter(our: Bound | None, their: Bound | None) -> bool:
        return their is None or (our is not None and our >= their)

    low, high = ours.low, ours.negated_high
    if ours.step:
        step, first, last = ours.grid()
        low = None if first is None else (first * step, False)
        high = None if last is None else (-last * step, False)
    in_step = theirs.step is None or (ours.step is not None and ours.step % theirs.step == 0)
    return in_step and is_tighter(low, theirs.low) and is_tighter(high, theirs.negated_high)
