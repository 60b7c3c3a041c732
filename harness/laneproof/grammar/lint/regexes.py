"""Linting a regular expression: endless loops, filler, stray characters and length."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache

from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar import patterns
from laneproof.grammar.automaton import Automaton, CharKind, Symbol, holds
from laneproof.grammar.costs import count_bytes
from laneproof.grammar.limits import TooComplex
from laneproof.grammar.lint.findings import Code, LintFinding, LintSettings, budget
from laneproof.grammar.lint.json_regexes import invalid_json
from laneproof.grammar.syntax import Chars, parse
from laneproof.grammar.walks import costliest, explore, loops, prefix_with
from laneproof.printable import quote

_BY_KIND: dict[frozenset[CharKind], Code] = {
    frozenset([CharKind.SPACE]): "unbounded_whitespace",
    frozenset([CharKind.DIGIT]): "unbounded_digits",
}

SHORTEST_WORD = 3
SHORTEST_RUN = 10

_LONGEST_SHOWN = 40
_PUNCTUATION = (CharKind.MARK, CharKind.DELIMITER)
_IN_A_WORD = -1

_Tally = Callable[[int, int, Symbol], int]
"""From a count, a state and the next symbol, to the new count."""

_SPACES = "\t\n\v\f\r\x85"
_CONTROLS = [c for c in map(chr, [*range(0x20), *range(0x7F, 0xA0)]) if c not in _SPACES]
_OF_MANY_SCRIPTS = "仓яकع한ก٤४๔"
_SWEEPING = re.compile(r"\.\Z|\[\^|(?:\\.|[^\\])*?\\[wdWDSP]", re.DOTALL)
_SPELLED_OUT = {r"\w": "[A-Za-z0-9_]", r"\d": "[0-9]"}


@lru_cache(maxsize=8)
def automaton_for(pattern: str) -> Automaton:
    return Automaton([parse(pattern)])


def full_match(pattern: str, text: str) -> bool | None:
    """What a run's own check says of `text`; None if it times out."""
    try:
        return bool(patterns.find(pattern, text, whole=True))
    except CheckError:
        return None


def unsupported(error: DefinitionError) -> LintFinding:
    return LintFinding(
        code="unsupported",
        severity="error",
        message=str(error),
        advice="back ends refuse or misread what is not a plain regular expression, and lint "
        "cannot see into it; leave such a rule to a validator",
    )


def lint_regex(pattern: str, settings: LintSettings) -> Iterator[LintFinding]:
    try:
        automaton = automaton_for(pattern)
    except TooComplex:
        raise
    except DefinitionError as error:
        yield unsupported(error)
        return
    for finding in findings_in(automaton, settings):
        holds = finding.witness is None or full_match(pattern, finding.witness)
        yield finding if holds else finding.unproven()


def findings_in(
    automaton: Automaton, settings: LintSettings, *, is_whole: bool = True
) -> Iterator[LintFinding]:
    """Their witnesses are yet to be confirmed. Unless it `is_whole`, there are longer outputs."""
    endless = [*runaways(automaton, settings.runaway_chars)]
    yield from endless
    yield from filler(automaton)
    yield from stray_characters(automaton)
    yield from invalid_json(automaton)
    if 0 in automaton.accepting:
        yield LintFinding(
            code="empty_output",
            message="the output can be empty",
            advice="require something: {1,8} in place of {0,8}, and no ? around the whole",
            witness="",
        )
    shortest, longest = automaton.costed(automaton.completed("")), None
    if is_whole and not endless:
        longest = automaton.costed(costliest(automaton, settings.count or count_bytes))
    yield from budget(shortest, longest, settings)


def runaways(automaton: Automaton, length: int) -> Iterator[LintFinding]:
    """The first loop of each sort, with a witness that stays in it for `length` characters."""
    seen = set()
    for loop in loops(automaton):
        code = _BY_KIND.get(frozenset(symbol.kind for symbol in loop.symbols), "unbounded_repeat")
        if code not in seen:
            seen.add(code)
            turns = length // len(loop.cycle) + 1
            yield LintFinding(
                code=code,
                message=f"{quote(loop.cycle, 30)} can repeat without end",
                advice="give each *, + and {n,} an upper bound, as in {1,8}; a lazy *? has none",
                witness=automaton.completed(loop.prefix + loop.cycle * turns),
                position=len(loop.prefix),
            )


def filler(automaton: Automaton) -> Iterator[LintFinding]:
    """Punctuation and space that say nothing. Only what the model chooses counts."""
    if found := _word(automaton):
        yield LintFinding(
            code="filler_word",
            message="a word can be all punctuation, with no letter or digit",
            advice="begin each word with a letter or digit, and allow a mark only between "
            "letters or once after them, as in [a-z]{1,9}(?:['-][a-z]{1,9})?[,.]?",
            witness=found[0],
            position=found[1],
        )
    if found := _run(automaton):
        yield LintFinding(
            code="filler_run",
            message=f"{SHORTEST_RUN} or more marks or spaces can stand in a row",
            advice="take marks and spaces out of the repeated class, and allow them singly "
            "between words, as in [a-z]{1,9}(?:[,.]? [a-z]{1,9}){0,5}",
            witness=found[0],
            position=found[1],
        )


def _word(automaton: Automaton) -> tuple[str, int] | None:
    @cache
    def is_free(state: int, mark: Symbol) -> bool:
        """One of a class, or in place of a letter. Not the # of #{1,6}, nor a } after " ?"."""
        edges = {s: to for s, to in automaton.edges[state].items() if s.kind is not CharKind.SPACE}
        alike = sum(symbol.size for symbol, target in edges.items() if target == edges[mark])
        return alike > 1 or any(symbol.kind not in _PUNCTUATION for symbol in edges)

    def ends_word(state: int, symbol: Symbol) -> bool:
        is_structure = symbol.kind is CharKind.DELIMITER and not is_free(state, symbol)
        return is_structure or symbol.kind is CharKind.SPACE

    def tally(marks: int, state: int, symbol: Symbol) -> int:
        if ends_word(state, symbol):
            return 0
        if marks == _IN_A_WORD or symbol.kind not in _PUNCTUATION:
            return _IN_A_WORD
        counts = state not in automaton.forced if marks else is_free(state, symbol)
        return min(marks + counts, SHORTEST_WORD)

    for state, prefix in _reaching(automaton, tally, SHORTEST_WORD):
        endings = [symbol.char for symbol in automaton.edges[state] if ends_word(state, symbol)]
        if state in automaton.accepting:
            return prefix, len(prefix) - SHORTEST_WORD
        if endings:
            return automaton.completed(prefix + endings[0]), len(prefix) - SHORTEST_WORD
    return None


def _run(automaton: Automaton) -> tuple[str, int] | None:
    def tally(run: int, state: int, symbol: Symbol) -> int:
        says_nothing = symbol.kind is CharKind.SPACE or symbol.kind in _PUNCTUATION
        return run + (state not in automaton.forced) if says_nothing else 0

    for state, prefix in _reaching(automaton, tally, SHORTEST_RUN):
        last = prefix[-1]
        more = max(n for n in range(_LONGEST_SHOWN) if automaton.after(last * n, state) is not None)
        return automaton.completed(prefix + last * more), len(prefix) - SHORTEST_RUN
    return None


def _reaching(automaton: Automaton, tally: _Tally, goal: int) -> Iterator[tuple[int, str]]:
    """The states at which the tally stands at `goal`, each with a text that leads there."""

    def moves(node: tuple[int, int]) -> Iterator[tuple[str, tuple[int, int]]]:
        state, count = node
        for symbol, target in automaton.edges[state].items():
            yield symbol.char, (target, tally(count, state, symbol))

    return ((state, text) for (state, count), text in explore((0, 0), moves) if count == goal)


def stray_characters(automaton: Automaton) -> Iterator[LintFinding]:
    """Characters that a pattern admits without anyone having meant it."""
    written = [atom for atom in automaton.atoms if atom.written]
    controls = ((atom, char) for atom in written for char in _admitted(atom, _CONTROLS)[:1])
    yield from _first(automaton, "control_characters", "control characters", controls)
    sweeping = (atom for atom in written if _SWEEPING.match(atom.written))
    foreign = ((atom, _admitted(atom, _OF_MANY_SCRIPTS)) for atom in sweeping)
    strays = ((atom, chars[0]) for atom, chars in foreign if len(chars) > 1)
    yield from _first(automaton, "stray_scripts", "other scripts", strays)


def _admitted(atom: Chars, chars: Iterable[str]) -> list[str]:
    return [char for char in chars if holds(atom.ranges, char)]


def _first(
    automaton: Automaton, code: Code, what: str, suspects: Iterable[tuple[Chars, str]]
) -> Iterator[LintFinding]:
    for atom, char in suspects:
        if prefix := prefix_with(automaton, char):
            instead = _SPELLED_OUT.get(atom.written, "[A-Za-z0-9]")
            yield LintFinding(
                code=code,
                message=f"{quote(atom.written, 30)} admits {what}, such as {quote(char)}",
                advice=f"list the characters that are meant, as in {instead}",
                witness=automaton.completed(prefix),
                position=len(prefix) - 1,
            )
            return
