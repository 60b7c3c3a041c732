"""Reading a JSON Schema into its subschemas, and those into plain shapes of one type each."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from jsonschema import SchemaError, ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from laneproof.definitions.grammar_problems import pattern_problem
from laneproof.errors import DefinitionError
from laneproof.grammar.limits import TooComplex, check_time
from laneproof.grammar.match import SchemaValidator, pattern_matches
from laneproof.printable import quote

# The validator reads these through a sibling, and so does not list them.
_SIBLINGS = {"then", "else", "exclusiveMinimum", "exclusiveMaximum", "minContains", "maxContains"}
_ANNOTATIONS = {"title", "description", "$comment", "default", "examples"}

KEYWORDS = {
    "null": set(),
    "boolean": set(),
    "integer": set(),
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "string": {"minLength", "maxLength", "pattern", "format"},
    "array": {"minItems", "maxItems", "items", "prefixItems", "additionalItems", "uniqueItems"},
    "object": {
        *("minProperties", "maxProperties", "required"),
        *("properties", "patternProperties", "additionalProperties"),
    },
}
"""By type, the keywords that a shape takes in exactly."""

MAX_BRANCHES = 1000


@dataclass(frozen=True, eq=False)
class Subschema:
    contents: Any
    keywords: dict[str, Any]
    """Those that constrain a value in the schema's draft."""
    resolver: Any

    @property
    def is_listing(self) -> bool:
        return "enum" in self.keywords or "const" in self.keywords


Place = tuple[Subschema, ...]
"""The parts that all apply to one value."""


class SchemaDocument:
    """A schema of any draft: its parts, their places, and the validator's verdict on a text."""

    def __init__(self, text: str) -> None:
        self._source = json.loads(text)
        self._validator = SchemaValidator(self._source, formats=True)
        self.draft = draft = self._validator.draft
        self._known = {*draft.VALIDATORS, *_SIBLINGS}
        self._ref_hides_siblings = "unevaluatedItems" not in self._known
        self._specification = specification_with(draft.ID_OF(draft.META_SCHEMA))
        self._parts: dict[int, Subschema] = {}
        resource = self._specification.create_resource(self._validator.schema)
        empty: Registry[Any] = Registry()
        self.root = self._part(resource.contents, empty.resolver_with_root(resource))
        self._check_references()

    def _part(self, contents: Any, resolver: Any) -> Subschema:
        if id(contents) not in self._parts:
            table = contents if isinstance(contents, dict) else {} if contents else {"enum": []}
            if "$ref" in table and self._ref_hides_siblings:
                table = {"$ref": table["$ref"]}
            keywords = {key: value for key, value in table.items() if key in self._known}
            self._parts[id(contents)] = Subschema(contents, keywords, resolver)
        return self._parts[id(contents)]

    def inner(self, parent: Subschema, contents: Any) -> Subschema:
        resolver = parent.resolver
        if isinstance(contents, dict):
            resolver = resolver.in_subresource(self._specification.create_resource(contents))
        return self._part(contents, resolver)

    def target(self, part: Subschema) -> Subschema:
        reference = part.keywords["$ref"]
        try:
            found = part.resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            raise DefinitionError(
                f"$ref {quote(str(reference))} is not in this schema, and nothing is ever fetched"
            ) from None
        return self._part(found.contents, found.resolver)

    def _check_references(self) -> None:
        """A reference can lead under a key that is no keyword, where nothing has been checked."""
        seen: set[Subschema] = set()
        referring = self._collect(self.root, seen)
        for part in referring:
            if (target := self.target(part)) not in seen:
                try:
                    self.draft.check_schema(target.contents, format_checker=None)
                except SchemaError as error:
                    raise DefinitionError(
                        f"$ref {quote(part.keywords['$ref'])} does not lead to a valid schema: "
                        f"{error.message[:200]}"
                    ) from None
                referring += self._collect(target, seen)

    def _collect(self, top: Subschema, seen: set[Subschema]) -> list[Subschema]:
        parts = [top]
        for part in parts:
            keywords = part.keywords
            for pattern in [keywords.get("pattern", ""), *keywords.get("patternProperties", ())]:
                if problem := pattern_problem(pattern):
                    raise DefinitionError(f"pattern {quote(pattern)}: {problem}")
            if isinstance(part.contents, dict):
                inner = self._specification.subresources_of(part.contents)
                parts += [self.inner(part, sub) for sub in inner if isinstance(sub, dict)]
        seen.update(parts)
        return [part for part in parts if "$ref" in part.keywords]

    def fits(self, text: str, place: Iterable[Subschema]) -> bool:
        check_time()
        value = json.loads(text)
        return not any(
            next(self._validator.errors(value, part.contents, part.resolver), None)
            for part in place
        )

    def accepts(self, text: str) -> bool:
        return self.fits(text, [self.root])

    def first_error(self, text: str) -> ValidationError | None:
        """Formats aside, which a validator need not check: what is objected to is surely wrong."""
        check_time()
        return next(self._lenient.errors(json.loads(text)), None)

    @cached_property
    def _lenient(self) -> SchemaValidator:
        return SchemaValidator(self._source)

    @cached_property
    def canonical(self) -> str:
        """The same for two schemas that differ only in layout and in their annotations."""
        return json.dumps(self._bare(self.root.contents), sort_keys=True)

    def _bare(self, value: Any) -> Any:
        if isinstance(value, dict):
            dropped = _ANNOTATIONS if id(value) in self._parts else ()
            return {key: self._bare(item) for key, item in value.items() if key not in dropped}
        return [*map(self._bare, value)] if isinstance(value, list) else value

    def pointer(self, part: Subschema) -> str | None:
        return self._pointers.get(id(part.contents))

    @cached_property
    def _pointers(self) -> dict[int, str]:
        return dict(_tables(self.root.contents, "#"))


def _tables(value: Any, pointer: str) -> Iterator[tuple[int, str]]:
    if isinstance(value, dict):
        yield id(value), pointer
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tables(item, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}")


@dataclass(frozen=True)
class Shape:
    """One type of value, and all that some parts of a schema together ask of it."""

    document: SchemaDocument
    type: str
    """One of JSON Schema's, or "enum" for listed values of any type."""
    parts: Place

    def all(self, keyword: str) -> list[Any]:
        return [part.keywords[keyword] for part in self.parts if keyword in part.keywords]

    def place_of(self, keyword: str) -> Place:
        having = (part for part in self.parts if keyword in part.keywords)
        return tuple(self.document.inner(part, part.keywords[keyword]) for part in having)

    @property
    def is_implicit(self) -> bool:
        """Allowed only because no type is named."""
        named = self.type == "enum" or self.all("type")
        return not named and not any(map(self.all, KEYWORDS[self.type]))

    @property
    def least(self) -> int:
        """Characters, items or properties."""
        return int(max(self.all(f"min{self._counted}"), default=0))

    @property
    def most(self) -> int | None:
        return min(map(int, self.all(f"max{self._counted}")), default=None)

    @property
    def _counted(self) -> str:
        return {"string": "Length", "array": "Items", "object": "Properties"}.get(self.type, "")

    @property
    def listed(self) -> list[Any]:
        """The values that any part lists. The other parts may forbid some."""
        return [*self.all("const"), *(value for values in self.all("enum") for value in values)]

    @cached_property
    def required(self) -> list[str]:
        lists = (names for names in self.all("required") if isinstance(names, list))
        in_draft_3 = (
            name
            for table in self.all("properties")
            for name, part in table.items()
            if isinstance(part, dict) and part.get("required") is True
        )
        return [*dict.fromkeys([*(name for names in lists for name in names), *in_draft_3])]

    def needed(self, names: list[str]) -> list[str]:
        """These keys, and those that they depend on."""
        tables = [*self.all("dependentRequired"), *self.all("dependencies")]
        found = [*dict.fromkeys(names)]
        for name in found:
            for needs in (table.get(name) for table in tables):
                found += [n for n in needs if n not in found] if isinstance(needs, list) else []
        return found

    @cached_property
    def names(self) -> list[str]:
        """In the order of the schema, which is the only one that back ends allow."""
        declared = (name for table in self.all("properties") for name in table)
        return [*dict.fromkeys([*declared, *self.required])]

    def member(self, name: str) -> Place:
        return tuple(
            self.document.inner(part, contents)
            for part in self.parts
            for contents in _for_name(part, name)
        )

    @property
    def leading(self) -> int:
        """How many items have a schema of their own."""
        return max((len(_items(part)[0]) for part in self.parts), default=0)

    def item(self, index: int) -> Place:
        rules = ((part, *_items(part)) for part in self.parts)
        return tuple(
            self.document.inner(part, leading[index] if index < len(leading) else rest)
            for part, leading, rest in rules
        )


def _for_name(part: Subschema, name: str) -> list[Any]:
    declared, patterned = (part.keywords.get(k, {}) for k in ("properties", "patternProperties"))
    own = [declared[name]] if name in declared else []
    own += [contents for pattern, contents in patterned.items() if pattern_matches(pattern, name)]
    return own or [part.keywords.get("additionalProperties", True)]


def _items(part: Subschema) -> tuple[list[Any], Any]:
    items = part.keywords.get("items", True)
    if isinstance(items, list):
        return items, part.keywords.get("additionalItems", True)
    return part.keywords.get("prefixItems", []), items


_Choice = list[Place]


def shapes_at(document: SchemaDocument, place: Place) -> list[Shape]:
    """`$ref`, `allOf`, `anyOf`, `oneOf` and `if`, multiplied out."""
    branches = [*islice(_branches(document, place), MAX_BRANCHES + 1)]
    if len(branches) > MAX_BRANCHES:
        raise TooComplex(f"its choices multiply to over the limit of {MAX_BRANCHES:,}")
    shapes = (Shape(document, name, parts) for parts in branches for name in _types(parts))
    return [s for s in dict.fromkeys(shapes) if s.most is None or s.least <= s.most]


def _branches(document: SchemaDocument, place: Place) -> Iterator[Place]:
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


def _choices(document: SchemaDocument, part: Subschema) -> Iterator[_Choice]:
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
