"""Characters that a pattern admits without anyone having meant it."""

import re
from collections.abc import Iterable, Iterator

from laneproof.grammar.automata.alphabet import holds
from laneproof.grammar.automata.automaton import Automaton
from laneproof.grammar.automata.walks import prefix_with
from laneproof.grammar.lint.findings import Code, Finding
from laneproof.grammar.tree import Chars
from laneproof.printable import quote

_SPACES = "\t\n\v\f\r\x85"
_CONTROLS = [c for c in map(chr, [*range(0x20), *range(0x7F, 0xA0)]) if c not in _SPACES]
_OF_MANY_SCRIPTS = "仓яकع한ก٤४๔"
_SWEEPING = re.compile(r"\.\Z|\[\^|(?:\\.|[^\\])*?\\[wdWDSP]", re.DOTALL)
_SPELLED_OUT = {r"\w": "[A-Za-z0-9_]", r"\d": "[0-9]"}


def garbage(automaton: Automaton) -> Iterator[Finding]:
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
) -> Iterator[Finding]:
    for atom, char in suspects:
        if prefix := prefix_with(automaton, char):
            instead = _SPELLED_OUT.get(atom.written, "[A-Za-z0-9]")
            yield Finding(
                code=code,
                message=f"{quote(atom.written, 30)} admits {what}, such as {quote(char)}",
                advice=f"list the characters that are meant, as in {instead}",
                witness=automaton.completed(prefix),
                position=len(prefix) - 1,
            )
            return
