"""Punctuation and space with which a model can fill its output and say nothing.

Only a character that the model chooses counts, so fixed text is never filler.
"""

from collections.abc import Callable, Iterator
from functools import cache

from laneproof.grammar.automata.alphabet import Kind, Symbol
from laneproof.grammar.automata.automaton import Automaton
from laneproof.grammar.automata.walks import explore
from laneproof.grammar.lint.findings import Finding

SHORTEST_WORD = 3
SHORTEST_RUN = 10

_LONGEST_SHOWN = 40
_PUNCTUATION = (Kind.MARK, Kind.DELIMITER)
_IN_A_WORD = -1

_Tally = Callable[[int, int, Symbol], int]
"""From a count, a state and the next symbol, to the new count."""


def filler(automaton: Automaton) -> Iterator[Finding]:
    if found := _word(automaton):
        yield Finding(
            code="filler_word",
            message="a word can be all punctuation, with no letter or digit",
            advice="begin each word with a letter or digit, and allow a mark only between "
            "letters or once after them, as in [a-z]{1,9}(?:['-][a-z]{1,9})?[,.]?",
            witness=found[0],
            position=found[1],
        )
    if found := _run(automaton):
        yield Finding(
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
        edges = {s: to for s, to in automaton.edges[state].items() if s.kind is not Kind.SPACE}
        alike = sum(symbol.size for symbol, target in edges.items() if target == edges[mark])
        return alike > 1 or any(symbol.kind not in _PUNCTUATION for symbol in edges)

    def ends_word(state: int, symbol: Symbol) -> bool:
        is_structure = symbol.kind is Kind.DELIMITER and not is_free(state, symbol)
        return is_structure or symbol.kind is Kind.SPACE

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
        says_nothing = symbol.kind is Kind.SPACE or symbol.kind in _PUNCTUATION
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
