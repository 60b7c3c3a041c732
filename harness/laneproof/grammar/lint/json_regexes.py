"""Whether a regex that spells JSON can spell what is not JSON.

The regex's automaton is walked in step with a reader of JSON, so the answer is exact.
"""

from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from laneproof.grammar.automaton import Alphabet, Automaton
from laneproof.grammar.lint.findings import LintFinding
from laneproof.grammar.syntax import parse
from laneproof.grammar.walks import explore
from laneproof.printable import quote

_SCALAR = (
    r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
    r"|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null"
)
_SPACES = " \t\n\r"
_CLOSERS = {"[": "]", "{": "}"}
_DEEPEST = 12


class _Reader(NamedTuple):
    """Where a reader of JSON stands."""

    wants: Literal["value", "key", "colon", "comma"] = "value"
    closers: str = ""
    may_close: bool = False
    scalar: int | None = None
    """Its state within a string, number or literal."""

    @property
    def is_done(self) -> bool:
        return self.wants == "comma" and not self.closers

    def after(self, char: str) -> "_Reader | None":
        wants, closers, may_close, scalar = self
        if scalar is not None:
            if (further := _scalars().after(char, scalar)) is not None:
                return self._replace(scalar=further)
            if scalar not in _scalars().accepting:
                return None
        if char in _SPACES:
            return self._replace(scalar=None)
        if may_close and closers.endswith(char):
            return _Reader("comma", closers[:-1], may_close=True)
        if wants == "colon":
            return _Reader("value", closers) if char == ":" else None
        if wants == "comma":
            next_entry = _Reader("key" if closers.endswith("}") else "value", closers)
            return next_entry if char == "," and closers else None
        if wants == "value" and char in _CLOSERS:
            return _Reader("key" if char == "{" else "value", closers + _CLOSERS[char], True)
        if (scalar := _scalars().after(char)) is None or (wants == "key" and char != '"'):
            return None
        return _Reader("colon" if wants == "key" else "comma", closers, wants == "value", scalar)


@cache
def _scalars() -> Automaton:
    return Automaton([parse(_SCALAR)])


def invalid_json(automaton: Automaton) -> Iterator[LintFinding]:
    """For a regex whose matches all begin with { or [, and that looks like JSON or can give it."""
    if automaton.is_empty or not _opens_with_bracket(automaton):
        return
    wrong: tuple[str, int] | None = None
    is_meant = automaton.completed("").lstrip("{[" + _SPACES).startswith('"')
    for (state, reader), text in _in_step(automaton):
        if reader is None:
            wrong = wrong or (automaton.completed(text), len(text) - 1)
        elif state in automaton.accepting:
            is_meant |= reader.is_done
            wrong = wrong or (None if reader.is_done else (text, len(text)))
        if wrong and is_meant:
            witness, at = wrong
            yield LintFinding(
                code="invalid_json",
                message=f"it spells JSON, but admits {quote(witness[max(at - 12, 0) : at + 1])}"
                + (" at the end" if at == len(witness) else ""),
                advice=r'keep ", \ and controls out of strings, write a number as '
                "0|[1-9][0-9]{0,5}, and put commas only between entries; or use a JSON Schema",
                witness=witness,
                position=at,
            )
            return


def _opens_with_bracket(automaton: Automaton) -> bool:
    def spaces(state: int) -> Iterator[tuple[str, int]]:
        return ((s.char, to) for s, to in automaton.edges[state].items() if s.char.isspace())

    firsts = (symbol for state, _ in explore(0, spaces) for symbol in automaton.edges[state])
    return all(s.char.isspace() or (s.char in _CLOSERS and s.size <= 2) for s in firsts)


def _in_step(automaton: Automaton) -> Iterator[tuple[tuple[int, _Reader | None], str]]:
    """Each state of the regex with each of the reader, which is None once JSON is broken."""
    own = [*automaton.alphabet.symbols, *_scalars().alphabet.symbols]
    marks = [((ord(char), ord(char)),) for char in "{}[],:" + _SPACES]
    chars = [symbol.char for symbol in Alphabet([*(s.ranges for s in own), *marks]).symbols]
    letters = [(char, automaton.alphabet.symbol_of(char)) for char in chars]

    def moves(node: tuple[int, _Reader | None]) -> Iterator[tuple[str, tuple[int, _Reader | None]]]:
        edges, reader = automaton.edges[node[0]], node[1]
        if reader is not None and len(reader.closers) <= _DEEPEST:
            yield from ((c, (edges[s], reader.after(c))) for c, s in letters if s in edges)

    return explore((0, _Reader()), moves)
