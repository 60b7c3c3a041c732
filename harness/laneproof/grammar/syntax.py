r"""Reading a pattern into a tree of the strings that `regex.fullmatch` accepts.

The parser in `re` reads another dialect ([[:alpha:]], \p{L}, flags midway) and that in `regex` is
private. So this one finds only the structure, of a pattern already known to be valid, leaves the
meaning of each atom to `regex`, and refuses whatever it does not know.
"""

from dataclasses import dataclass, replace
from itertools import takewhile

from laneproof.definitions.grammar import pattern_problem
from laneproof.errors import DefinitionError
from laneproof.grammar.charsets import matched_by
from laneproof.grammar.lexer import Token, scan
from laneproof.grammar.tree import EMPTY, END, START, Chars, Node, choice, concat, repeat

MAX_GROUP_DEPTH = 50

_COUNTS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_SPELL_OUT_CASES = "drop the i flag and spell out both cases, as in [Aa]"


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
    first: tuple[Token, ...] = ()
    start: Token | None = None
    end: Token | None = None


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

    def _group(self, opening: Token, depth: int) -> _Part:
        if depth > MAX_GROUP_DEPTH:
            raise DefinitionError(f"the pattern's groups are nested over {MAX_GROUP_DEPTH} deep")
        outer = self._flags
        if opening.kind == "flags":
            self._set_flags(opening)
        part = self.alternatives(depth)
        self._flags = outer
        return part

    def _set_flags(self, token: Token) -> None:
        on, _, off = token.text[2:-1].partition("-")
        # Elsewhere `regex` applies these to what came before, and drops them in inner groups.
        if {"a", "u"} & {*on} and (token.position or token.text.endswith(":")):
            raise token.refusal("a local a or u flag", "put it first, as in (?a)...")
        self._flags = self._flags.union(on).difference(off)

    def _chars(self, token: Token) -> Chars:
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
