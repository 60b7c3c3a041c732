"""Searching an automaton: for matches, loops, near misses, and texts that another one rejects."""

import heapq
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from itertools import count as counter
from itertools import islice
from typing import TypeVar

from laneproof.grammar.automaton import Alphabet, Automaton, CharKind, Symbol
from laneproof.grammar.costs import TokenCounter, count_bytes
from laneproof.grammar.limits import check_time

N = TypeVar("N", bound=Hashable)

MIN_LISTED = 64
"""`matches` gives every match, or at least this many."""

_Pair = tuple[int, int, CharKind | None]
"""A state of each, and the kind of the character that led there."""

# Finer kinds would only give more witnesses of the same thing.
_COARSE = {CharKind.DIGIT: CharKind.OTHER, CharKind.DELIMITER: CharKind.MARK}

_ODD_CHARS = "aZ0 \n\0é一仓٤"


def explore(start: N, moves: Callable[[N], Iterable[tuple[str, N]]]) -> Iterator[tuple[N, str]]:
    """Each node that can be reached, nearest first, with a shortest text that leads to it."""
    seen, pending = {start}, deque([(start, "")])
    while pending:
        check_time()
        node, text = pending.popleft()
        yield node, text
        for char, target in moves(node):
            if target not in seen:
                seen.add(target)
                pending.append((target, text + char))


def prefixes(automaton: Automaton, start: int = 0) -> Iterator[tuple[int, str]]:
    return explore(start, lambda at: ((s.char, to) for s, to in automaton.edges[at].items()))


def prefix_with(automaton: Automaton, char: str) -> str | None:
    """The shortest beginning of a match that ends in `char`."""
    symbol = automaton.alphabet.symbol_of(char)
    found = (text for state, text in prefixes(automaton) if symbol in automaton.edges[state])
    return next((text + char for text in found), None)


def matches(automaton: Automaton) -> Iterator[str]:
    """Shortest first."""
    order = counter()
    pending = [] if automaton.is_empty else [(0, 0, 0, 0, "")]
    while pending:
        check_time()
        *_, state, text = heapq.heappop(pending)
        if state in automaton.accepting:
            yield text
        for symbol, target in automaton.edges[state].items():
            left = automaton.distance[target]
            for char in _some_chars(symbol):
                heapq.heappush(
                    pending, (len(text) + 1 + left, left, next(order), target, text + char)
                )


def _some_chars(symbol: Symbol) -> Iterable[str]:
    return symbol.char if symbol.size == 1 else islice(symbol.chars(), MIN_LISTED)


@dataclass(frozen=True)
class Loop:
    prefix: str
    cycle: str
    symbols: set[Symbol]
    """All that can be read without leaving the loop."""


def loops(automaton: Automaton) -> Iterator[Loop]:
    components, done = _components(automaton), set()
    for state, prefix in prefixes(automaton):
        members = components[state]
        if id(members) not in done:
            done.add(id(members))
            if symbols := {
                s for m in members for s, to in automaton.edges[m].items() if to in members
            }:
                yield Loop(prefix, _cycle(automaton, state), symbols)


def _cycle(automaton: Automaton, start: int) -> str:
    return next(
        text + symbol.char
        for state, text in prefixes(automaton, start)
        for symbol, target in automaton.edges[state].items()
        if target == start
    )


def _components(automaton: Automaton) -> dict[int, set[int]]:
    """The strongly connected component of each state, by Kosaraju's two passes."""
    sources: dict[int, list[int]] = {0: []}
    finished, stack = [], [(0, iter(automaton.edges[0].values()))]
    while stack:
        state, targets = stack[-1]
        if (target := next(targets, None)) is None:
            finished.append(stack.pop()[0])
            continue
        if target not in sources:
            stack.append((target, iter(automaton.edges[target].values())))
        sources.setdefault(target, []).append(state)
    components: dict[int, set[int]] = {}
    for root in reversed(finished):
        members: set[int] = set()
        pending = [root]
        while pending:
            if (state := pending.pop()) not in components:
                components[state] = members
                members.add(state)
                pending += sources[state]
    return components


def costliest(
    automaton: Automaton, count: TokenCounter, written: Callable[[str], str] = str
) -> str:
    """The match with the greatest `CostedText.cost` once `written` out. There must be no loop."""

    @cache
    def forced_run(state: int) -> tuple[int, str, int]:
        chars = []
        while state in automaton.forced:
            ((symbol, state),) = automaton.edges[state].items()
            chars.append(symbol.char)
        text = "".join(chars)
        return count(written(text)) if text else 0, text, state

    @cache
    def widest(symbol: Symbol) -> str:
        return max(symbol.samples, key=lambda char: count_bytes(written(char)))

    @cache
    def bulk(char: str) -> int:
        """Of characters that cost the same, one whose runs do not merge makes the best witness."""
        return count(char * 8)

    graph = {state: automaton.edges[state].values() for state in automaton.distance}
    best: dict[int, tuple[int, str, int | None]] = {}
    for state in TopologicalSorter(graph).static_order():
        check_time()
        if state not in automaton.forced:
            options: list[tuple[int, str, int | None]] = [(0, "", None)]
            for symbol, target in automaton.edges[state].items():
                cost, text, end = forced_run(target)
                cost += count_bytes(written(widest(symbol))) + best[end][0]
                options.append((cost, widest(symbol) + text, end))
            best[state] = max(options, key=lambda option: (option[0], bulk(option[1][:1])))
    at: int | None
    _, text, at = forced_run(0)
    pieces = [text]
    while at is not None:
        _, text, at = best[at]
        pieces.append(text)
    return "".join(pieces)


def only_in(ours: Automaton, theirs: Automaton, most: int) -> list[str]:
    """Empty exactly when `theirs` accepts all that `ours` does."""
    return [] if ours.is_empty else [*dict.fromkeys(islice(_divergences(ours, theirs), most))]


def _divergences(ours: Automaton, theirs: Automaton) -> Iterator[str]:
    """One match for each way of leaving `theirs`: with what character, and after what kind."""
    both = Alphabet(symbol.ranges for one in (ours, theirs) for symbol in one.alphabet.symbols)
    letters = [
        (symbol, ours.alphabet.symbol_of(symbol.char), theirs.alphabet.symbol_of(symbol.char))
        for symbol in both.symbols
    ]

    def moves(pair: _Pair) -> Iterator[tuple[str, _Pair]]:
        our_edges, their_edges = ours.edges[pair[0]], theirs.edges[pair[1]]
        for symbol, our, their in letters:
            if our in our_edges and their in their_edges:
                yield symbol.char, (our_edges[our], their_edges[their], _kind(symbol))

    ways: set[Hashable] = set()
    start: _Pair = (0, 0, None)
    for (here, there, last), text in explore(start, moves):
        if here in ours.accepting and there not in theirs.accepting and last not in ways:
            ways.add(last)
            yield text
        edges, widths = ours.edges[here], Counter[int]()
        for our, target in edges.items():
            widths[target] += our.size
        for symbol, our, their in letters:
            if our in edges and their not in theirs.edges[there]:
                in_class = _kind(symbol) is CharKind.OTHER and widths[edges[our]] > 1
                way = (last, None if in_class else symbol)
                if way not in ways:
                    ways.add(way)
                    yield _in_context(ours, text + symbol.char, last, _kind(symbol))


def _kind(symbol: Symbol) -> CharKind:
    return _COARSE.get(symbol.kind, symbol.kind)


def _in_context(ours: Automaton, prefix: str, last: CharKind | None, kind: CharKind) -> str:
    """A mark after a letter is shown inside a word, and any other as a row of marks."""
    more = "" if kind is CharKind.OTHER else "s" if last is CharKind.OTHER else prefix[-1] * 2
    return ours.completed(prefix if ours.after(prefix + more) is None else prefix + more)


def near_misses(automaton: Automaton) -> Iterator[str]:
    """For each different set of next characters, a match with every kind of character there."""
    shortest = automaton.completed("")
    yield from (shortest, shortest[:-1], shortest + shortest[-1:])
    chars = dict.fromkeys([*_ODD_CHARS, *(symbol.char for symbol in automaton.alphabet.symbols)])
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
