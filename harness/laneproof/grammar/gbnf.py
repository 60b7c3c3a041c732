"""Regular expressions as GBNF, the grammar format of llama.cpp.

llama-server may ignore a grammar that it cannot parse, so this keeps to the plainest forms.
"""

from functools import lru_cache
from itertools import groupby

from laneproof.errors import DefinitionError
from laneproof.grammar.gbnf_repeats import with_safe_repeats
from laneproof.grammar.syntax import parse
from laneproof.grammar.tree import Chars, Choice, Concat, Node, Ranges, Repeat
from laneproof.printable import quote

MAX_COPIES = 250_000
"""llama.cpp unrolls every counted repeat, anew for each request."""

_MAX_INLINE_RANGES = 8
_QUANTIFIERS = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r", "\\": r"\\", '"': r"\""}


@lru_cache(maxsize=128)
def regex_to_gbnf(pattern: str) -> str:
    """A grammar of exactly the UTF-8 texts that `pattern` fully matches, or a DefinitionError."""
    try:
        return _Writer().grammar(with_safe_repeats(parse(pattern)))
    except DefinitionError as error:
        problem = str(error)
    except RecursionError:
        problem = "its groups are nested too deeply"
    raise DefinitionError(f"the pattern {quote(pattern)} cannot be used with llama.cpp: {problem}")


class _Writer:
    """Groups become rules: llama.cpp multiplies the counts within parentheses against its limit."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._symbols: dict[Node, str] = {}
        self._copies = 0

    def grammar(self, node: Node) -> str:
        root = self._alternatives(node)
        rules = {root: "root", **self._names}
        return "".join(f"{name} ::= {body}\n" for body, name in rules.items())

    def _alternatives(self, node: Node) -> str:
        options = node.options if isinstance(node, Choice) else [node]
        return " | ".join(dict.fromkeys(map(self._sequence, options)))

    def _sequence(self, node: Node) -> str:
        items: list[str] = []
        for literal, run in groupby(
            node.parts if isinstance(node, Concat) else [node], _is_literal
        ):
            written = [self._item(part) for part in run]
            items += ['"' + "".join(text[1:-1] for text in written) + '"'] if literal else written
        # Left blank at the end of a line, an alternative would swallow the next rule.
        return " ".join(items) or '""'

    def _item(self, node: Node) -> str:
        if not isinstance(node, Repeat):
            return self._symbol(node)
        self._copies += node.most or node.least
        if self._copies > MAX_COPIES:
            raise DefinitionError(f"its counts add up to over {MAX_COPIES:,}; lower them")
        return self._symbol(node.body) + _quantifier(node.least, node.most)

    def _symbol(self, node: Node) -> str:
        if isinstance(node, Chars) and len(node.ranges) <= _MAX_INLINE_RANGES:
            return _characters(node.ranges)
        if node not in self._symbols:
            body = _characters(node.ranges) if isinstance(node, Chars) else self._alternatives(node)
            self._symbols[node] = self._names.setdefault(body, f"r{len(self._names) + 1}")
        return self._symbols[node]


def _is_literal(node: Node) -> bool:
    return isinstance(node, Chars) and node.ranges[0][0] == node.ranges[-1][1]


def _quantifier(least: int, most: int | None) -> str:
    counts = least if least == most else f"{least},{most or ''}"
    return _QUANTIFIERS.get((least, most), f"{{{counts}}}")


@lru_cache(maxsize=256)
def _characters(ranges: Ranges) -> str:
    """Never [^...] or a dot: in llama.cpp those admit bytes that are not UTF-8."""
    lowest, highest = ranges[0][0], ranges[-1][1]
    if highest == 0:
        raise DefinitionError("it asks for NUL, which llama.cpp never writes under a grammar")
    if lowest == highest:
        return f'"{_escaped(lowest)}"'
    spans = ("-".join(_escaped(code, "[]^-") for code in sorted({*span})) for span in ranges)
    return f"[{''.join(spans)}]"


def _escaped(code: int, special: str = "") -> str:
    char = chr(code)
    if char in _ESCAPES:
        return _ESCAPES[char]
    if " " <= char <= "~" and char not in special:
        return char
    if code <= 0xFF:
        return rf"\x{code:02X}"
    return rf"\u{code:04X}" if code <= 0xFFFF else rf"\U{code:08X}"
