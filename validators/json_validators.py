"""Validators of JSON."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

from pydantic import AfterValidator, Field, JsonValue

from laneproof import Failure, Output, validator
from laneproof.checks.json_text import JsonPath, position_of, shown_path
from laneproof.definitions.grammar_problems import schema_problem
from laneproof.errors import CheckError
from laneproof.grammar.match import FORMATS, schema_errors, subschemas

_MOST_FAILURES = 5
_STEP = re.compile(r'(?:^|\.)([^.\[\]]+)|\[([0-9]+|"(?:[^"\\]|\\.)*")\]')


def _usable_schema(schema: Any) -> Any:
    if problem := schema_problem(schema):
        raise ValueError(problem)
    for part in subschemas(schema):
        if "format" in part and part["format"] not in FORMATS.checkers:
            known = ", ".join(sorted(FORMATS.checkers))
            raise ValueError(f'the format "{part["format"]}" cannot be checked (known: {known})')
    try:
        _ = [*schema_errors(schema, None)]  # shows a $ref that comes back to itself through allOf
    except CheckError as error:
        raise ValueError(str(error)) from None
    return schema


def _steps(path: str) -> JsonPath:
    path = path.removeprefix("$")
    if _STEP.sub("", path):
        raise ValueError('a path is written like items[0].name or ["a key"]')
    return tuple(name or json.loads(index) for name, index in _STEP.findall(path))


def _usable_path(path: str) -> str:
    _steps(path)
    return path


Schema = Annotated[Any, AfterValidator(_usable_schema)]
Path = Annotated[str, Field(max_length=1000), AfterValidator(_usable_path)]


@validator
def json_strict(output: Output) -> Iterator[Failure]:
    """One JSON value and nothing else: no fence, duplicate key, NaN or trailing text."""
    _ = output.json
    yield from ()


@validator
def json_schema(output: Output, *, schema: Schema) -> Iterator[Failure]:
    """Valid under a JSON Schema, formats included."""
    for error in islice(schema_errors(schema, output.json, formats=True), _MOST_FAILURES):
        yield _failure(output, "schema_violation", tuple(error.absolute_path), error.message)


@validator
def json_equals(output: Output, *, value: JsonValue, path: Path = "$") -> Iterator[Failure]:
    """Exactly this value, as a whole or at a path."""
    found, steps = output.json, _steps(path)
    for step in steps:
        if step not in _members(found):
            yield _failure(output, "missing_value", steps, f"missing, expected {_shown(value)}")
            return
        found = found[step]
    for code, where, message in islice(_differences(value, found, steps), _MOST_FAILURES):
        yield _failure(output, code, where, message)


def _differences(wanted: Any, found: Any, path: JsonPath) -> Iterator[tuple[str, JsonPath, str]]:
    if isinstance(wanted, dict | list) and type(found) is type(wanted):
        wanted, found = _members(wanted), _members(found)
        for key, item in wanted.items():
            if key in found:
                yield from _differences(item, found[key], (*path, key))
            else:
                yield "missing_value", (*path, key), f"missing, expected {_shown(item)}"
        for key, item in found.items():
            if key not in wanted:
                yield "unexpected_value", (*path, key), f"expected nothing, found {_shown(item)}"
    elif wanted != found or isinstance(wanted, bool) != isinstance(found, bool):
        yield "wrong_value", path, f"expected {_shown(wanted)}, found {_shown(found)}"


def _members(value: object) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:80]}..."


def _failure(output: Output, code: str, path: JsonPath, message: str) -> Failure:
    return Failure(code, f"{shown_path(path)}: {message}", position_of(output.text, path))
