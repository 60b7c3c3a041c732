"""A grammar: a regular expression or a JSON Schema."""

from pathlib import Path

from laneproof.definitions.base import Source
from laneproof.definitions.files import parse_json, read_line, shown
from laneproof.definitions.schemas import pattern_problem, schema_problem
from laneproof.errors import DefinitionError
from laneproof.worker.wire import GrammarKind

__all__ = ["Grammar", "load_grammar", "pattern_problem"]


class Grammar(Source):
    kind: GrammarKind


def load_grammar(path: Path) -> Grammar:
    text, place, suffix = read_line(path), shown(path), path.suffix.lower()
    if suffix == ".json":
        if problem := schema_problem(parse_json(text, place)):
            raise DefinitionError(f"{place}: {problem}")
        return Grammar(name=path.stem, text=text.strip(), kind="json_schema")
    if suffix != ".regex":
        raise DefinitionError(f"{place}: a grammar file ends in .regex or .json")
    if not text.strip():
        raise DefinitionError(f"{place}: the pattern is empty")
    if "\n" in text:
        raise DefinitionError(
            f"{place}: a pattern is one line, and this file has {text.count(chr(10)) + 1} "
            r"(remove blank lines; write \n for a line end)"
        )
    if text[-1].isspace() and text[-2] != "\\":
        raise DefinitionError(
            f"{place}: the pattern ends in white space; remove it or, if it is meant, write [ ]"
        )
    if problem := pattern_problem(text):
        raise DefinitionError(f"{place}: {problem}")
    return Grammar(name=path.stem, text=text, kind="regex")
