"""Regular languages as automata over code points, with the Unicode classes of `regex`.

`Automaton` is deterministic, and every state of it can still reach a match.
"""

import string
import sys
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import count, pairwise

from laneproof.grammar.costs import CostedText
from laneproof.grammar.limits import MAX_STATES, TooComplex, check_time
from laneproof.grammar.syntax import (
    END,
    START,
    Chars,
    Choice,
    Concat,
    Node,
    Ranges,
    Repeat,
    matched_by,
)

EVERYTHING: Ranges = ((0, 0xD7FF), (0xE000, sys.maxunicode))

# Witnesses are spelled with the earliest of these that will do.
_READABLE = "".join(
    dict.fromkeys(f"{string.ascii_letters}{string.digits} '.,-{string.punctuation}\n\téя٤仓😀𠀀𝟎")
)

_MAX_POSITIONS = 10 * MAX_STATES


class CharKind(Enum):
    SPACE = r"\s"
    DELIMITER = r'[<>"()\[\]{}:=|,;]'
    MARK = r"[\p{P}\p{Sm}\p{Sc}\p{Sk}\p{Cf}\u2500-\u257f]"  # the range draws boxes
    DIGIT = r"\d"
    OTHER = r"[\s\S]"


def holds(ranges: Ranges, char: str) -> bool:
    at = bisect_right(ranges, (ord(char), sys.maxunicode))
    return at > 0 and ord(char) <= ranges[at - 1][1]


@dataclass(frozen=True, eq=False)
class Symbol:
    """Characters that no pattern of the alphabet tells apart."""

    ranges: Ranges

    def chars(self) -> Iterator[str]:
        """All of them, the most readable first."""
        yield from (char for char in _READABLE if holds(self.ranges, char))
        codes = (code for first, last in self.ranges for code in range(first, last + 1))
        yield from (char for char in map(chr, codes) if char not in _READABLE)

    @cached_property
    def char(self) -> str:
        return next(self.chars())

    @cached_property
    def samples(self) -> list[str]:
        """A few of them, one of the longest in UTF-8 and in JSON among them."""
        known = [char for char in _READABLE if holds(self.ranges, char)]
        return [*known, *map(chr, self.ranges[-1])]

    @cached_property
    def size(self) -> int:
        return sum(last - first + 1 for first, last in self.ranges)

    @cached_property
    def kind(self) -> CharKind:
        return next(kind for kind in CharKind if holds(matched_by(kind.value, ""), self.char))

    @cached_property
    def rank(self) -> int:
        return _READABLE.index(self.char) if self.char in _READABLE else 256 + ord(self.char)


Edges = dict[Symbol, int]


class Alphabet:
    """Unicode, cut into the few groups of characters that some patterns can tell apart."""

    def __init__(self, sets: Iterable[Ranges]) -> None:
        changes: defaultdict[int, int] = defaultdict(int)
        for bit, ranges in enumerate({*sets, *(matched_by(kind.value, "") for kind in CharKind)}):
            for first, last in ranges:
                changes[first] ^= 1 << bit
                changes[last + 1] ^= 1 << bit
        groups: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        inside = 0
        for first, after in pairwise(sorted(changes)):
            if inside := inside ^ changes[first]:
                groups[inside].append((first, after - 1))
        self.symbols = sorted((Symbol(tuple(g)) for g in groups.values()), key=lambda s: s.rank)
        self._at = {first: symbol for symbol in self.symbols for first, _ in symbol.ranges}
        self._firsts = sorted(self._at)

    def symbol_of(self, char: str) -> Symbol:
        return self._at[self._firsts[bisect_right(self._firsts, ord(char)) - 1]]

    def within(self, ranges: Ranges) -> set[Symbol]:
        """`ranges` is one of the sets that the alphabet was made from."""
        firsts = self._firsts
        spans = (firsts[bisect_right(firsts, a) - 1 : bisect_right(firsts, b)] for a, b in ranges)
        return {self._at[first] for span in spans for first in span}


@dataclass(slots=True)
class Position:
    """Reads one of `chars`, or nothing, on the way to any of `following`."""

    chars: Chars | None
    following: list[int]
    families: list[tuple[int, int]] = field(default_factory=list)
    """Shared with the same position in the other optional copies of a repeat."""


class Nfa:
    """It accepts where every tree does. Tree number n ends at position n."""

    def __init__(self, trees: Sequence[Node]) -> None:
        self.positions = [Position(None, []) for _ in trees]
        self._families = count()
        self._ends = set(range(len(trees)))
        self.entries = [self._build(tree, end) for end, tree in enumerate(trees)]

    def closure(self, numbers: Iterable[int], *, at_start: bool) -> tuple[tuple[int, ...], bool]:
        """The positions that can read next, and whether the text may end here."""
        anchors = [START] if at_start else []
        reached = self._reach(numbers, anchors)
        may_end = self._ends <= self._reach(reached, [*anchors, END])
        # The copy with the most repeats left accepts all that its family does. Keeping only it
        # spares .{1,99},.{1,99} a state for every way to place the commas.
        readers: list[int] = []
        seen: set[tuple[int, int]] = set()
        for number in sorted(reached, reverse=True):
            position = self.positions[number]
            if position.chars and position.chars.ranges and seen.isdisjoint(position.families):
                readers.append(number)
            seen.update(position.families)
        return tuple(readers), may_end

    def _reach(self, numbers: Iterable[int], anchors: list[Chars]) -> set[int]:
        reached = set(numbers)
        pending = [*reached]
        while pending:
            position = self.positions[pending.pop()]
            if position.chars is None or position.chars in anchors:
                fresh = [number for number in position.following if number not in reached]
                reached.update(fresh)
                pending += fresh
        return reached

    def _build(self, node: Node, then: int) -> int:
        """Back to front, so that each part is told where it leads."""
        match node:
            case Chars():
                return self._add(node, [then])
            case Concat(parts):
                for part in reversed(parts):
                    then = self._build(part, then)
                return then
            case Choice(options):
                return self._add(None, [self._build(option, then) for option in options])
            case Repeat(body, least, most):
                if most is None:
                    then = self._add(None, [then])
                    self.positions[then].following.append(self._build(body, then))
                else:
                    then = self._optional_copies(body, most - least, then)
                for _ in range(least):
                    then = self._build(body, then)
                return then

    def _optional_copies(self, body: Node, copies: int, then: int) -> int:
        entry, family = then, next(self._families)
        for _ in range(copies):
            first = len(self.positions)
            entry = self._add(None, [self._build(body, entry), then])
            for offset, position in enumerate(self.positions[first:]):
                position.families.append((family, offset))
        return entry

    def _add(self, chars: Chars | None, following: list[int]) -> int:
        if len(self.positions) >= _MAX_POSITIONS:
            raise _too_many_states()
        self.positions.append(Position(chars, following))
        return len(self.positions) - 1


def _too_many_states() -> TooComplex:
    return TooComplex(
        f"the automaton outgrows the limit of {MAX_STATES:,} states; lower the counts, or keep "
        "a repeat from matching what follows it, as [ab]* does in [ab]*a[ab]{20}"
    )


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
        subsets = [nfa.closure(nfa.entries, at_start=True)]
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
                subset = nfa.closure(move, at_start=False)
                targets[move] = states.setdefault(subset, len(subsets))
                if targets[move] == len(subsets):
                    subsets.append(subset)
            if len(subsets) > MAX_STATES:
                raise _too_many_states()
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

    def costed(self, match: str) -> CostedText:
        state, forced = 0, bytearray()
        for char in match:
            forced.append(state in self.forced)
            state = self.edges[state][self.alphabet.symbol_of(char)]
        return CostedText(match, bytes(forced))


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
