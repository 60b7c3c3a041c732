"""Reading GBNF and Lark into rules.

llguidance converts GBNF too, but to a lexer and a parser that refuse some of its matches, and an
output outside its grammar is blamed on the engine. Whatever is not known here is refused.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.grammar_problems import pattern_problem
from laneproof.errors import DefinitionError, suggestion
from laneproof.grammar.automaton import EVERYTHING
from laneproof.grammar.rules import Reference, Rules
from laneproof.grammar.syntax import EMPTY, Chars, Node, choice, concat, matched_by, parse, repeat
from laneproof.printable import quote

_STRING = r'"(?:\\.|[^"\\\n])*+"'
_COUNTS = r"[?*+]|\{ *\d{1,9} *(?:, *\d{0,9} *)?\}|\{ *, *\d{1,9} *\}"
_TOKENS = {
    "gbnf": {
        "blank": r"\s+|#.*",
        "rule": r"[\w-]+(?=\s*::=)\s*::=",
        "name": r"[\w-]+",
        "string": _STRING,
        "set": r"\[(?:\\.|[^\]\\])*+\]|\.",
        "counts": _COUNTS,
        "mark": r"[()|]",
    },
    "lark": {
        "blank": r"\s+|(?:#|//).*|-> *\w+|%llguidance *\{\s*\}",
        "rule": r"[?!]?[\w-]+(?:\.-?\d+)?(?:\[capture[^\],]*\])? *:|%ignore\b",
        "import": r"%import +common(?:\.\w+(?: *-> *\w+)?| *\([\w, ]+\))",
        "name": r"\w[\w-]*+(?!\[(?:lazy|stop|suffix|max_tokens|temperature|capture))",
        "span": rf"{_STRING} *\.\. *{_STRING}",
        "string": rf"{_STRING}i?",
        "regex": r"/(?:\\.|[^/\\\n])++/[imsux]*",
        "counts": rf"{_COUNTS}|~ *\d{{1,9}}(?: *\.\. *\d{{1,9}})?",
        "mark": r"[()\[\]|]",
    },
}
_STARTS = {"gbnf": "root", "lark": "start"}
_CLOSERS = {"(": ")", "[": "]"}
_CHAR = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U000[0-9a-fA-F]{5}|\\U0010[0-9a-fA-F]{4}|\\?[\s\S]"
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "b": "\b"}
_IGNORED = "%ignore"

_DECIMAL = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_FLOAT = rf"(?:[0-9]+[eE][+-]?[0-9]+|{_DECIMAL}(?:[eE][+-]?[0-9]+)?)"
_COMMON = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": "[0-9]+",
    "SIGNED_INT": "[+-]?[0-9]+",
    "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": f"{_FLOAT}|[0-9]+",
    "SIGNED_NUMBER": f"[+-]?(?:{_FLOAT}|[0-9]+)",
    "ESCAPED_STRING": r'"(?:[^"\\]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[A-Za-z]",
    "WORD": "[A-Za-z]+",
    "CNAME": "[_A-Za-z][_A-Za-z0-9]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
}
"""The terminals of Lark's `common` library."""


class _Token(NamedTuple):
    kind: str
    text: str
    line: int

    def problem(self, message: str) -> DefinitionError:
        return DefinitionError(f"line {self.line}: {message}")


@lru_cache(maxsize=16)
def rules_of(grammar: Grammar) -> Rules:
    """Raises DefinitionError, with the grammar's name and the line at fault."""
    try:
        return _Reader(grammar.kind, grammar.text).rules()
    except DefinitionError as error:
        problem = str(error)
    except RecursionError:
        problem = "its groups are nested too deeply"
    raise DefinitionError(f"{grammar.name}.{grammar.kind}: {problem}")


def _tokens(notation: str, text: str) -> Iterator[_Token]:
    forms = _TOKENS[notation] | {"unknown": r"\S+"}
    line = 1
    for found in re.finditer("|".join(f"(?P<{k}>{form})" for k, form in forms.items()), text):
        token = _Token(found.lastgroup or "", found[0], line)
        if token.kind == "unknown":
            raise token.problem(f"{quote(token.text, 30)} is not part of plain {notation}")
        if token.kind != "blank":
            yield token
        line += token.text.count("\n")
    yield _Token("end", "", line)


class _Reader:
    def __init__(self, notation: str, text: str) -> None:
        self._start = _STARTS[notation]
        self._pending = [*_tokens(notation, text)][::-1]
        self._ignores = any(token.text == _IGNORED for token in self._pending)
        self._bodies: dict[str, Node] = {}
        self._used: dict[str, _Token] = {}
        self._gap: Node = EMPTY
        """What may stand before each terminal of the rule being read."""

    def rules(self) -> Rules:
        ignored, gap = [], repeat(Reference((), _IGNORED), 0, None) if self._ignores else EMPTY
        while (token := self._pending.pop()).kind != "end":
            if token.kind == "import":
                self._import(token)
            elif token.kind != "rule":
                raise token.problem(f"a rule should begin here, not {quote(token.text, 30)}")
            elif token.text == _IGNORED:
                self._gap = EMPTY
                ignored.append(self._alternatives())
            else:
                name = re.findall(r"[\w-]+", token.text)[0]
                self._gap = EMPTY if name.isupper() else gap
                self._define(name, self._alternatives(), token)
        if self._start not in self._bodies:
            raise DefinitionError(f'there is no rule "{self._start}", where an output begins')
        for name, token in self._used.items():
            if name not in self._bodies:
                raise token.problem(f'there is no rule "{name}"{suggestion(name, self._bodies)}')
        if ignored:
            self._bodies[_IGNORED] = choice(ignored)
            self._bodies[self._start] = concat([self._bodies[self._start], gap])
        rules = Rules(self._start, self._bodies)
        for name in (name for name in reversed(self._bodies) if name not in rules.shortest):
            raise DefinitionError(f'the rule "{name}" can never end; give it a way out')
        return rules

    def _define(self, name: str, body: Node, token: _Token) -> None:
        if name in self._bodies:
            raise token.problem(f'"{name}" is defined twice; join the two with |')
        self._bodies[name] = body

    def _import(self, token: _Token) -> None:
        _, _, *names = re.findall(r"\w+", token.text)
        pairs = [names] if "->" in token.text else [[name, name] for name in names]
        for name, alias in pairs:
            if name not in _COMMON:
                raise token.problem(f"common.{name} is not known{suggestion(name, _COMMON)}")
            self._define(alias, parse(_COMMON[name]), token)

    def _alternatives(self) -> Node:
        options: list[list[Node]] = [[]]
        while (token := self._pending[-1]).kind not in ("rule", "import", "end"):
            if token.text in _CLOSERS.values():
                break
            self._pending.pop()
            if token.text == "|":
                options.append([])
            elif token.kind != "counts":
                options[-1].append(self._item(token))
            elif options[-1]:
                options[-1].append(repeat(options[-1].pop(), *_counts(token)))
            else:
                raise token.problem(f"{quote(token.text)} has nothing to repeat")
        return choice(map(concat, options))

    def _item(self, token: _Token) -> Node:
        if token.kind == "mark":
            inner = self._alternatives()
            if self._pending.pop().text != _CLOSERS[token.text]:
                raise token.problem(f"{quote(token.text)} is never closed")
            return inner if token.text == "(" else repeat(inner, 0, 1)
        if token.kind == "name":
            self._used.setdefault(token.text, token)
            return concat([self._gap if token.text.isupper() else EMPTY, Reference((), token.text)])
        try:
            return concat([self._gap, _terminal(token)])
        except DefinitionError as error:
            raise token.problem(str(error)) from None


def _counts(token: _Token) -> tuple[int, int | None]:
    if token.text in "?*+":
        return int(token.text == "+"), 1 if token.text == "?" else None
    counts = re.split(r",|\.\.", token.text.strip("{}~").replace(" ", ""))
    least, most = int(counts[0] or 0), int(counts[-1]) if counts[-1] else None
    if most is not None and most < least:
        raise token.problem(f"the counts of {token.text} are the wrong way round")
    return least, most


def _terminal(token: _Token) -> Node:
    text = token.text
    if token.kind == "regex":
        pattern, _, flags = text[1:].rpartition("/")
        return parse(f"(?{flags}){pattern}" if flags else pattern)
    if token.kind == "string":
        chars = "".join(map(_spelled, re.findall(_CHAR, text.removesuffix("i")[1:-1])))
        return parse(f"(?i){chars}" if text.endswith("i") else chars)
    if text == ".":
        return Chars(EVERYTHING, text)
    if token.kind == "span":
        inside = "-".join(_spelled(end[1:-1]) for end in re.findall(_STRING, text))
    else:
        spans = re.findall(f"({_CHAR})(?:-({_CHAR}))?", text[1:-1].removeprefix("^"))
        inside = "".join("-".join(map(_spelled, filter(None, span))) for span in spans)
    atom = f"[^{inside}]" if text.startswith("[^") else f"[{inside}]"
    if not inside or pattern_problem(atom) or not (ranges := matched_by(atom, "")):
        raise DefinitionError(f"{quote(text, 30)} is no set of characters")
    return Chars(ranges, text)


def _spelled(char: str) -> str:
    """One character of a string or a set, as a regular expression has it."""
    if re.fullmatch(r"\\[xuU][0-9a-fA-F]+", char):
        char = chr(int(char[2:], 16))
    elif re.fullmatch(r"\\[^A-Za-z0-9]|\\[nrtfb]", char):
        char = _CONTROLS.get(char[1], char[1])
    if len(char) != 1:
        raise DefinitionError(f"{quote(char)} is not one character; list those meant, as in [0-9]")
    return char if char.isalnum() else f"\\{char}"
