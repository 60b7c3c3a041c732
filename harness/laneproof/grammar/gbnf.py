"""Regular expressions and Lark as GBNF, the grammar format of llama.cpp.

llama-server may ignore a grammar that it cannot parse, so this keeps to the plainest forms.
"""

from functools import lru_cache
from itertools import groupby

from laneproof.definitions.grammar import Grammar
from laneproof.errors import DefinitionError
from laneproof.grammar.notations import rules_of
from laneproof.grammar.rules import Reference, Rules
from laneproof.grammar.syntax import (
    EMPTY,
    Chars,
    Choice,
    Concat,
    Node,
    Ranges,
    Repeat,
    choice,
    concat,
    parse,
    repeat,
)
from laneproof.printable import quote

MAX_COPIES = 250_000
"""llama.cpp unrolls every counted repeat, anew for each request."""

_MAX_INLINE_RANGES = 8
_QUANTIFIERS = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r", "\\": r"\\", '"': r"\""}

# At 2,000 llama.cpp refuses the grammar; some versions drop the upper bound instead.
MAX_COUNT = 1000


def as_gbnf(grammar: Grammar) -> str:
    """Of any grammar but a schema."""
    if grammar.kind == "regex":
        return regex_to_gbnf(grammar.text)
    return grammar.text if grammar.kind == "gbnf" else rules_to_gbnf(rules_of(grammar))


@lru_cache(maxsize=16)
def rules_to_gbnf(rules: Rules) -> str:
    """The same for two grammars that differ only in notation, layout and names."""
    return _Writer().of_rules(rules)


@lru_cache(maxsize=128)
def regex_to_gbnf(pattern: str) -> str:
    """A grammar of exactly the UTF-8 texts that `pattern` fully matches, or a DefinitionError."""
    try:
        return _Writer().grammar(_with_safe_repeats(parse(pattern)))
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
        self._rules: list[str] = []

    def grammar(self, node: Node) -> str:
        root = self._alternatives(node)
        rules = {root: "root", **self._names}
        return "".join(f"{name} ::= {body}\n" for body, name in rules.items())

    def of_rules(self, rules: Rules) -> str:
        lines = [f"root ::= {self._symbol(Reference((), rules.start))}\n"]
        for number, name in enumerate(self._rules):
            body = self._alternatives(_with_safe_repeats(rules.bodies[name]))
            lines.append(f"n{number} ::= {body}\n")
        return "".join([*lines, *(f"{name} ::= {body}\n" for body, name in self._names.items())])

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
        if isinstance(node, Reference):
            self._rules += [] if node.written in self._rules else [node.written]
            return f"n{self._rules.index(node.written)}"
        if isinstance(node, Chars) and len(node.ranges) <= _MAX_INLINE_RANGES:
            return _characters(node.ranges)
        if node not in self._symbols:
            body = _characters(node.ranges) if isinstance(node, Chars) else self._alternatives(node)
            self._symbols[node] = self._names.setdefault(body, f"r{len(self._names) + 1}")
        return self._symbols[node]


def _is_literal(node: Node) -> bool:
    return isinstance(node, Chars) and [a == b for a, b in node.ranges] == [True]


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


def _with_safe_repeats(node: Node, *, in_long_repeat: bool = False) -> Node:
    """Afterwards no count is over MAX_COUNT and no repeated body matches the empty string."""

    def safe(child: Node, long: bool = False) -> Node:
        return _with_safe_repeats(child, in_long_repeat=in_long_repeat or long)

    match node:
        case Chars():
            return node
        case Concat(parts):
            return concat(map(safe, parts))
        case Choice(options):
            return choice(map(safe, options))
        case Repeat(body, least, most):
            long = (most or least) > MAX_COUNT
            if long and in_long_repeat:  # each level multiplies the parses that llama.cpp follows
                raise DefinitionError(
                    f"a count over {MAX_COUNT:,} within another is too much for llama.cpp; "
                    "lower one of them"
                )
            # Under * an empty body is left recursion; under {n}, n parses to follow at once.
            least = 0 if body.nullable else least
            return _in_blocks(_not_empty(safe(body, long)), least, most)


def _not_empty(node: Node) -> Node:
    """All that `node` matches but the empty string. Its own repeats must be safe already."""
    match node:
        case Concat(parts) if node.nullable:
            # By halves: part by part, the result would grow with the square of their number.
            left, right = concat(parts[: len(parts) // 2]), concat(parts[len(parts) // 2 :])
            return choice([concat([_not_empty(left), right]), _not_empty(right)])
        case Choice(options) if node.nullable:
            return choice(_not_empty(option) for option in options if option is not EMPTY)
        case Repeat(body, 0, most):
            return repeat(body, 1, most)
        case _:
            return node


def _in_blocks(body: Node, least: int, most: int | None) -> Node:
    """Each length is spelled in one way only, which keeps llama.cpp's parses few."""
    if (most or least) <= MAX_COUNT:
        return repeat(body, least, most)
    block = repeat(body, MAX_COUNT, MAX_COUNT)
    blocks, rest = divmod(least or most or 0, MAX_COUNT)
    whole_blocks = _in_blocks(block, blocks, blocks)
    if least:
        optional = _in_blocks(body, 0, None if most is None else most - least)
        return concat([whole_blocks, repeat(body, rest, rest), optional])
    fewer_blocks = concat([_in_blocks(block, 0, blocks - 1), repeat(body, 0, MAX_COUNT - 1)])
    return choice([fewer_blocks, concat([whole_blocks, repeat(body, 0, rest)])])
