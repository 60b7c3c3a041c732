"""Texts on either side of an automaton's edge, for telling two judges of it apart."""

from collections.abc import Iterator

from laneproof.grammar.automata.automaton import Automaton
from laneproof.grammar.automata.walks import prefixes

_STRANGERS = "aZ0 \n\0é一仓٤"


def near_misses(automaton: Automaton) -> Iterator[str]:
    """For each different set of next characters, a match with every kind of character there."""
    shortest = automaton.completed("")
    yield from (shortest, shortest[:-1], shortest + shortest[-1:])
    chars = dict.fromkeys([*_STRANGERS, *(symbol.char for symbol in automaton.alphabet.symbols)])
    places: dict[object, tuple[int, str]] = {}
    for state, prefix in prefixes(automaton):
        key = (frozenset(automaton.edges[state]), state in automaton.accepting)
        places.setdefault(None if state in automaton.forced else key, (state, prefix))
    for char in chars:
        for state, prefix in places.values():
            if automaton.after(char, state) is not None:
                yield automaton.completed(prefix + char)
            else:
                rest = automaton.completed(prefix)[len(prefix) :]
                yield from (prefix + char + rest[1:], prefix + char + rest)
