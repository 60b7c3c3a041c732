"""The outputs that one grammar accepts and another does not, or a proof that there are none."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from laneproof.definitions.grammar import Grammar
from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar.limits import TIME_LIMIT_S, OutOfTime, TooComplex, time_limit
from laneproof.grammar.lint.regexes import automaton_for, full_match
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
