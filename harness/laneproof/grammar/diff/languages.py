"""The outputs that only one of two grammars accepts."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from laneproof.definitions.grammar import Grammar
from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar.automata.difference import only_in
from laneproof.grammar.limits import TIME_LIMIT_S, OutOfTime, TooComplex, time_limit
from laneproof.grammar.lint.regexes import automaton_for, verdict_on
from laneproof.grammar.shapes.document import Document
from laneproof.grammar.shapes.inclusion import Inclusion
from laneproof.grammar.shapes.json_text import string_of
from laneproof.grammar.shapes.probes import probes
from laneproof.grammar.shapes.sites import Site, Walk
from laneproof.grammar.shapes.strings import automaton_of
from laneproof.grammar.shapes.values import Values

MAX_WITNESSES = 8


@dataclass
class Surplus:
    """What one grammar accepts beyond another."""

    exists: bool | None = None
    """None if that could be neither shown nor ruled out."""
    witnesses: list[str] = field(default_factory=list)


def surplus(ours: Grammar, theirs: Grammar, known: Sequence[str] = ()) -> Surplus:
    """`known` outputs are tried first: people's examples read better than made ones."""
    if ours.text == theirs.text:
        return Surplus(exists=False)
    try:
        with time_limit(TIME_LIMIT_S):
            if ours.kind == "regex":
                return _of_regexes(ours.text, theirs.text, known)
            return _of_schemas(ours.text, theirs.text)
    except OutOfTime as error:
        raise TooComplex(f"{ours.name} against {theirs.name}: {error}") from None


def _of_regexes(ours: str, theirs: str, known: Sequence[str]) -> Surplus:
    def shows_it(text: str) -> bool:
        return bool(verdict_on(ours, text)) and verdict_on(theirs, text) is False

    examples = [*islice(filter(shows_it, known), MAX_WITNESSES // 2)]
    try:
        made = only_in(automaton_for(ours), automaton_for(theirs), MAX_WITNESSES)
    except DefinitionError:  # lint says what could not be read
        return Surplus(exists=True if examples else None, witnesses=examples)
    verified = dict.fromkeys([*examples, *filter(shows_it, made)])
    return Surplus(exists=bool(made), witnesses=[*verified])


def _of_schemas(our_text: str, their_text: str) -> Surplus:
    ours, theirs = Values(Document(our_text)), Values(Document(their_text))
    by_objection: dict[tuple[str, str], str] = {}
    with contextlib.suppress(OutOfTime, TooComplex, CheckError, RecursionError):
        if Inclusion(ours, theirs).proven():
            return Surplus(exists=False)
        for text in _candidates(ours, theirs):
            if (error := theirs.document.objection(text)) and ours.document.accepts(text):
                by_objection.setdefault((error.json_path, str(error.validator)), text)
                if len(by_objection) == MAX_WITNESSES:
                    break
    return Surplus(exists=True if by_objection else None, witnesses=[*by_objection.values()])


def _candidates(ours: Values, theirs: Values) -> Iterator[str]:
    """Around the limits of both: a limit that only theirs has is unknown to ours."""
    their_sites: dict[str, list[Site]] = {}
    for site in Walk(theirs):
        their_sites.setdefault(site.path, []).append(site)
    for site in Walk(ours):
        yield from probes(ours, site)
        for twin in their_sites.get(site.path, ()):
            yield from probes(theirs, twin, within=site)
            if site.shape.type == twin.shape.type == "string":
                yield from _between_strings(site, twin)


def _between_strings(ours: Site, theirs: Site) -> Iterator[str]:
    with contextlib.suppress(DefinitionError):
        for text in only_in(automaton_of(ours.shape), automaton_of(theirs.shape), 2):
            if output := ours.around(string_of(text)):
                yield output.text
