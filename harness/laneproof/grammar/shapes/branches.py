"""Multiplying out `$ref`, `allOf`, `anyOf`, `oneOf` and `if` into plain shapes."""

from collections.abc import Iterator
from itertools import islice

from laneproof.grammar.limits import TooComplex, check_time
from laneproof.grammar.shapes.document import Document, Part, Place
from laneproof.grammar.shapes.shape import KEYWORDS, Shape

MAX_BRANCHES = 1000

_Choice = list[Place]


def shapes_at(document: Document, place: Place) -> list[Shape]:
    branches = [*islice(_branches(document, place), MAX_BRANCHES + 1)]
    if len(branches) > MAX_BRANCHES:
        raise TooComplex(f"its choices multiply to over the limit of {MAX_BRANCHES:,}")
    shapes = (Shape(document, name, parts) for parts in branches for name in _types(parts))
    return [s for s in dict.fromkeys(shapes) if s.most is None or s.least <= s.most]


def _branches(document: Document, place: Place) -> Iterator[Place]:
    pending: list[tuple[Place, list[_Choice]]] = [((), [[place]])]
    while pending:
        check_time()
        parts, choices = pending.pop()
        if not choices:
            yield tuple(p for p in parts if p.keywords.keys() - {"$ref", "allOf"})
            continue
        for option in reversed(choices[0]):
            fresh = [part for part in dict.fromkeys(option) if part not in parts]
            more = [choice for part in fresh for choice in _choices(document, part)]
            pending.append(((*parts, *fresh), [*more, *choices[1:]]))


def _choices(document: Document, part: Part) -> Iterator[_Choice]:
    keywords = part.keywords

    def inner(*names: str) -> Place:
        return tuple(document.inner(part, keywords[name]) for name in names if name in keywords)

    if "$ref" in keywords:
        yield [(document.target(part),)]
    if "allOf" in keywords:
        yield [tuple(document.inner(part, contents) for contents in keywords["allOf"])]
    for name in ("anyOf", "oneOf"):
        if name in keywords:
            yield [(document.inner(part, contents),) for contents in keywords[name]]
    if "if" in keywords:
        yield [inner("if", "then"), inner("else")]


def _types(parts: Place) -> list[str]:
    if any(part.is_listing for part in parts):
        return [] if any(part.keywords.get("enum") == [] for part in parts) else ["enum"]
    allowed = [*KEYWORDS]
    for part in parts:
        named = part.keywords.get("type", allowed)
        named = named if isinstance(named, list) else [named]
        # Draft 3 also has "any", and schemas in place of names.
        if all(isinstance(name, str) and name in KEYWORDS for name in named):
            allowed = [t for t in allowed if t in named or (t == "integer" and "number" in named)]
    return [t for t in allowed if t != "integer" or "number" not in allowed]
