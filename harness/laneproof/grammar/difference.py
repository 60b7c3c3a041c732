"""The outputs that one grammar accepts and another does not, or a proof that there are none."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice

from laneproof.definitions.grammar import Grammar
from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar.limits import TIME_LIMIT_S, OutOfTime, TooComplex, check_time, time_limit
from laneproof.grammar.lint.regexes import automaton_for, full_match
from laneproof.grammar.shapes.document import KEYWORDS, Place, SchemaDocument, Shape, Subschema
from laneproof.grammar.shapes.scalars import (
    Bound,
    NumberRange,
    automaton_of,
    dumps,
    searching,
    string_of,
)
from laneproof.grammar.shapes.sites import Site, SiteWalk, edge_cases
from laneproof.grammar.shapes.values import MAX_DEPTH, ValueMaker, is_impossible, most_items
from laneproof.grammar.walks import MIN_LISTED, only_in

MAX_WITNESSES = 8

_EXACT = {"type", "$ref", "allOf", "anyOf", "oneOf"}.union(*KEYWORDS.values())
_MOST_TOLD_APART = 20


@dataclass
class LanguageDifference:
    """What one grammar accepts beyond another."""

    exists: bool | None = None
    """None if that could be neither shown nor ruled out."""
    witnesses: list[str] = field(default_factory=list)


def difference(ours: Grammar, theirs: Grammar, known: Sequence[str] = ()) -> LanguageDifference:
    """`known` outputs are tried first: people's examples read better than made ones."""
    if ours.text == theirs.text:
        return LanguageDifference(exists=False)
    try:
        with time_limit(TIME_LIMIT_S):
            if ours.kind == "regex":
                return _of_regexes(ours.text, theirs.text, known)
            return _of_schemas(ours.text, theirs.text)
    except OutOfTime as error:
        raise TooComplex(f"{ours.name} against {theirs.name}: {error}") from None


def _of_regexes(ours: str, theirs: str, known: Sequence[str]) -> LanguageDifference:
    def shows_it(text: str) -> bool:
        return bool(full_match(ours, text)) and full_match(theirs, text) is False

    examples = [*islice(filter(shows_it, known), MAX_WITNESSES // 2)]
    try:
        made = only_in(automaton_for(ours), automaton_for(theirs), MAX_WITNESSES)
    except DefinitionError:  # lint says what could not be read
        return LanguageDifference(exists=True if examples else None, witnesses=examples)
    verified = dict.fromkeys([*examples, *filter(shows_it, made)])
    return LanguageDifference(exists=bool(made), witnesses=[*verified])


def _of_schemas(our_text: str, their_text: str) -> LanguageDifference:
    ours, theirs = ValueMaker(SchemaDocument(our_text)), ValueMaker(SchemaDocument(their_text))
    by_error: dict[tuple[str, str], str] = {}
    with contextlib.suppress(OutOfTime, TooComplex, CheckError, RecursionError):
        if _Inclusion(ours, theirs).proven():
            return LanguageDifference(exists=False)
        for text in _candidates(ours, theirs):
            if (error := theirs.document.first_error(text)) and ours.document.accepts(text):
                by_error.setdefault((error.json_path, str(error.validator)), text)
                if len(by_error) == MAX_WITNESSES:
                    break
    return LanguageDifference(exists=True if by_error else None, witnesses=[*by_error.values()])


def _candidates(ours: ValueMaker, theirs: ValueMaker) -> Iterator[str]:
    """Around the limits of both: a limit that only theirs has is unknown to ours."""
    their_sites: dict[str, list[Site]] = {}
    for site in SiteWalk(theirs):
        their_sites.setdefault(site.path, []).append(site)
    for site in SiteWalk(ours):
        yield from edge_cases(ours, site)
        for twin in their_sites.get(site.path, ()):
            yield from edge_cases(theirs, twin, within=site)
            if site.shape.type == twin.shape.type == "string":
                yield from _between_strings(site, twin)


def _between_strings(ours: Site, theirs: Site) -> Iterator[str]:
    with contextlib.suppress(DefinitionError):
        for text in only_in(automaton_of(ours.shape), automaton_of(theirs.shape), 2):
            if output := ours.around(string_of(text)):
                yield output.text


class _Inclusion:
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
        covered = all(self._covered(shape, theirs) for shape in self._inner.shapes(ours))
        self._assumed.pop()
        return covered

    def _is_implied(self, part: Subschema, ours: Place) -> bool:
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
        return (
            is_listable and len([*islice(self._inner.candidates(shape), MIN_LISTED)]) < MIN_LISTED
        )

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
