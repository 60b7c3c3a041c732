"""Strict JSON, where Python's own parser is lenient, and where in the text a value stands."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from laneproof.grammar.match import MAX_DEPTH
from laneproof.printable import quote
from laneproof.records.validation import Failure, Rejection

MAX_NUMBER_CHARS = 1000

JsonPath = tuple[str | int, ...]

_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{},]|[^\s"\[\]{}:,]+')
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_strict(text: str) -> Any:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise Rejection(_syntax_failure(text, error)) from None
    except (RecursionError, ValueError):  # Python's limits, which lie beyond ours
        _refuse_lenience(text)
        raise
    _refuse_lenience(text)
    return value


def position_of(text: str, path: Sequence[str | int]) -> int:
    """Where the value at `path` begins in valid JSON, or else its nearest ancestor."""
    wanted, position = [*path], 0
    for here, token, is_key in _walk(text):
        if not is_key and here == wanted[: len(here)]:
            position = token.start()
            if here == wanted:
                break
    return position


def strings_in(text: str) -> Iterator[tuple[str, str]]:
    """Each key and string with its path, or else the whole of a text that is not JSON."""
    try:
        parse_strict(text)
    except Rejection:
        yield "$", text
        return
    for path, token, _ in _walk(text):
        if token[0].startswith('"'):
            yield shown_path(path), _string(token[0])


def shown_path(path: Sequence[str | int]) -> str:
    return "$" + "".join(
        f".{step}" if str(step).isidentifier() else f"[{json.dumps(step, ensure_ascii=False)}]"
        for step in path
    )


def _syntax_failure(text: str, error: json.JSONDecodeError) -> Failure:
    rest = text[error.pos :]
    if rest.startswith("```"):
        return Failure("code_fence", "a Markdown fence is not JSON", error.pos)
    if error.msg == "Extra data":
        return Failure("trailing_text", f"{quote(rest, 30)} follows the JSON value", error.pos)
    found = quote(rest, 20) if rest else "the end of the output"
    return Failure("invalid_json", f"{error.msg.removesuffix(' at')} at {found}", error.pos)


def _refuse_lenience(text: str) -> None:
    keys: list[set[str | int]] = []  # of each open container
    for path, token, is_key in _walk(text):
        word, problem = token[0], None
        if word in ("{", "["):
            keys[len(path) :] = [set()]
            if len(keys) > MAX_DEPTH:
                problem = "too_deep", f"nested deeper than the limit of {MAX_DEPTH} levels"
        elif is_key and path[-1] in keys[len(path) - 1]:
            problem = "duplicate_key", f"{shown_path(path)} is given twice"
        else:
            problem = _scalar_problem(word)
        if problem:
            raise Rejection(Failure(*problem, token.start()))
        if is_key:
            keys[len(path) - 1].add(path[-1])


def _scalar_problem(word: str) -> tuple[str, str] | None:
    if word[0] == '"':
        if _SURROGATE.search(_string(word)):
            return "invalid_json", "a string holds half of a surrogate pair"
    elif word in ("NaN", "Infinity", "-Infinity"):
        return "invalid_json", f"{word} is not JSON"
    elif word[-1].isdigit() and (
        len(word) > MAX_NUMBER_CHARS or (not word.lstrip("-").isdigit() and math.isinf(float(word)))
    ):
        return "number_too_large", f"the number {quote(word, 20)} is too large to read"
    return None


def _walk(text: str) -> Iterator[tuple[list[str | int], re.Match[str], bool]]:
    """The first token of each key and value, with its path (one list, changed as it goes)."""
    path: list[str | int] = []
    is_key = False
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word in ("}", "]"):
            path.pop()
        elif word != ",":
            if is_key:
                path[-1] = _string(word)
            yield path, token, is_key
            if word in ("{", "["):
                path.append("" if word == "{" else 0)
        elif isinstance(path[-1], int):
            path[-1] += 1
        is_key = word in ("{", ",") and isinstance(path[-1], str)


def _string(word: str) -> str:
    return str(json.loads(word)) if "\\" in word else word[1:-1]
