"""What one automaton accepts and another does not, shown by a few texts that differ in kind."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import islice

from laneproof.grammar.automata.alphabet import Alphabet, Kind, Symbol
from laneproof.grammar.automata.automaton import Automaton
from laneproof.grammar.automata.walks import explore

_Pair = tuple[int, int, Kind | None]
"""A state of each, and the kind of the character that led there."""

# Finer kinds would only give more witnesses of the same thing.
_COARSE = {Kind.DIGIT: Kind.OTHER, Kind.DELIMITER: Kind.MARK}


def only_in(ours: Automaton, theirs: Automaton, most: int) -> list[str]:
    """Empty exactly when `theirs` accepts all that `ours` does."""
    return [] if ours.is_empty else [*dict.fromkeys(islice(_departures(ours, theirs), most))]


def _departures(ours: Automaton, theirs: Automaton) -> Iterator[str]:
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
                in_class = _kind(symbol) is Kind.OTHER and widths[edges[our]] > 1
                way = (last, None if in_class else symbol)
                if way not in ways:
                    ways.add(way)
                    yield _in_context(ours, text + symbol.char, last, _kind(symbol))


def _kind(symbol: Symbol) -> Kind:
    return _COARSE.get(symbol.kind, symbol.kind)


def _in_context(ours: Automaton, prefix: str, last: Kind | None, kind: Kind) -> str:
    """A mark after a letter is shown inside a word, and any other as a row of marks."""
    more = "" if kind is Kind.OTHER else "s" if last is Kind.OTHER else prefix[-1] * 2
    return ours.completed(prefix if ours.after(prefix + more) is None else prefix + more)
