"""Matching an output against its grammar again, since an engine may have ignored it."""

import bisect
import json
from dataclasses import dataclass

from laneproof.definitions.grammar import Grammar
from laneproof.grammar import patterns
from laneproof.grammar.schema import MAX_DEPTH, schema_errors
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
        value = json.loads(text, parse_constant=_no_constant, parse_int=_integer)
    except RecursionError:
        # A model that loops on "[" within its grammar is cut off, and is no fault of the engine.
        is_open = text.count("[") + text.count("{") > text.count("]") + text.count("}")
        return Mismatch("the output is nested too deeply to check", 0, unfinished=is_open)
    except json.JSONDecodeError as error:
        if any(_parses_to_its_end(text + ending) for ending in _TOKEN_ENDINGS):
            return Mismatch("the output ends before its JSON does", len(text), unfinished=True)
        return Mismatch(f"the output is not JSON: {error.msg}", error.pos)
    except _NotJson as error:
        return Mismatch(f"the output is not JSON: it holds {error}", max(text.find(str(error)), 0))
    if _is_too_deep(value):
        return Mismatch("the output is nested too deeply to check", 0)
    for problem in schema_errors(schema, value):
        return Mismatch(f"the schema is broken at {problem.json_path}: {problem.message}", 0)
    return None


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        containers = (item for item in level if isinstance(item, dict | list))
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    return any(isinstance(item, dict | list) for item in level)


def _parses_to_its_end(text: str) -> bool:
    try:
        json.loads(text, parse_int=_integer)
    except json.JSONDecodeError as error:
        return error.pos >= len(text)
    except RecursionError:
        return False
    return True


def _integer(digits: str) -> int:
    """Python refuses longer ones, and what is left is still beyond any bound of a schema."""
    return int(digits[:4000])


class _NotJson(Exception):
    pass


def _no_constant(name: str) -> None:
    raise _NotJson(name)
