"""Validators of JSON."""

from collections.abc import Iterator
from typing import Any

from laneproof import Failure, Output, validator


@validator
def json_strict(output: Output) -> Iterator[Failure]:
    """One JSON value and nothing else: no fence, duplicate key, NaN or trailing text."""
    _ = output.json
    yield from ()


@validator
def json_equals(output: Output, *, value: Any) -> Iterator[Failure]:
    """Exactly this value."""
    if output.json != value:
        yield Failure("wrong_value", f"expected {value}, found {output.json}")
