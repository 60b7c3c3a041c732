"""The outputs that one grammar accepts and another does not, or a proof that there are none."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from laneproof.definitions.grammar import Grammar
from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar.gbnf import rules_to_gbnf
from laneproof.grammar.limits import TIME_LIMIT_S, OutOfTime, TooComplex, time_limit
from laneproof.grammar.lint.rules import regular_part
from laneproof.grammar.match import matches
from laneproof.grammar.notations import rules_of
from laneproof.grammar.shapes.document import SchemaDocument
from laneproof.grammar.shapes.proofs import Inclusion
from laneproof.grammar.shapes.scalars import (
    automaton_of,
    string_of,
)
from laneproof.grammar.shapes.sites import Site, SiteWalk, edge_cases
from laneproof.grammar.shapes.values import ValueMaker
from laneproof.grammar.walks import only_in

MAX_WITNESSES = 8

_TURNS = (1, 2, 4, 16, 64, 256)


@dataclass
class LanguageDifference:
    """What one grammar accepts beyond another."""

    exists: bool | None = None
    """None if that could be neither shown nor ruled out."""
    witnesses: list[str] = field(default_factory=list)


def difference(ours: Grammar, theirs: Grammar, known: Sequence[str] = ()) -> LanguageDifference:
    """`known` outputs are tried first: people's examples read better than made ones."""
    if (ours.kind, ours.text) == (theirs.kind, theirs.text):
        return LanguageDifference(exists=False)
    try:
        with time_limit(TIME_LIMIT_S):
            if ours.kind == "json_schema":
                return _of_schemas(ours.text, theirs.text)
            return _of_texts(ours, theirs, known)
    except OutOfTime as error:
        raise TooComplex(f"{ours.name} against {theirs.name}: {error}") from None


def _of_texts(ours: Grammar, theirs: Grammar, known: Sequence[str]) -> LanguageDifference:
    """Exact unless rules hold themselves. Then only a witness, or the same rules, can settle it."""

    def shows_it(text: str) -> bool:
        return bool(matches(ours, text)) and matches(theirs, text) is False

    found = [*islice(filter(shows_it, known), MAX_WITNESSES // 2)]
    with contextlib.suppress(DefinitionError):  # lint says what could not be read
        plain = [rules_to_gbnf(rules_of(each)) for each in (ours, theirs) if each.has_rules]
        if plain[1:] and plain[0] == plain[1]:
            return LanguageDifference(exists=False)
        if ours.has_rules and (recursion := rules_of(ours).recursion):
            found += islice(filter(shows_it, map(recursion.nested, _TURNS)), 1)
        for turns in (0, 1):
            (inner, is_all), (outer, is_all_theirs) = (
                regular_part(g, turns) for g in (ours, theirs)
            )
            made = only_in(inner, outer, MAX_WITNESSES)
            found += filter(shows_it, made)
            if found or (is_all_theirs if made else is_all):
                return LanguageDifference(bool(found or made), [*dict.fromkeys(found)])
    return LanguageDifference(True if found else None, found)


def _of_schemas(our_text: str, their_text: str) -> LanguageDifference:
    ours, theirs = ValueMaker(SchemaDocument(our_text)), ValueMaker(SchemaDocument(their_text))
    by_error: dict[tuple[str, str], str] = {}
    with contextlib.suppress(OutOfTime, TooComplex, CheckError, RecursionError):
        if Inclusion(ours, theirs).proven():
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
