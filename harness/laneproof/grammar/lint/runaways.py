"""Loops, in which a model can stay until its budget is gone."""

from collections.abc import Iterator

from laneproof.grammar.automata.alphabet import Kind
from laneproof.grammar.automata.automaton import Automaton
from laneproof.grammar.automata.walks import loops
from laneproof.grammar.lint.findings import Code, Finding
from laneproof.printable import quote

_BY_KIND: dict[frozenset[Kind], Code] = {
    frozenset([Kind.SPACE]): "unbounded_whitespace",
    frozenset([Kind.DIGIT]): "unbounded_digits",
}


def runaways(automaton: Automaton, length: int) -> Iterator[Finding]:
    """The first loop of each sort, with a witness that stays in it for `length` characters."""
    seen = set()
    for loop in loops(automaton):
        code = _BY_KIND.get(frozenset(symbol.kind for symbol in loop.symbols), "unbounded_repeat")
        if code not in seen:
            seen.add(code)
            turns = length // len(loop.cycle) + 1
            yield Finding(
                code=code,
                message=f"{quote(loop.cycle, 30)} can repeat without end",
                advice="give each *, + and {n,} an upper bound, as in {1,8}; a lazy *? has none",
                witness=automaton.completed(loop.prefix + loop.cycle * turns),
                position=len(loop.prefix),
            )
