"""Why a regular expression or a JSON Schema cannot be used, if it cannot."""

import re
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import regex

from laneproof.printable import quote

MAX_PATTERN_CHARS = 100_000
MAX_UNROLLED_CHARS = 250_000

_PATTERN_PART = re.compile(
    r"(?P<open>\()|(?P<close>\))|(?P<plus>\+)|\{ *(?P<least>[0-9]{1,18}) *(?:,[0-9 ]*)?\}"
    r"|[?*]|(?P<atom>\\[xuNpP]\{\w*\}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]?|.)",
    re.DOTALL,
)


def pattern_problem(pattern: str) -> str | None:
    """Why `pattern` cannot be used, or None."""
    if len(pattern) > MAX_PATTERN_CHARS:
        return f"the pattern is longer than the limit of {MAX_PATTERN_CHARS:,} characters"
    if _unrolls_too_far(pattern):
        return (
            f"the pattern's repeats multiply to over the limit of {MAX_UNROLLED_CHARS:,} "
            "characters; lower their least counts"
        )
    try:
        regex.compile(pattern)
    except RecursionError:
        return "the pattern's groups are nested too deeply"
    except (regex.error, OverflowError, ValueError, KeyError) as error:  # the last two for flags
        return f"not a valid regular expression: {error}"
    return None


def _unrolls_too_far(pattern: str) -> bool:
    """Compiling copies what a repeat requires, so ((a{999}){999}){999} would take all memory."""
    verbose = re.search(r"\(\?\w*x", pattern)
    starts: list[int] = []
    size = last = 0
    for part in _PATTERN_PART.finditer(pattern):
        if part["open"]:
            starts.append(size)
        elif part["close"]:
            last = size - (starts.pop() if starts else 0)
        elif part["plus"] or part["least"]:
            size += last * int(part["least"] or 1)
        elif part["atom"] and not (verbose and part["atom"].isspace()):
            size, last = size + 1, 1
        if size > MAX_UNROLLED_CHARS:
            return True
    return False


_IN_SOME_DRAFT = {"$defs", "dependencies", "minContains", "maxContains", "minProperties"}
_IN_SOME_DRAFT |= {"maxProperties", "prefixItems", "additionalItems", "propertyNames"}
_ABOUT = {
    ("string",): re.compile("Length|pattern$|format"),
    ("integer", "number"): re.compile("imum|multipleOf"),
    ("array",): re.compile("[iI]tems|contains"),
    ("object",): re.compile("[pP]ropert|required|depend"),
}
"""The types that a keyword says something about."""


def schema_problem(schema: Any) -> str | None:
    """Why `schema` cannot be used, or None."""
    try:
        return _schema_problem(schema)
    except RecursionError:
        return "the schema is nested too deeply to be checked; move parts of it to $defs"


def _schema_problem(schema: Any) -> str | None:
    import jsonschema
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012, specification_with

    if not isinstance(schema, dict | bool):
        return "a JSON Schema is an object, true or false"
    dialect = schema.get("$schema", "") if isinstance(schema, dict) else ""
    if not isinstance(dialect, str):
        return "not a valid JSON Schema: $schema should be a string"
    draft: Any = jsonschema.validators.validator_for(schema)
    try:
        # No format check: `re` would refuse patterns that JSON Schema allows, such as \p{L}.
        draft.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        cause = error.context[0] if error.context else error
        return f"not a valid JSON Schema at {cause.json_path}: {cause.message[:200]}"
    root = specification_with(dialect, default=DRAFT202012).create_resource(schema)
    empty: Registry[Any] = Registry()
    pending = [(root, empty.resolver_with_root(root))]
    while pending:
        resource, resolver = pending.pop()
        part = resource.contents
        if isinstance(part, dict):
            for pattern in filter(None, [part.get("pattern"), *part.get("patternProperties", ())]):
                if problem := pattern_problem(pattern):
                    return f"pattern {quote(pattern)}: {problem}"
            if problem := _misspelling(part, draft) or _reference_problem(part, resolver):
                return problem
        # `referencing` also lists what is no schema, under the old "dependencies" and "extends".
        inner = (sub for sub in resource.subresources() if isinstance(sub.contents, dict))
        pending += [(sub, resolver.in_subresource(sub)) for sub in inner]
    return None


def _misspelling(part: dict[str, Any], draft: Any) -> str | None:
    """JSON Schema ignores an unknown keyword, so a misspelt one would let anything pass.

    A key is taken for one only if, spelled right, it would be valid here and have an effect.
    """
    for key in [key for key in part if key not in draft.VALIDATORS]:
        meant = _keyword_like(key, draft)
        if meant and meant not in part and _would_apply(meant, part[key], part, draft):
            return (
                f'unknown keyword {quote(key)} (did you mean "{meant}"? '
                f"If not, call it {quote('x-' + key)})"
            )
    return None


@lru_cache(maxsize=1024)
def _keyword_like(key: str, draft: Any) -> str | None:
    if not re.fullmatch(r"(?![xX])\$?[A-Za-z]([\w -]*[A-Za-z ])?", key) or key in _IN_SOME_DRAFT:
        return None  # an extension, or switched off as _format is
    spellings = {keyword.lower(): keyword for keyword in draft.VALIDATORS}
    folded = re.sub(r"[_ -]", "", key.lower())
    swaps = (folded[:n] + folded[n : n + 2][::-1] + folded[n + 2 :] for n in range(len(folded)))
    if same := next((swap for swap in swaps if swap in spellings), None):
        return str(spellings[same])
    others = spellings.keys() - {"const", "not"}  # too near to words such as "cost" and "note"
    close = get_close_matches(folded, others, n=1, cutoff=0.83)
    return spellings[close[0]] if close and abs(len(close[0]) - len(folded)) <= 2 else None


def _would_apply(keyword: str, value: Any, part: dict[str, Any], draft: Any) -> bool:
    if keyword == "$ref":
        return isinstance(value, str) and value.startswith("#")
    named = part.get("type")
    for types, about in _ABOUT.items():
        if isinstance(named, str) and about.search(keyword) and named not in types:
            return False
    value = int(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,9}", value) else value
    return bool(draft(draft.META_SCHEMA).is_valid({keyword: value}))


def _reference_problem(part: Any, resolver: Any) -> str | None:
    from referencing.exceptions import Unresolvable

    seen = set()
    while isinstance(part, dict) and isinstance(reference := part.get("$ref"), str):
        if id(part) in seen:
            return f"$ref {quote(reference)} leads back to itself"
        seen.add(id(part))
        try:
            target = resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            return f"$ref {quote(reference)} is not in this schema, and nothing is ever fetched"
        part, resolver = target.contents, target.resolver
        if not isinstance(part, dict | bool):
            return f"$ref {quote(reference)} does not lead to a schema"
    return None
