"""Parsing a regular expression into a tree of the strings that `regex.fullmatch` accepts.

The parser in `re` reads another dialect (POSIX and Unicode classes, flags midway) and that in
`regex` is private. So this one finds only the structure, of a pattern already known to be valid,
leaves the meaning of each atom to `regex`, and refuses whatever it does not know.
"""

import re
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import takewhile

import regex

from laneproof.definitions.grammar_problems import pattern_problem
from laneproof.errors import DefinitionError
from laneproof.printable import quote

Ranges = tuple[tuple[int, int], ...]
"""First and last code points: in order, apart from each other, and never a surrogate."""

MAX_GROUP_DEPTH = 50

_COUNTS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_SPELL_OUT_CASES = "drop the i flag and spell out both cases, as in [Aa]"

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

_SURROGATES = range(0xD800, 0xE000)
_LITERAL = regex.compile(r"[^.]|\\[^0-9A-Za-z]")
_CASED = regex.compile(r"[\p{Cased}\p{Changes_When_Casemapped}]")
_PLAIN_ASCII_CLASS = regex.compile(r"\[(?!\^)(?:(?!\\\w|\[:)[ -~])+")


@dataclass(frozen=True, eq=False)
class Chars:
    ranges: Ranges
    written: str = ""
    nullable = False


@dataclass(frozen=True, eq=False)
class Concat:
    parts: tuple["Node", ...]

    @cached_property
    def nullable(self) -> bool:
        return all(part.nullable for part in self.parts)


@dataclass(frozen=True, eq=False)
class Choice:
    options: tuple["Node", ...]

    @cached_property
    def nullable(self) -> bool:
        return any(option.nullable for option in self.options)


@dataclass(frozen=True, eq=False)
class Repeat:
    body: "Node"
    least: int
    most: int | None

    @cached_property
    def nullable(self) -> bool:
        return self.least == 0 or self.body.nullable


Node = Chars | Concat | Choice | Repeat
"""Nodes compare by identity, so that work on a shared subtree can be cached at no cost."""

EMPTY = Concat(())
"""The only node that matches just the empty string, in a tree made by the functions below."""

START, END = Chars((), "^"), Chars((), "$")
"""Anchors, which only the tree of a search holds."""


def concat(parts: Iterable[Node]) -> Node:
    flat = [item for part in parts for item in (part.parts if isinstance(part, Concat) else [part])]
    return Concat(tuple(flat)) if len(flat) > 1 else flat[0] if flat else EMPTY


def choice(options: Iterable[Node]) -> Node:
    distinct = tuple(dict.fromkeys(options))
    return Choice(distinct) if len(distinct) > 1 else distinct[0]


def repeat(body: Node, least: int, most: int | None) -> Node:
    if body is EMPTY or most == 0:
        return EMPTY
    return body if least == most == 1 else Repeat(body, least, most)


@dataclass(frozen=True)
class RegexToken:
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


def parse(pattern: str, *, keep_anchors: bool = False) -> Node:
    """Raises DefinitionError for a pattern that is invalid, or that no tree matches exactly."""
    if problem := pattern_problem(pattern):
        raise DefinitionError(problem)
    whole = _Parser(pattern, keep_anchors).alternatives(depth=0)
    # `regex` folds the case of all possible first atoms or none: (?i:x)|[^ab] misses "A".
    if any(atom.ignores_case for atom in whole.first):
        for atom in whole.first:
            if not atom.ignores_case and (atom.text.startswith("[^") or atom.is_named_class):
                raise atom.refusal("a class that may come first beside (?i)", _SPELL_OUT_CASES)
    return whole.node


@dataclass(frozen=True)
class _Part:
    """A node, and the anchors left out of it, which hold as long as it stays at that end."""

    node: Node
    first: tuple[RegexToken, ...] = ()
    start: RegexToken | None = None
    end: RegexToken | None = None


class _Parser:
    def __init__(self, pattern: str, keep_anchors: bool) -> None:
        self._keep_anchors = keep_anchors
        self._flags: frozenset[str] = frozenset()
        self._tokens = scan(pattern, lambda: self._flags)

    def alternatives(self, depth: int) -> _Part:
        """Read to the end of the current group."""
        options: list[list[_Part]] = [[]]
        previous = None
        for token in self._tokens:
            parts = options[-1]
            match token.kind:
                case "close":
                    break
                case "bar":
                    options.append([])
                case "atom" | "brace":
                    parts.append(_Part(self._chars(token), first=(token,)))
                case "start" | "end" if self._keep_anchors:
                    if "m" in self._flags:
                        raise token.refusal("an anchor under the m flag")
                    parts.append(_Part(START if token.kind == "start" else END))
                case "start":
                    parts.append(_Part(EMPTY, start=token))
                case "end":
                    parts.append(_Part(EMPTY, end=token))
                case "flags" if token.text.endswith(")"):
                    self._set_flags(token)
                case "flags" | "group":
                    parts.append(self._group(token, depth + 1))
                case "quantifier" if previous != "quantifier":
                    parts.append(_repeated(parts.pop(), token.text))
                case "quantifier" if token.text == "+":
                    raise token.refusal("a possessive quantifier")
                case "quantifier" | "comment":
                    pass  # laziness changes which match is found, never whether there is one
                case construct:
                    raise token.refusal(construct)
            previous = token.kind
        branches = [_joined(parts) for parts in options]
        return _merged(choice(branch.node for branch in branches), branches, leading=branches)

    def _group(self, opening: RegexToken, depth: int) -> _Part:
        if depth > MAX_GROUP_DEPTH:
            raise DefinitionError(f"the pattern's groups are nested over {MAX_GROUP_DEPTH} deep")
        outer = self._flags
        if opening.kind == "flags":
            self._set_flags(opening)
        part = self.alternatives(depth)
        self._flags = outer
        return part

    def _set_flags(self, token: RegexToken) -> None:
        on, _, off = token.text[2:-1].partition("-")
        # Elsewhere `regex` applies these to what came before, and drops them in inner groups.
        if {"a", "u"} & {*on} and (token.position or token.text.endswith(":")):
            raise token.refusal("a local a or u flag", "put it first, as in (?a)...")
        self._flags = self._flags.union(on).difference(off)

    def _chars(self, token: RegexToken) -> Chars:
        if token.kind == "brace" and "x" in self._flags:
            raise token.refusal("a bare brace under the x flag", r"write \{")
        # What `regex` makes of (?i)\p{Lu} changes with the atoms around it.
        if token.ignores_case and token.is_named_class:
            raise token.refusal("a named class under the i flag", _SPELL_OUT_CASES)
        if ranges := matched_by(token.text, "".join(sorted(self._flags))):
            return Chars(ranges, token.text)
        raise token.refusal("a set of no characters")


def _repeated(part: _Part, quantifier: str) -> _Part:
    least, most = _COUNTS.get(quantifier) or _counts_in_braces(quantifier)
    if (anchor := part.start or part.end) and most not in (0, 1):
        raise anchor.refusal("a repeated anchor")
    return replace(part, node=repeat(part.node, least, most))


def _counts_in_braces(quantifier: str) -> tuple[int, int | None]:
    counts = quantifier[1:-1].replace(" ", "").split(",")
    return int(counts[0] or 0), int(counts[-1]) if counts[-1] else None


def _joined(parts: list[_Part]) -> _Part:
    filled = [index for index, part in enumerate(parts) if part.node is not EMPTY]
    if filled:
        late_starts = [part.start for part in parts[filled[0] + 1 :]]
        early_ends = [part.end for part in parts[: filled[-1]]]
        for anchor in filter(None, late_starts + early_ends):
            raise anchor.refusal("an anchor inside the pattern")
    optional = len([*takewhile(lambda part: part.node.nullable, parts)])
    return _merged(concat(part.node for part in parts), parts, leading=parts[: optional + 1])


def _merged(node: Node, parts: list[_Part], leading: list[_Part]) -> _Part:
    return _Part(
        node,
        first=tuple(atom for part in leading for atom in part.first),
        start=next((part.start for part in parts if part.start), None),
        end=next((part.end for part in parts if part.end), None),
    )


def scan(pattern: str, flags: Callable[[], frozenset[str]]) -> Iterator[RegexToken]:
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
            yield RegexToken(kind, found[0], at, ignores_case="i" in flags())
        at = found.end()


@lru_cache(maxsize=4096)
def matched_by(atom: str, flags: str) -> Ranges:
    """`atom` is a literal, an escape, a class or a dot; `flags` are letters, as in (?is).

    The `regex` module is asked, since it checks the outputs: its classes, case folding and Unicode
    version all differ from those of `re` and `unicodedata`.
    """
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
        for run in runs.finditer(_text_of(block))
    )


@cache
def _text_of(block: range) -> str:
    return array("I", block).tobytes().decode(f"utf-32-{sys.byteorder[0]}e")
