"""Matching an output against its grammar again, since an engine may have ignored it."""

import bisect
import json
from dataclasses import dataclass

from laneproof.definitions.grammar import Grammar
from laneproof.grammar import patterns
from laneproof.grammar.schema import schema_errors
from laneproof.printable import quote

# One of these completes any token that JSON can be cut off in.
_TOKEN_ENDINGS = [
    "",
    '"',
    'n"',
    '0000"',
    "0",
    "e",
    "ue",
    "rue",
    "se",
    "lse",
    "alse",
    "l",
    "ll",
    "ull",
]


@dataclass(frozen=True)
class Mismatch:
    message: str
    position: int
    unfinished: bool = False
    """Nothing is wrong with the text but that it stops too soon."""


def mismatch(grammar: Grammar, text: str) -> Mismatch | None:
    if grammar.kind == "regex":
        return _regex_mismatch(grammar.text, text)
    return _schema_mismatch(json.loads(grammar.text), text)


def _regex_mismatch(pattern: str, text: str) -> Mismatch | None:
    if patterns.find(pattern, text, whole=True):
        return None

    def is_dead_end(length: int) -> bool:
        return not patterns.find(pattern, text[:length], whole=True, partial=True)

    if not is_dead_end(len(text)):
        return Mismatch("the output ends before the grammar does", len(text), unfinished=True)
    at = max(bisect.bisect_left(range(len(text)), True, key=is_dead_end) - 1, 0)
    return Mismatch(f"the grammar does not allow {quote(text[at:], 20)} here", at)


def _schema_mismatch(schema: object, text: str) -> Mismatch | None:
    try:
        value = json.loads(text, parse_constant=_no_constant)
    except json.JSONDecodeError as error:
        if any(_parses_to_its_end(text + ending) for ending in _TOKEN_ENDINGS):
            return Mismatch("the output ends before its JSON does", len(text), unfinished=True)
        return Mismatch(f"the output is not JSON: {error.msg}", error.pos)
    except _NotJson as error:
        return Mismatch(f"the output is not JSON: it holds {error}", max(text.find(str(error)), 0))
    for problem in schema_errors(schema, value):
        return Mismatch(f"the schema is broken at {problem.json_path}: {problem.message}", 0)
    return None


def _parses_to_its_end(text: str) -> bool:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return error.pos >= len(text)
    return True


class _NotJson(Exception):
    pass


def _no_constant(name: str) -> None:
    raise _NotJson(name)
