"""The notation in which CSS specifications give a value's grammar, as in `<length>{1,4} | auto`."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

from laneproof.checks.web_words import SYNTAX

ANY = "<any>"

# The kinds of token that stand for each type which the specifications define in prose.
_PRIMITIVES = {
    **{name: {f"<{name}>"} for name in ("string", "hex-color", "url-token", "zero")},
    **{name: {"<ident>"} for name in ("ident", "custom-ident")},
    **{
        name: {f"<{name}>", "<math>"}
        for name in ("angle", "flex", "frequency", "percentage", "resolution", "time")
    },
    "dashed-ident": {"<dashed-ident>"},
    "length": {"<length>", "<zero>", "<math>"},
    "integer": {"<integer>", "<zero>", "<math>"},
    "number": {"<number>", "<integer>", "<zero>", "<math>"},
}
_WORD = re.compile(r"<[^<>]*>|'.'|[\w-]+\(?|\|\||&&|#?\{[\d,]+\}|\S")
_COMBINATORS: tuple["Combinator", ...] = ("|", "||", "&&", " ")
_COUNTS = {"?": (0, 1), "*": (0, None), "+": (1, None), "#": (1, None), "!": (1, 1)}

Combinator = Literal["|", "||", "&&", " "]
Grammar: TypeAlias = "frozenset[str] | Named | Call | Group | Repeat"
"""A set stands for one token, of any of its kinds."""


@dataclass(frozen=True, eq=False)
class Named:
    name: str


@dataclass(frozen=True, eq=False)
class Call:
    """A function, or a pair of square brackets."""

    opening: str
    arguments: Grammar


@dataclass(frozen=True, eq=False)
class Group:
    combinator: Combinator
    parts: list[Grammar]


@dataclass(frozen=True, eq=False)
class Repeat:
    part: Grammar
    least: int
    most: int | None
    commas: bool


@cache
def grammar_of(name: str) -> Grammar:
    """Of a `type`, a `function()` or a `'property'`. One that is not known takes any token."""
    if name in _PRIMITIVES:
        return frozenset(_PRIMITIVES[name])
    if name not in SYNTAX:
        return frozenset({ANY})
    return _group(_WORD.findall(SYNTAX[name])[::-1])


def _group(words: list[str], level: int = 0) -> Grammar:
    """Takes words from the end of the list, up to a closing bracket."""
    if level == len(_COMBINATORS):
        return _repeated(words)
    combinator, parts = _COMBINATORS[level], []
    while words and words[-1] not in ("]", "']'", ")", *_COMBINATORS[:level]):
        if words[-1] == combinator:
            words.pop()
        parts.append(_group(words, level + 1))
    if combinator == "|" and (tokens := [part for part in parts if isinstance(part, frozenset)]):
        parts = [frozenset().union(*tokens), *(part for part in parts if part not in tokens)]
    return parts[0] if len(parts) == 1 else Group(combinator if parts else " ", parts)


def _repeated(words: list[str]) -> Grammar:
    part = _single(words)
    while words and (words[-1] in _COUNTS or words[-1].endswith("}")):
        mark = words.pop()
        bounds = mark.strip("#{}").split(",")
        least, most = _COUNTS.get(mark) or (int(bounds[0]), int(bounds[-1] or 0) or None)
        part = Repeat(part, least, most, commas=mark[0] == "#")
    return part


def _single(words: list[str]) -> Grammar:
    word = words.pop()
    if word in ("[", "'['") or word.endswith("("):
        inner = _group(words)
        words.pop()
        return inner if word == "[" else Call(word.strip("'").lower(), inner)
    if word.startswith("<"):
        return Named(word[1:-1])
    return frozenset({word.strip("'").lower()})
