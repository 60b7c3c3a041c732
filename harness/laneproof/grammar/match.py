"""Matching an output against its grammar, since an engine may have ignored it.

Schema validation fetches nothing, and no pattern or reference can hang it.
"""

import bisect
import copy
import json
import math
import re
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import jsonschema
from jsonschema import ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from laneproof.definitions.grammar import Grammar
from laneproof.errors import CheckError
from laneproof.grammar import patterns
from laneproof.grammar.limits import OutOfTime, time_limit
from laneproof.grammar.notations import rules_of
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

MAX_DEPTH = 100
"""Of a value. jsonschema recurses, several frames a level."""
MAX_REFERENCE_DEPTH = MAX_DEPTH + 10

# jsonschema skips a format in silence when its package is missing: ask here what is checked.
FORMATS = copy.deepcopy(jsonschema.Draft202012Validator.FORMAT_CHECKER)

_Errors = Iterator[ValidationError]
_Keyword = Callable[[Any, Any, Any, Any], _Errors]

_EMAIL = re.compile(r'(?:[^\s@".]+(?:\.[^\s@".]+)*|"[^"]+")@(?:[\w-]+(?:\.[\w-]+)*|\[[\w.:]+\])')
_END_ANCHOR = re.compile(r"(\\.|\[(?:\\.|[^\]\\])*\])|\$")


@dataclass(frozen=True)
class Mismatch:
    message: str
    position: int
    unfinished: bool = False
    """Nothing is wrong with the text but that it stops too soon."""


def mismatch(grammar: Grammar, text: str) -> Mismatch | None:
    if grammar.kind == "regex":
        return _regex_mismatch(grammar.text, text)
    if grammar.kind == "json_schema":
        return _schema_mismatch(json.loads(grammar.text), text)
    try:
        with time_limit(patterns.TIME_LIMIT_S):
            read, is_match = rules_of(grammar).read(text)
    except OutOfTime:
        message = f"the grammar {grammar.name} took over {patterns.TIME_LIMIT_S:g} s on one output"
        raise CheckError(
            f"{message}; make its rules less ambiguous", code="check_timeout"
        ) from None
    return None if is_match else _left_at(read, text)


def matches(grammar: Grammar, text: str) -> bool | None:
    """What a run's own check says of `text`; None if it times out."""
    try:
        return mismatch(grammar, text) is None
    except CheckError:
        return None


def _left_at(at: int, text: str) -> Mismatch:
    if at == len(text):
        return Mismatch("the output ends before the grammar does", at, unfinished=True)
    return Mismatch(f"the grammar does not allow {quote(text[at:], 20)} here", at)


def _regex_mismatch(pattern: str, text: str) -> Mismatch | None:
    if patterns.find(pattern, text, whole=True):
        return None

    def is_dead_end(length: int) -> bool:
        return not patterns.find(pattern, text[:length], whole=True, partial=True)

    if not is_dead_end(len(text)):
        return _left_at(len(text), text)
    return _left_at(max(bisect.bisect_left(range(len(text)), True, key=is_dead_end) - 1, 0), text)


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


def schema_errors(schema: Any, value: object, *, formats: bool = False) -> _Errors:
    for error in SchemaValidator(schema, formats=formats).errors(value):
        yield jsonschema.exceptions.best_match([error]) or error


class SchemaValidator:
    """One schema, made ready once for many values."""

    def __init__(self, schema: Any, *, formats: bool = False) -> None:
        self.draft: Any = jsonschema.validators.validator_for(schema)
        stock = self.draft.VALIDATORS
        self._references = references = _References()
        keywords = {
            "additionalProperties": _additional_properties(stock["additionalProperties"]),
            "multipleOf": _multiple_of,
            "pattern": _pattern,
            "patternProperties": _pattern_properties,
            "uniqueItems": _unique_items,
            **{key: references.bound(stock[key]) for key in stock if key.lower().endswith("ref")},
        }
        keywords = {name: keyword for name, keyword in keywords.items() if name in stock}
        bounded = jsonschema.validators.extend(self.draft, keywords)  # type: ignore[no-untyped-call]
        self.schema = copy.deepcopy(schema)
        for part in [*subschemas(self.schema)]:
            part.pop("$schema", None)  # a part that names its draft gets the stock validator back
        checker = FORMATS if formats else None
        self._validator = bounded(self.schema, registry=Registry(), format_checker=checker)

    def errors(self, value: object, part: Any = None, resolver: Any = None) -> _Errors:
        """Against the whole, or against a `part` of `self.schema` with its `resolver`."""
        self._references.restart()
        try:
            if part is None:
                yield from self._validator.iter_errors(value)
            else:
                yield from self._validator.descend(value, part, resolver=resolver)
        except jsonschema.exceptions.UnknownType as error:  # draft 3 allows any name
            raise CheckError(f'the type "{error.type}" is unknown') from None


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema and all those within it, but for `true` and `false`."""
    if isinstance(schema, dict):
        dialect = specification_with(schema.get("$schema", ""), default=DRAFT202012)
        pending = [dialect.create_resource(schema)]
        while pending:
            resource = pending.pop()
            if isinstance(resource.contents, dict):
                pending += resource.subresources()
                yield resource.contents


class _References:
    """Through `$ref` a schema can recurse for ever, or branch at every level of a value."""

    def restart(self) -> None:
        self._depth = 0
        self._deadline = time.monotonic() + patterns.TIME_LIMIT_S

    def bound(self, follow: _Keyword) -> _Keyword:
        def keyword(validator: Any, reference: str, value: object, schema: object) -> _Errors:
            if self._depth >= MAX_REFERENCE_DEPTH:
                raise CheckError(
                    f'$ref "{reference}" leads more than {MAX_REFERENCE_DEPTH} references deep'
                )
            if time.monotonic() > self._deadline:
                raise CheckError(
                    f"the schema's references took over {patterns.TIME_LIMIT_S:g} s on one output",
                    code="check_timeout",
                )
            self._depth += 1
            try:
                errors = [*follow(validator, reference, value, schema)]
            except Unresolvable:
                message = f'"{reference}" is not in this schema, and nothing is ever fetched'
                raise CheckError(message) from None
            self._depth -= 1
            return iter(errors)

        return keyword


def _is_email(value: object) -> bool:
    """The stock check asks only for an @."""
    return not isinstance(value, str) or bool(_EMAIL.fullmatch(value))


FORMATS.checks("email")(_is_email)
FORMATS.checks("idn-email")(_is_email)


def pattern_matches(pattern: str, text: str) -> bool:
    # Python's $ also matches before a final line end; JSON Schema's does not.
    return bool(patterns.find(_END_ANCHOR.sub(lambda found: found[1] or r"\Z", pattern), text))


def _pattern(_validator: object, pattern: str, value: object, _schema: object) -> _Errors:
    if isinstance(value, str) and not pattern_matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, parts: Any, value: object, _schema: object) -> _Errors:
    for key, item in value.items() if isinstance(value, dict) else ():
        for pattern, part in parts.items():
            if pattern_matches(pattern, key):
                yield from validator.descend(item, part, path=key, schema_path=pattern)


def _additional_properties(stock: _Keyword) -> _Keyword:
    def keyword(validator: Any, allowed: object, value: object, schema: Any) -> _Errors:
        keys = value if isinstance(value, dict) else ()
        expressions = schema.get("patternProperties", ())
        matched = {
            key for key in keys if any(pattern_matches(pattern, key) for pattern in expressions)
        }
        named = {"properties": {*matched, *schema.get("properties", ())}}
        return stock(validator, allowed, value, named)

    return keyword


def _multiple_of(validator: Any, step: float, value: Any, _schema: object) -> _Errors:
    """In decimal: in floating point 19.99 is no multiple of 0.01, and a huge integer overflows."""
    if validator.is_type(value, "number") and (
        abs(value) == math.inf or Fraction(str(value)) % Fraction(str(step))
    ):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _unique_items(_validator: object, unique: bool, value: object, _schema: object) -> _Errors:
    """The stock keyword compares every pair of objects."""
    if unique and isinstance(value, list) and len({*map(_identity, value)}) < len(value):
        yield ValidationError("the items are not unique")


def _identity(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return list, *map(_identity, value)
    return isinstance(value, bool), value
