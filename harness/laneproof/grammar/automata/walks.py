"""Ways through an automaton: to a goal, round a loop, along every match, at the greatest cost."""

import heapq
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from itertools import count as counter
from itertools import islice
from typing import TypeVar

from laneproof.grammar.automata.alphabet import Symbol
from laneproof.grammar.automata.automaton import Automaton
from laneproof.grammar.limits import check_time
from laneproof.grammar.spelling import Count, count_bytes

N = TypeVar("N", bound=Hashable)

VARIETY = 64
"""`matches` gives every match, or at least this many."""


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
    return symbol.char if symbol.size == 1 else islice(symbol.chars(), VARIETY)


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


def costliest(automaton: Automaton, count: Count, written: Callable[[str], str] = str) -> str:
    """The match with the greatest `Spelling.cost` once `written` out. There must be no loop."""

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
