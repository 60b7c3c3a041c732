"""JSON Schema validation that fetches nothing and that no pattern can hang."""

from collections.abc import Iterator
from typing import Any

import jsonschema
from referencing import Registry

from laneproof.grammar import patterns


def schema_errors(
    schema: Any, value: object, *, formats: bool = False
) -> Iterator[jsonschema.ValidationError]:
    draft = jsonschema.validators.validator_for(schema)
    bounded = jsonschema.validators.extend(draft, {"pattern": _pattern})  # type: ignore[no-untyped-call]
    if isinstance(schema, dict):
        # A `$ref` back to a root that names its draft would bring back the stock validator.
        schema = {key: part for key, part in schema.items() if key != "$schema"}
    checker = draft.FORMAT_CHECKER if formats else None
    for error in bounded(schema, registry=Registry(), format_checker=checker).iter_errors(value):
        yield jsonschema.exceptions.best_match([error]) or error


def _pattern(
    _validator: object, pattern: str, value: object, _schema: object
) -> Iterator[jsonschema.ValidationError]:
    if isinstance(value, str) and not patterns.find(pattern, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")
