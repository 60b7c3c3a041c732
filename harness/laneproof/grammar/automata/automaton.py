"""A deterministic automaton in which every state can still reach a match."""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property

from laneproof.grammar.automata.alphabet import Alphabet, Symbol
from laneproof.grammar.automata.nfa import Nfa, explosion
from laneproof.grammar.limits import MAX_STATES, check_time
from laneproof.grammar.spelling import Spelling
from laneproof.grammar.tree import Node

Edges = dict[Symbol, int]


class Automaton:
    """Of the texts that all `trees` match. It starts in state 0. Edges come most readable first."""

    def __init__(self, trees: Sequence[Node]) -> None:
        nfa = Nfa(trees)
        self.atoms = [*dict.fromkeys(p.chars for p in reversed(nfa.positions) if p.chars)]
        self.alphabet = Alphabet(atom.ranges for atom in self.atoms)
        edges, self.accepting = self._determinise(nfa)
        self.distance = _distances(edges, self.accepting)
        """The fewest characters from each live state to a match."""
        self.edges = [{s: to for s, to in own.items() if to in self.distance} for own in edges]

    def _determinise(self, nfa: Nfa) -> tuple[list[Edges], set[int]]:
        symbols = {atom: self.alphabet.within(atom.ranges) for atom in self.atoms}
        subsets = [nfa.settle(nfa.entries, at_start=True)]
        states = {subsets[0]: 0}
        edges: list[Edges] = []
        for readers, _ in subsets:
            check_time()
            moves: defaultdict[Symbol, list[int]] = defaultdict(list)
            for position in (nfa.positions[number] for number in readers):
                for symbol in symbols[position.chars] if position.chars else ():
                    moves[symbol] += position.following
            targets = {}
            for move in dict.fromkeys(map(tuple, moves.values())):
                subset = nfa.settle(move, at_start=False)
                targets[move] = states.setdefault(subset, len(subsets))
                if targets[move] == len(subsets):
                    subsets.append(subset)
            if len(subsets) > MAX_STATES:
                raise explosion()
            edges.append({s: targets[tuple(moves[s])] for s in sorted(moves, key=lambda s: s.rank)})
        return edges, {state for state, (_, may_end) in enumerate(subsets) if may_end}

    @property
    def is_empty(self) -> bool:
        return 0 not in self.distance

    @cached_property
    def forced(self) -> set[int]:
        """The states that leave no choice: one character, and no stopping."""
        return {
            state
            for state, edges in enumerate(self.edges)
            if state not in self.accepting and sum(symbol.size for symbol in edges) == 1
        }

    def after(self, text: str, state: int | None = 0) -> int | None:
        for char in text:
            if state is None:
                break
            state = self.edges[state].get(self.alphabet.symbol_of(char))
        return state

    def completed(self, prefix: str) -> str:
        """The shortest match that begins with `prefix`, which some match does."""
        state, chars = self.after(prefix), [prefix]
        assert state is not None
        while state not in self.accepting:
            symbol, state = min(self.edges[state].items(), key=lambda edge: self.distance[edge[1]])
            chars.append(symbol.char)
        return "".join(chars)

    def spelling(self, match: str) -> Spelling:
        state, forced = 0, bytearray()
        for char in match:
            forced.append(state in self.forced)
            state = self.edges[state][self.alphabet.symbol_of(char)]
        return Spelling(match, bytes(forced))


def _distances(edges: list[Edges], accepting: set[int]) -> dict[int, int]:
    sources = defaultdict(set)
    for state, own in enumerate(edges):
        for target in own.values():
            sources[target].add(state)
    distance = dict.fromkeys(accepting, 0)
    pending = deque(accepting)
    while pending:
        state = pending.popleft()
        for source in [source for source in sources[state] if source not in distance]:
            distance[source] = distance[state] + 1
            pending.append(source)
    return distance
