"""What versions of each back end are known to trip on, for when it cannot be tried."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from laneproof.definitions.grammar import Grammar
from laneproof.grammar.lexer import scan
from laneproof.grammar.lint.findings import Finding
from laneproof.grammar.schema import subschemas

_NOWHERE = {
    *("uniqueItems", "contains", "not", "if", "dependentRequired", "dependentSchemas"),
    *("dependencies", "propertyNames", "unevaluatedProperties", "unevaluatedItems"),
}
_RANGE = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_COUNTS = {"minProperties", "maxProperties"}
_UNENFORCED = {
    "llguidance": _NOWHERE,
    "xgrammar": _NOWHERE | {"multipleOf"},
    "outlines-core": _NOWHERE | _RANGE | _COUNTS | {"multipleOf", "patternProperties"},
    "llama.cpp": _NOWHERE | _COUNTS | {"multipleOf", "patternProperties"},
}
_LLAMA_MAX_COUNT = 2000

_Hazard = tuple[str, str]
"""What is at risk, and what to write instead."""


def hazards(backend: str, grammar: Grammar) -> Iterator[Finding]:
    if grammar.kind == "regex":
        found = [*_in_regex(backend, grammar.text)]
    else:
        found = [
            h for part in subschemas(json.loads(grammar.text)) for h in _in_part(backend, part)
        ]
    return _findings(backend, found)


def untried_hazards(backend: str, grammar: Grammar, tried: Collection[object]) -> Iterator[Finding]:
    """Agreement on the samples says nothing of a keyword that none of them broke."""
    # llguidance refuses what it does not enforce.
    is_silent = grammar.kind != "regex" and backend != "llguidance"
    parts = subschemas(json.loads(grammar.text)) if is_silent else ()
    untried = _NOWHERE.difference(tried)
    return _findings(backend, [hazard for part in parts for hazard in _keywords(part, untried)])


def _findings(backend: str, found: list[_Hazard]) -> Iterator[Finding]:
    for what, advice in dict.fromkeys(found):
        message = f"versions of {backend} are known to refuse or ignore {what}"
        yield Finding(code="backend_hazard", message=message, advice=advice)


def _keywords(part: dict[str, Any], risky: set[str]) -> Iterator[_Hazard]:
    for keyword in sorted(risky & part.keys()):
        if part[keyword] is not False or keyword != "uniqueItems":
            yield keyword, "list the allowed values in an enum, or leave the rule to a validator"


def _in_regex(backend: str, pattern: str) -> Iterator[_Hazard]:
    for token in scan(pattern, frozenset):
        if backend == "outlines-core" and token.kind in ("start", "end"):
            yield "anchors", "drop them, since the whole output is matched anyway"
        elif backend == "xgrammar" and token.kind == "flags":
            yield "inline flags", "spell out what the flag means, as in [Aa]"
        elif backend == "xgrammar" and token.is_named_class:
            yield "named classes", "list the characters, as in [A-Z]"
        elif backend == "xgrammar" and token.text.startswith("[^") and not token.text.isascii():
            yield "a negated class beyond ASCII", "list the characters that are allowed"


def _in_part(backend: str, part: dict[str, Any]) -> Iterator[_Hazard]:
    yield from _keywords(part, _UNENFORCED[backend])
    if backend == "llguidance":
        return
    if {"pattern", "format"} & part.keys() and {"minLength", "maxLength"} & part.keys():
        yield "a length beside a pattern or format", "put the bound in a pattern, as {1,8}"
    required = part.get("required")
    if isinstance(required, list) and {*required} - {*part.get("properties", ())}:
        yield "a required key that properties leaves out", "list it under properties"
    if backend == "llama.cpp":
        yield from _for_llama(part)
    elif backend == "xgrammar":
        yield from _in_regex(backend, part.get("pattern", ""))


def _for_llama(part: dict[str, Any]) -> Iterator[_Hazard]:
    if (pattern := part.get("pattern")) is not None:
        if not (pattern.startswith("^") and pattern.endswith("$")):
            yield "a pattern without ^ and $", "anchor it, and spell out what may stand around it"
        escapes = set(re.findall(r"\\(.)", pattern))
        if escapes & {*"dDwWsS"}:
            yield r"\d, \w and \s in a pattern", "list the characters, as in [0-9]"
        if escapes & {*"/-"}:
            yield r"\/ and \- in a pattern", "drop the backslash"
    if part.get("type") == "number" and _RANGE & part.keys():
        yield "the range of a number that is no integer", "use an integer"
    for keyword in ("minLength", "maxLength", "minItems", "maxItems"):
        if part.get(keyword, 0) >= _LLAMA_MAX_COUNT:
            yield f"a {keyword} of {_LLAMA_MAX_COUNT:,} or more", "lower it"
