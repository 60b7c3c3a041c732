"""A schema of any draft: its parts, where each stands, and what the validator says of a text."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jsonschema import SchemaError, ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from laneproof.definitions.grammar import pattern_problem
from laneproof.errors import DefinitionError
from laneproof.grammar.limits import check_time
from laneproof.grammar.schema import Checker
from laneproof.printable import quote

# The validator reads these through a sibling, and so does not list them.
_SIBLINGS = {"then", "else", "exclusiveMinimum", "exclusiveMaximum", "minContains", "maxContains"}
_ANNOTATIONS = {"title", "description", "$comment", "default", "examples"}


@dataclass(frozen=True, eq=False)
class Part:
    contents: Any
    keywords: dict[str, Any]
    """Those that constrain a value in the schema's draft."""
    resolver: Any

    @property
    def is_listing(self) -> bool:
        return "enum" in self.keywords or "const" in self.keywords


Place = tuple[Part, ...]
"""The parts that all apply to one value."""


class Document:
    def __init__(self, text: str) -> None:
        self._source = json.loads(text)
        self._checker = Checker(self._source, formats=True)
        self.draft = draft = self._checker.draft
        self._known = {*draft.VALIDATORS, *_SIBLINGS}
        self._ref_hides_siblings = "unevaluatedItems" not in self._known
        self._specification = specification_with(draft.ID_OF(draft.META_SCHEMA))
        self._parts: dict[int, Part] = {}
        resource = self._specification.create_resource(self._checker.schema)
        empty: Registry[Any] = Registry()
        self.root = self._part(resource.contents, empty.resolver_with_root(resource))
        self._vet_references()

    def _part(self, contents: Any, resolver: Any) -> Part:
        if id(contents) not in self._parts:
            table = contents if isinstance(contents, dict) else {} if contents else {"enum": []}
            if "$ref" in table and self._ref_hides_siblings:
                table = {"$ref": table["$ref"]}
            keywords = {key: value for key, value in table.items() if key in self._known}
            self._parts[id(contents)] = Part(contents, keywords, resolver)
        return self._parts[id(contents)]

    def inner(self, parent: Part, contents: Any) -> Part:
        resolver = parent.resolver
        if isinstance(contents, dict):
            resolver = resolver.in_subresource(self._specification.create_resource(contents))
        return self._part(contents, resolver)

    def target(self, part: Part) -> Part:
        reference = part.keywords["$ref"]
        try:
            found = part.resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            raise DefinitionError(
                f"$ref {quote(str(reference))} is not in this schema, and nothing is ever fetched"
            ) from None
        return self._part(found.contents, found.resolver)

    def _vet_references(self) -> None:
        """A reference can lead under a key that is no keyword, where nothing has been checked."""
        seen: set[Part] = set()
        referring = self._take_in(self.root, seen)
        for part in referring:
            if (target := self.target(part)) not in seen:
                try:
                    self.draft.check_schema(target.contents, format_checker=None)
                except SchemaError as error:
                    raise DefinitionError(
                        f"$ref {quote(part.keywords['$ref'])} does not lead to a valid schema: "
                        f"{error.message[:200]}"
                    ) from None
                referring += self._take_in(target, seen)

    def _take_in(self, top: Part, seen: set[Part]) -> list[Part]:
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

    def fits(self, text: str, place: Iterable[Part]) -> bool:
        check_time()
        value = json.loads(text)
        return not any(
            next(self._checker.errors(value, part.contents, part.resolver), None) for part in place
        )

    def accepts(self, text: str) -> bool:
        return self.fits(text, [self.root])

    def objection(self, text: str) -> ValidationError | None:
        """Formats aside, which a validator need not check: what is objected to is surely wrong."""
        check_time()
        return next(self._lenient.errors(json.loads(text)), None)

    @cached_property
    def _lenient(self) -> Checker:
        return Checker(self._source)

    @cached_property
    def meaning(self) -> str:
        """The same for two schemas that differ only in layout and in their annotations."""
        return json.dumps(self._bare(self.root.contents), sort_keys=True)

    def _bare(self, value: Any) -> Any:
        if isinstance(value, dict):
            dropped = _ANNOTATIONS if id(value) in self._parts else ()
            return {key: self._bare(item) for key, item in value.items() if key not in dropped}
        return [*map(self._bare, value)] if isinstance(value, list) else value

    def pointer(self, part: Part) -> str | None:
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
