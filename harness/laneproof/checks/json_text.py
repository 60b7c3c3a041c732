"""Strict JSON, where Python's own parser is lenient."""

import json
from typing import Any

from laneproof.printable import quote
from laneproof.records.validation import Failure, Rejection


def parse_strict(text: str) -> Any:
    def no_constant(name: str) -> None:
        raise Rejection(Failure("invalid_json", f"{name} is not JSON", max(text.find(name), 0)))

    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            if key in table:
                raise Rejection(Failure("duplicate_key", f"the key {quote(key)} is given twice"))
            table[key] = value
        return table

    try:
        return json.loads(text, parse_constant=no_constant, object_pairs_hook=unique_keys)
    except json.JSONDecodeError as error:
        raise Rejection(Failure("invalid_json", error.msg, error.pos)) from None
