"""What a suite holds. Nobody's code is run, and a broken file does not hide the others."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from laneproof.definitions.grammar import load_grammar
from laneproof.definitions.lane_file import read_lane_file
from laneproof.definitions.suite import BUILT_IN, FileKind, Suite, validators_in
from laneproof.definitions.task_file import load_task
from laneproof.errors import DefinitionError, suggestion
from laneproof.printable import visible
from laneproof.records.base import Record


class SuiteEntry(Record):
    name: str
    description: str = ""
    tags: list[str] = []
    origin: Literal["built-in", "suite"]
    path: str
    problem: str | None = None


def catalogue(
    suite: Suite, kinds: Sequence[str], tags: Sequence[str] = ()
) -> dict[str, list[SuiteEntry]]:
    """By kind, in the plural. `tags` keep the tasks that have any of them, or might have."""
    found = {kind: list(_entries(suite, kind)) for kind in kinds}
    if tags:
        known = {tag for entry in found["tasks"] for tag in entry.tags}
        unknown = sorted(set(tags) - known)
        if unknown and not any(entry.problem for entry in found["tasks"]):
            hint = suggestion(unknown[0], known)
            raise DefinitionError(f'no task has the tag "{unknown[0]}"{hint}')
        found["tasks"] = [e for e in found["tasks"] if e.problem or set(tags).intersection(e.tags)]
    return found


def _entries(suite: Suite, plural_kind: str) -> Iterator[SuiteEntry]:
    kind, read = _READERS[plural_kind]
    folders: dict[str, Path] = {}
    for path in suite.files(kind):
        try:
            entries = read(suite, path)
        except DefinitionError as error:
            entries = [_entry(path, problem=visible(str(error), keep="\n"))]
        # A user's own hides a built-in one of its name.
        yield from (e for e in entries if folders.setdefault(e.name, path.parent) == path.parent)


def _entry(path: Path, **details: object) -> SuiteEntry:
    origin = "built-in" if path.parents[1] == BUILT_IN else "suite"
    place = {"name": visible(path.stem), "path": visible(str(path)), "origin": origin}
    return SuiteEntry.model_validate(place | details)


def _task(suite: Suite, path: Path) -> list[SuiteEntry]:
    task = load_task(suite, str(path))
    return [_entry(path, description=task.description, tags=task.tags)]


def _lane(suite: Suite, path: Path) -> list[SuiteEntry]:
    """Not loaded whole: a base for other lanes may lack a model, and its files may be elsewhere."""
    lane = read_lane_file(path)
    if lane.extends is not None:
        suite.find("lane", lane.extends, path)
    return [_entry(path, description=lane.description)]


def _grammar(_: Suite, path: Path) -> list[SuiteEntry]:
    grammar = load_grammar(path)
    if grammar.kind != "json_schema":
        return [_entry(path, description=f"{grammar.kind}: {' '.join(grammar.text.splitlines())}")]
    schema = json.loads(grammar.text)
    about = (schema.get("description") or schema.get("title")) if isinstance(schema, dict) else ""
    return [_entry(path, description=f"JSON Schema: {about}" if about else "JSON Schema")]


def _validators(_: Suite, path: Path) -> list[SuiteEntry]:
    return [_entry(path, name=v.function, description=v.summary) for v in validators_in([path])]


_READERS: dict[str, tuple[FileKind, Callable[[Suite, Path], list[SuiteEntry]]]] = {
    "tasks": ("task", _task),
    "lanes": ("lane", _lane),
    "grammars": ("grammar", _grammar),
    "validators": ("validator", _validators),
}
