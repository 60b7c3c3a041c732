"""What the formats share: spelling out what cannot be seen, and commands that paste safely."""

import os
import shlex
from collections.abc import Sequence

import regex

from laneproof.reports.document import Bars, Levels, Table, TableRow

# Wider than what a terminal obeys: also odd spaces, fillers, selectors and non-characters.
_UNSEEN = regex.compile(
    r"([[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ \n]]+)", regex.VERSION1
)


def spelled(text: str) -> str:
    """With every invisible character as its escape. Line feeds stay."""
    return _UNSEEN.sub(lambda found: escapes(found[0]), text)


def one_line(text: str) -> str:
    return spelled(text).replace("\n", "\\n")


def seen_and_unseen(text: str) -> list[str]:
    """Stretches of each in turn, beginning with the seen."""
    return _UNSEEN.split(text)


def escapes(unseen: str) -> str:
    return ascii(unseen)[1:-1]


def shell_line(words: Sequence[str]) -> str:
    return " ".join(shlex.quote(w) if w == one_line(w) else _in_bytes(w) for w in words)


def _in_bytes(word: str) -> str:
    """In bash's $'...', where spelling a character out does not change the word."""
    plain = {*range(0x20, 0x7F)} - {*b"'\\"}
    spelt = (chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(spelt)}'"


def rate(tok_s: float | None) -> str:
    return "-" if tok_s is None else f"{tok_s:,.1f}"


def span(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(rate, interval or ()))


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2g}" if value < 10 else f"{value:,.0f}"


def as_table(block: Bars | Levels) -> Table:
    """For a format that has no pictures."""
    if isinstance(block, Levels):
        levels = [[label, figure(level), mark or ""] for label, level, mark in block.levels]
        levels.append([block.band, figure(block.limit), ""])
        return Table(["", block.unit.capitalize(), ""], [*map(TableRow, levels)])
    rows = [
        [b.label, b.badge or "", rate(b.effective), span(b.interval), rate(b.raw)]
        for b in block.bars
    ]
    head = [block.of, "Verdict", "Effective tok/s", "Interval", "Raw tok/s"]
    filled = [n for n in range(len(head)) if any(row[n] not in ("", "-") for row in rows)]
    return Table([head[n] for n in filled], [TableRow([row[n] for n in filled]) for row in rows])
