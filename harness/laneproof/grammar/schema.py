"""JSON Schema validation that fetches nothing and that no pattern or reference can hang."""

import copy
import math
import re
import time
from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from typing import Any

import jsonschema
from jsonschema import ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from laneproof.errors import CheckError
from laneproof.grammar import patterns

MAX_DEPTH = 100
"""Of a value. jsonschema recurses, several frames a level."""
MAX_REFERENCE_DEPTH = MAX_DEPTH + 10

# jsonschema skips a format in silence when its package is missing: ask here what is checked.
FORMATS = copy.deepcopy(jsonschema.Draft202012Validator.FORMAT_CHECKER)

_Errors = Iterator[ValidationError]
_Keyword = Callable[[Any, Any, Any, Any], _Errors]

_EMAIL = re.compile(r'(?:[^\s@".]+(?:\.[^\s@".]+)*|"[^"]+")@(?:[\w-]+(?:\.[\w-]+)*|\[[\w.:]+\])')
_END_ANCHOR = re.compile(r"(\\.|\[(?:\\.|[^\]\\])*\])|\$")


def schema_errors(schema: Any, value: object, *, formats: bool = False) -> _Errors:
    for error in Checker(schema, formats=formats).errors(value):
        yield jsonschema.exceptions.best_match([error]) or error


class Checker:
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
