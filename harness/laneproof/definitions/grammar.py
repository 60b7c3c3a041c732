"""A grammar: a regular expression or a JSON Schema."""

from pathlib import Path

import regex

from laneproof.definitions.base import Source
from laneproof.definitions.files import parse_json, read_line, shown
from laneproof.definitions.schemas import schema_problem
from laneproof.errors import DefinitionError
from laneproof.worker.wire import GrammarKind

MAX_PATTERN_CHARS = 100_000


class Grammar(Source):
    kind: GrammarKind


def load_grammar(path: Path) -> Grammar:
    text, place = read_line(path), shown(path)
    if path.suffix == ".json":
        if problem := schema_problem(parse_json(text, place)):
            raise DefinitionError(f"{place}: {problem}")
        return Grammar(name=path.stem, text=text, kind="json_schema")
    if path.suffix != ".regex":
        raise DefinitionError(f"{place}: a grammar file ends in .regex or .json")
    if not text.strip():
        raise DefinitionError(f"{place}: the pattern is empty")
    if "\n" in text:
        raise DefinitionError(
            f"{place}: a pattern is one line, and this file has {text.count(chr(10)) + 1} "
            r"(remove blank lines; write \n for a line end)"
        )
    if problem := pattern_problem(text):
        raise DefinitionError(f"{place}: {problem}")
    return Grammar(name=path.stem, text=text, kind="regex")


def pattern_problem(pattern: str) -> str | None:
    if len(pattern) > MAX_PATTERN_CHARS:
        return f"the pattern is longer than the limit of {MAX_PATTERN_CHARS} characters"
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        return f"not a valid regular expression: {error}"
    return None
