"""One type of value, and all that some parts of a schema together ask of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from laneproof.grammar.schema import pattern_matches
from laneproof.grammar.shapes.document import Document, Part, Place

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


@dataclass(frozen=True)
class Shape:
    document: Document
    type: str
    """One of JSON Schema's, or "enum" for listed values of any type."""
    parts: Place

    def all(self, keyword: str) -> list[Any]:
        return [part.keywords[keyword] for part in self.parts if keyword in part.keywords]

    def place_of(self, keyword: str) -> Place:
        having = (part for part in self.parts if keyword in part.keywords)
        return tuple(self.document.inner(part, part.keywords[keyword]) for part in having)

    @property
    def is_incidental(self) -> bool:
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


def _for_name(part: Part, name: str) -> list[Any]:
    declared, patterned = (part.keywords.get(k, {}) for k in ("properties", "patternProperties"))
    own = [declared[name]] if name in declared else []
    own += [contents for pattern, contents in patterned.items() if pattern_matches(pattern, name)]
    return own or [part.keywords.get("additionalProperties", True)]


def _items(part: Part) -> tuple[list[Any], Any]:
    items = part.keywords.get("items", True)
    if isinstance(items, list):
        return items, part.keywords.get("additionalItems", True)
    return part.keywords.get("prefixItems", []), items
