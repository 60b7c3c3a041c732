"""Linting GBNF or Lark: exactly where no rule holds itself, and else down to one level."""

from collections.abc import Iterator
from functools import lru_cache

from laneproof.definitions.grammar import Grammar
from laneproof.grammar.automaton import Automaton
from laneproof.grammar.limits import OutOfTime, TooComplex
from laneproof.grammar.lint.findings import LintFinding, LintSettings
from laneproof.grammar.lint.regexes import automaton_for, findings_in
from laneproof.grammar.notations import rules_of


@lru_cache(maxsize=8)
def regular_part(grammar: Grammar, turns: int = 0) -> tuple[Automaton, bool]:
    """Of a grammar that is no schema: an automaton of matches, and whether they are all there."""
    if grammar.kind == "regex":
        return automaton_for(grammar.text), True
    rules = rules_of(grammar)
    try:
        return Automaton([rules.unrolled(turns)]), rules.is_regular
    except RecursionError:
        raise TooComplex("its rules are nested too deeply") from None


def lint_rules(grammar: Grammar, settings: LintSettings) -> Iterator[LintFinding]:
    rules = rules_of(grammar)
    try:
        if (recursion := rules.recursion) and any(recursion.turn):
            yield LintFinding(
                code="unbounded_recursion",
                message=f'the rule "{recursion.rule}" can hold itself, to any depth',
                advice="write out the levels that are needed, or use a count such as {1,8}",
                witness=recursion.nested(
                    settings.runaway_chars // len("".join(recursion.turn)) + 1
                ),
                position=len(recursion.outer[0]),
            )
        automaton, is_whole = regular_part(grammar)
        for finding in findings_in(automaton, settings, is_whole=is_whole):
            holds = finding.witness is None or rules.read(finding.witness)[1]
            yield finding if holds else finding.unproven()
        if not is_whole:
            yield LintFinding.note("unproven", "not linted: what stands in a rule within itself")
    except (TooComplex, OutOfTime) as error:
        yield LintFinding.note("unproven", f"not all of the grammar was linted: {error}")
