"""Matching a CSS value against its property's grammar.

A set of positions in the value is an int with a bit for each, so nothing ever backtracks.
"""

from collections import defaultdict
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from laneproof.checks import web_words as known
from laneproof.checks.css_grammar import ANY, Call, Grammar, Group, Named, Repeat, grammar_of
from laneproof.checks.css_tokens import Token, significant

# Past these, a value is only checked word by word.
_DEEPEST_CALL = 4
_MOST_TOKENS = 1000


class _Shape(NamedTuple):
    """What a grammar can tell of a token: `8px` and `2rem` have one shape."""

    kind: str
    arguments: tuple["_Shape", ...] | None = None
    """None where they are not matched."""


def first_misfit(name: str, value: list[Token]) -> int | None:
    """The index of the token that the property cannot take; past the last if it needs more."""
    shapes = _shapes(value, 0)
    return None if shapes is None else _first_misfit(grammar_of(f"'{name}'"), shapes)


def _shape(token: Token, depth: int) -> _Shape:
    match token.type:
        case "ident":
            return _Shape(token.lower_value)
        case "dimension":
            return _Shape(f"<{known.UNITS[token.lower_unit]}>")
        case "number" if token.value == 0:
            return _Shape("<zero>")
        case "number":
            return _Shape("<integer>" if token.is_integer else "<number>")
        case "hash":
            return _Shape("<hex-color>")
        case "url":
            return _Shape("<url-token>")
        case "literal":
            return _Shape(token.value)
        case "function" if token.lower_name in known.MATH_FUNCTIONS:
            return _Shape("<math>")
        case "function":
            return _Shape(f"{token.lower_name}(", _shapes(token.arguments, depth + 1))
        case "[] block":
            return _Shape("[", _shapes(token.content, depth + 1))
    return _Shape(f"<{token.type}>")


def _shapes(tokens: list[Token], depth: int) -> tuple[_Shape, ...] | None:
    if depth > _DEEPEST_CALL or len(tokens) > _MOST_TOKENS:
        return None
    shapes = tuple(_shape(token, depth) for token in significant(tokens))
    # The channels of a relative colour, as in rgb(from red r g b), are in no grammar.
    return None if depth and shapes[:1] == (_Shape("from"),) else shapes


@lru_cache(maxsize=4096)
def _first_misfit(grammar: Grammar, shapes: tuple[_Shape, ...]) -> int | None:
    value = _Value(shapes)
    if value.stray_commas:
        return value.stray_commas.bit_length() - 1
    if value.after(grammar, 1) >> len(shapes):
        return None
    return value.reached.bit_length() - 1


class _Value:
    def __init__(self, shapes: tuple[_Shape, ...]) -> None:
        self._shapes = shapes
        self._where: dict[str, int] = defaultdict(int)
        for index, (kind, _) in enumerate(shapes):
            self._where[kind] |= 1 << index
        end = 1 << len(shapes)
        for kind, where in [*self._where.items()]:
            if kind.startswith("--"):
                self._where["<dashed-ident>"] |= where
            if kind[0] not in "<[,/" and kind[-1] != "(":
                self._where["<ident>"] |= where
        self._where[ANY] = end - 1
        self._commas = self._where[","]
        # A grammar's comma is left out where it would come first, last or after another.
        self._need_no_comma = 1 | end | self._commas << 1
        self.stray_commas = self._commas & (1 | end >> 1 | self._commas << 1)
        self.reached = 1

    def after(self, grammar: Grammar, starts: int) -> int:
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
            case Named(name):
                return self.after(grammar_of(name), starts)
            case Call():
                return self._step(self._calls(grammar, starts))
            case Repeat():
                return self._after_repeat(grammar, starts)
            case Group(" ", parts):
                for part in parts:
                    starts = self.after(part, starts)
                return starts
            case Group("|", parts):
                ends = 0
                for part in parts:
                    ends |= self.after(part, starts)
                return ends
        return self._after_any_order(grammar, starts)

    def _step(self, positions: int) -> int:
        self.reached |= positions << 1
        return positions << 1

    def _calls(self, call: Call, starts: int) -> int:
        fitting = left = starts & self._where.get(call.opening, 0)
        while left:
            index = left.bit_length() - 1
            left ^= 1 << index
            arguments = self._shapes[index].arguments
            if arguments is not None and _first_misfit(call.arguments, arguments) is not None:
                fitting ^= 1 << index
        return fitting

    def _after_repeat(self, repeat: Repeat, starts: int) -> int:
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

    def _after_any_order(self, group: Group, starts: int) -> int:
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
