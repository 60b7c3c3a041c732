"""Linting a regular expression."""

from collections.abc import Iterator
from functools import lru_cache

from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar import patterns
from laneproof.grammar.automata.automaton import Automaton
from laneproof.grammar.automata.walks import costliest
from laneproof.grammar.limits import TooComplex
from laneproof.grammar.lint.budget import budget
from laneproof.grammar.lint.filler import filler
from laneproof.grammar.lint.findings import Finding, Settings
from laneproof.grammar.lint.garbage import garbage
from laneproof.grammar.lint.runaways import runaways
from laneproof.grammar.spelling import count_bytes
from laneproof.grammar.syntax import parse


@lru_cache(maxsize=8)
def automaton_for(pattern: str) -> Automaton:
    return Automaton([parse(pattern)])


def verdict_on(pattern: str, text: str) -> bool | None:
    """What the judge of a run says, if it can in its time."""
    try:
        return bool(patterns.find(pattern, text, whole=True))
    except CheckError:
        return None


def unsupported(error: DefinitionError) -> Finding:
    return Finding(
        code="unsupported",
        severity="error",
        message=str(error),
        advice="back ends refuse or misread what is not a plain regular expression, and lint "
        "cannot see into it; leave such a rule to a validator",
    )


def lint_regex(pattern: str, settings: Settings) -> Iterator[Finding]:
    try:
        automaton = automaton_for(pattern)
    except TooComplex:
        raise
    except DefinitionError as error:
        yield unsupported(error)
        return
    for finding in _suspicions(automaton, settings):
        holds = finding.witness is None or verdict_on(pattern, finding.witness)
        yield finding if holds else finding.unproven()


def _suspicions(automaton: Automaton, settings: Settings) -> Iterator[Finding]:
    endless = [*runaways(automaton, settings.runaway_chars)]
    yield from endless
    yield from filler(automaton)
    yield from garbage(automaton)
    if 0 in automaton.accepting:
        yield Finding(
            code="empty_output",
            message="the output can be empty",
            advice="require something: {1,8} in place of {0,8}, and no ? around the whole",
            witness="",
        )
    shortest, longest = automaton.spelling(automaton.completed("")), None
    if not endless:
        longest = automaton.spelling(costliest(automaton, settings.count or count_bytes))
    yield from budget(shortest, longest, settings)
