"""Cutting a valid pattern into tokens. One that has no translation gets its name as its kind."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import regex

from laneproof.errors import DefinitionError
from laneproof.printable import quote

_POSIX_CLASS = r"\[:\^?[\w &.-]*(?:[:=] *[\w&./-][\w &./-]*)?:\]"
_ATOMS = [
    rf"\[\^?+\]?+(?:{_POSIX_CLASS}|\\.|[^\]\\])*+\]",
    r"\\(?:x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|[0-7]{3}|0[0-7]?(?![\s#]))",
    r"\\(?:[pPN]\{[\w ^&.:=/-]+\}|[pP][CLMNPSZ]|[afnrtvdDhsSwW]|[^0-9A-Za-z])",
    r"[^\\()\[|?*+{^$]",
]
_SUPPORTED = {
    "atom": "|".join(_ATOMS),
    "quantifier": r"[?*+]|\{(?:\d+|\d*,\d*)\}",
    "comment": r"\(\?#(?:\\.|[^\\)])*\)",
    "group": r"\((?![?*])|\(\?:|\(\?P?<(?![\s#=!])[^>]+>",
    "flags": r"\(\?[aimsux]*(?:-[imsx]+)?[:)]",
    "bar": r"\|",
    "close": r"\)",
    "start": r"\^|\\A",
    "end": r"\$|\\[Zz]",
    "brace": r"\{(?![\d<=+,]*[deis])",
}
_UNSUPPORTED = {
    "a look-ahead": r"\(\?[=!]",
    "a look-behind": r"\(\?<[=!]",
    "a back-reference": r"\\[1-9]\d?|\\g<\w+>|\(\?P=\w+\)",
    "a word boundary": r"\\[bBmM]",
    "an atomic group": r"\(\?>",
    "a conditional": r"\(\?\(",
    "recursion": r"\(\?(?:R|[+-]?\d+|(?:&|P[>&])\w+)\)",
    "a backtracking verb": r"\(\*\w*\)?",
    "fuzzy matching": r"\{[^}]*\}?",
    "an inline flag other than a, i, m, s, u and x": r"\(\?[\w-]+[:)]",
    "a special group or escape": r"\(\?.|.{1,2}",
}
_KINDS = [*_SUPPORTED, *_UNSUPPORTED]
_TOKEN = re.compile(
    "|".join(f"({form})" for form in (_SUPPORTED | _UNSUPPORTED).values()), re.ASCII | re.DOTALL
)
_NAMED_CLASS = re.compile(rf"(?:\\.|[^\\])*?(?:\\[pP]|{_POSIX_CLASS})", re.DOTALL)
_VERBOSE_COMMENT = re.compile(r"#.*")
_VERBOSE_COUNTS = re.compile(r"\{ *(?:\d+|\d* *, *\d*) *\}", re.ASCII)


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    position: int
    ignores_case: bool

    @property
    def is_named_class(self) -> bool:
        return bool(_NAMED_CLASS.match(self.text))

    def refusal(self, construct: str, advice: str = "") -> DefinitionError:
        return DefinitionError(
            f"{construct} ({quote(self.text, 30)} at position {self.position}) "
            f"has no exact translation; {advice or 'write the pattern without it'}"
        )


def scan(pattern: str, flags: Callable[[], frozenset[str]]) -> Iterator[Token]:
    """`flags` is asked anew for each token, since those before it may have changed them."""
    at = 0
    while found := _TOKEN.match(pattern, at):
        kind = _KINDS[(found.lastindex or 0) - 1]
        if "x" in flags():
            if counts := _VERBOSE_COUNTS.match(pattern, at):
                kind, found = "quantifier", counts
            elif comment := _VERBOSE_COMMENT.match(pattern, at):
                kind, found = "blank", comment
            elif found[0].isspace() and regex.fullmatch(f"(?x){found[0]}", ""):
                kind = "blank"  # whether wider spaces are blanks depends on the version of `regex`
        if kind != "blank":
            yield Token(kind, found[0], at, ignores_case="i" in flags())
        at = found.end()
