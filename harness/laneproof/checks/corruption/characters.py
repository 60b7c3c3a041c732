"""Checks for characters that have no place in text."""

import re
import unicodedata
from collections.abc import Iterator

import regex

from laneproof.checks.corruption.scan import Hit, Scan

_NUL = re.compile("\0\0*")  # with a literal first, the search is many times faster than with "+"
_CONTROL = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_REPLACEMENT = re.compile("\ufffd\ufffd*")
_INVALID = regex.compile(
    r"[\p{Surrogate}\p{Unassigned}\p{Private_Use}\u202d\u202e]"
    r"|(?<=.)\ufeff"
    # Emoji and many scripts need one of these at a time.
    r"|[\u00ad\u200b-\u200f\u2060-\u2064]{3,}",
    regex.DOTALL,
)
_EMOJI_TO_COME = range(0x1F000, 0x1FB00)


def name_of(char: str) -> str:
    return f"U+{ord(char):04X} {unicodedata.name(char, '')}".rstrip()


def nul_character(scan: Scan) -> Iterator[Hit]:
    """The text holds a NUL."""
    for found in _NUL.finditer(scan.text):
        yield Hit(*found.span(), "the output holds NUL")


def control_character(scan: Scan) -> Iterator[Hit]:
    """The text holds a control character other than NUL, a tab or a line end."""
    for found in _CONTROL.finditer(scan.text):
        is_page_break = scan.text.startswith(("\n\f\n", "\n\f\r\n"), found.start() - 1)
        if not is_page_break:
            yield Hit(*found.span(), f"the control character {name_of(found[0])}")


def replacement_character(scan: Scan) -> Iterator[Hit]:
    """The text holds U+FFFD."""
    for found in _REPLACEMENT.finditer(scan.text):
        yield Hit(*found.span(), "U+FFFD stands for bytes that were not UTF-8")


def invalid_character(scan: Scan) -> Iterator[Hit]:
    """A lone surrogate, unassigned character, direction override or the like appears."""
    if scan.text.isascii():
        return
    for found in _INVALID.finditer(scan.text):
        char = found[0][0]
        is_icon = (  # of an icon font, and spelled out as a reference
            unicodedata.category(char) == "Co"
            and scan.output.text.startswith("&#", scan.position(found.start()))
        )
        if not is_icon and ord(char) not in _EMOJI_TO_COME:
            yield Hit(*found.span(), f"{name_of(char)} is invisible or has no meaning")
