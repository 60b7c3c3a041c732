"""Matching a CSS value against its property's syntax, as in `<length>{1,4} | auto`.

A set of positions in the value is an int with a bit for each, so nothing ever backtracks.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count
from typing import Any, Literal, NamedTuple, TypeAlias

from laneproof.checks.web import words as known

# Past these, a value is only checked word by word.
_DEEPEST_CALL = 4
_MOST_TOKENS = 1000

_ANY = "<any>"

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
_SYNTAX_WORD = re.compile(r"<[^<>]*>|'.'|[\w-]+\(?|\|\||&&|#?\{[\d,]+\}|\S")
_COMBINATORS: tuple["Combinator", ...] = ("|", "||", "&&", " ")
_COUNTS = {"?": (0, 1), "*": (0, None), "+": (1, None), "#": (1, None), "!": (1, 1)}

Combinator = Literal["|", "||", "&&", " "]

Token: TypeAlias = Any  # tinycss2 has no types
ValueSyntax: TypeAlias = "frozenset[str] | NamedSyntax | FunctionSyntax | Combined | Multiplied"
"""A set stands for one token, of any of its kinds."""


@dataclass(frozen=True, eq=False)
class NamedSyntax:
    name: str


@dataclass(frozen=True, eq=False)
class FunctionSyntax:
    """A function, or a pair of square brackets."""

    opening: str
    arguments: ValueSyntax


@dataclass(frozen=True, eq=False)
class Combined:
    combinator: Combinator
    parts: list[ValueSyntax]


@dataclass(frozen=True, eq=False)
class Multiplied:
    part: ValueSyntax
    least: int
    most: int | None
    commas: bool


class _TokenKind(NamedTuple):
    """What a grammar can tell of a token: `8px` and `2rem` are of one kind."""

    kind: str
    arguments: tuple["_TokenKind", ...] | None = None
    """None where they are not matched."""


def first_mismatch(name: str, value: list[Token]) -> int | None:
    """The index of the token that the property cannot take; past the last if it needs more."""
    kinds = _kinds(value, 0)
    return None if kinds is None else _first_mismatch(_syntax_of(f"'{name}'"), kinds)


def _kind_of(token: Token, depth: int) -> _TokenKind:
    match token.type:
        case "ident":
            return _TokenKind(token.lower_value)
        case "dimension":
            return _TokenKind(f"<{known.UNITS[token.lower_unit]}>")
        case "number" if token.value == 0:
            return _TokenKind("<zero>")
        case "number":
            return _TokenKind("<integer>" if token.is_integer else "<number>")
        case "hash":
            return _TokenKind("<hex-color>")
        case "url":
            return _TokenKind("<url-token>")
        case "literal":
            return _TokenKind(token.value)
        case "function" if token.lower_name in known.MATH_FUNCTIONS:
            return _TokenKind("<math>")
        case "function":
            return _TokenKind(f"{token.lower_name}(", _kinds(token.arguments, depth + 1))
        case "[] block":
            return _TokenKind("[", _kinds(token.content, depth + 1))
    return _TokenKind(f"<{token.type}>")


def _kinds(tokens: list[Token], depth: int) -> tuple[_TokenKind, ...] | None:
    if depth > _DEEPEST_CALL or len(tokens) > _MOST_TOKENS:
        return None
    kinds = tuple(_kind_of(token, depth) for token in significant(tokens))
    # The channels of a relative colour, as in rgb(from red r g b), are in no grammar.
    return None if depth and kinds[:1] == (_TokenKind("from"),) else kinds


@lru_cache(maxsize=4096)
def _first_mismatch(grammar: ValueSyntax, kinds: tuple[_TokenKind, ...]) -> int | None:
    value = _Matcher(kinds)
    if value.stray_commas:
        return value.stray_commas.bit_length() - 1
    if value.after(grammar, 1) >> len(kinds):
        return None
    return value.reached.bit_length() - 1


class _Matcher:
    def __init__(self, kinds: tuple[_TokenKind, ...]) -> None:
        self._kinds = kinds
        self._where: dict[str, int] = defaultdict(int)
        for index, (kind, _) in enumerate(kinds):
            self._where[kind] |= 1 << index
        end = 1 << len(kinds)
        for kind, where in [*self._where.items()]:
            if kind.startswith("--"):
                self._where["<dashed-ident>"] |= where
            if kind[0] not in "<[,/" and kind[-1] != "(":
                self._where["<ident>"] |= where
        self._where[_ANY] = end - 1
        self._commas = self._where[","]
        # A grammar's comma is left out where it would come first, last or after another.
        self._need_no_comma = 1 | end | self._commas << 1
        self.stray_commas = self._commas & (1 | end >> 1 | self._commas << 1)
        self.reached = 1

    def after(self, grammar: ValueSyntax, starts: int) -> int:
        """Where a match can end that begins at one of `starts`."""
        if not starts:
            return 0
        match grammar:
            case frozenset():
                fitting = 0
                for kind in grammar.intersection(self._where):
                    fitting |= self._where[kind]
                elided = starts & self._need_no_comma if "," in grammar else 0
                return self._step(starts & fitting) | elided
            case NamedSyntax(name):
                return self.after(_syntax_of(name), starts)
            case FunctionSyntax():
                return self._step(self._calls(grammar, starts))
            case Multiplied():
                return self._after_repeat(grammar, starts)
            case Combined(" ", parts):
                for part in parts:
                    starts = self.after(part, starts)
                return starts
            case Combined("|", parts):
                ends = 0
                for part in parts:
                    ends |= self.after(part, starts)
                return ends
        return self._after_any_order(grammar, starts)

    def _step(self, positions: int) -> int:
        self.reached |= positions << 1
        return positions << 1

    def _calls(self, call: FunctionSyntax, starts: int) -> int:
        fitting = left = starts & self._where.get(call.opening, 0)
        while left:
            index = left.bit_length() - 1
            left ^= 1 << index
            arguments = self._kinds[index].arguments
            if arguments is not None and _first_mismatch(call.arguments, arguments) is not None:
                fitting ^= 1 << index
        return fitting

    def _after_repeat(self, repeat: Multiplied, starts: int) -> int:
        ends = 0
        for done in count():
            if done >= repeat.least:
                starts &= ~ends
                ends |= starts
            if not starts or done == repeat.most:
                break
            if repeat.commas and done:
                starts = self._step(starts & self._commas)
            starts = self.after(repeat.part, starts)
        return ends

    def _after_any_order(self, group: Combined, starts: int) -> int:
        """With `||` some of the parts, with `&&` all."""
        ends, by_used = 0, {0: starts}
        for _ in group.parts:
            longer: dict[int, int] = defaultdict(int)
            for used, positions in by_used.items():
                for index, part in enumerate(group.parts):
                    if not used >> index & 1 and (after := self.after(part, positions)):
                        longer[used | 1 << index] |= after
                        ends |= after
            by_used = longer
        return ends if group.combinator == "||" else sum(by_used.values())


@cache
def _syntax_of(name: str) -> ValueSyntax:
    """Of a `type`, a `function()` or a `'property'`. One that is not known takes any token."""
    if name in _PRIMITIVES:
        return frozenset(_PRIMITIVES[name])
    if name not in known.SYNTAX:
        return frozenset({_ANY})
    return _group(_SYNTAX_WORD.findall(known.SYNTAX[name])[::-1])


def _group(words: list[str], level: int = 0) -> ValueSyntax:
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
    return parts[0] if len(parts) == 1 else Combined(combinator if parts else " ", parts)


def _repeated(words: list[str]) -> ValueSyntax:
    part = _single(words)
    while words and (words[-1] in _COUNTS or words[-1].endswith("}")):
        mark = words.pop()
        bounds = mark.strip("#{}").split(",")
        least, most = _COUNTS.get(mark) or (int(bounds[0]), int(bounds[-1] or 0) or None)
        part = Multiplied(part, least, most, commas=mark[0] == "#")
    return part


def _single(words: list[str]) -> ValueSyntax:
    word = words.pop()
    if word in ("[", "'['") or word.endswith("("):
        inner = _group(words)
        words.pop()
        return inner if word == "[" else FunctionSyntax(word.strip("'").lower(), inner)
    if word.startswith("<"):
        return NamedSyntax(word[1:-1])
    return frozenset({word.strip("'").lower()})


def significant(tokens: list[Token]) -> list[Token]:
    return [token for token in tokens if token.type != "whitespace"]
