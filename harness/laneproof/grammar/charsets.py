r"""The characters that one atom of a pattern matches.

The `regex` module is asked, since it judges the outputs: its \w, \s, case folding and Unicode
version all differ from those of `re` and `unicodedata`.
"""

import sys
from array import array
from functools import cache, lru_cache

import regex

from laneproof.grammar.tree import Ranges

_SURROGATES = range(0xD800, 0xE000)
_LITERAL = regex.compile(r"[^.]|\\[^0-9A-Za-z]")
_CASED = regex.compile(r"[\p{Cased}\p{Changes_When_Casemapped}]")
_PLAIN_ASCII_CLASS = regex.compile(r"\[(?!\^)(?:(?!\\\w|\[:)[ -~])+")


@lru_cache(maxsize=4096)
def matched_by(atom: str, flags: str) -> Ranges:
    """`atom` is a literal, an escape, a class or a dot; `flags` are letters, as in (?is)."""
    # A search through all of Unicode takes some milliseconds, and most atoms can be spared it.
    if _LITERAL.fullmatch(atom) and not ("i" in flags and _CASED.match(atom[-1])):
        code = ord(atom[-1])
        return () if code in _SURROGATES else ((code, code),)
    if "i" not in flags and _PLAIN_ASCII_CLASS.fullmatch(atom):
        blocks = [range(0x80)]
    else:
        blocks = [range(_SURROGATES.start), range(_SURROGATES.stop, sys.maxunicode + 1)]
    runs = regex.compile(f"(?{flags}){atom}+" if flags else f"{atom}+")
    return tuple(
        (block[run.start()], block[run.end() - 1])
        for block in blocks
        for run in runs.finditer(_spelled_out(block))
    )


@cache
def _spelled_out(block: range) -> str:
    return array("I", block).tobytes().decode(f"utf-32-{sys.byteorder[0]}e")
