"""`{{name}}` in a task's prompts and validator arguments, filled from a case."""

import json
import re
from collections.abc import Mapping
from typing import Any

from laneproof.definitions.files import parse_json
from laneproof.definitions.task import Case, Task
from laneproof.errors import DefinitionError, suggestion

MARKER = "marker"
PADDING = "padding"

_SLOT = re.compile(r"\{\{ *([^\W\d][\w -]*?) *(?:\| *(\w+) *)?\}\}")


def uses(task: Task, name: str) -> bool:
    prompts = f"{task.system_prompt or ''} {task.prompt}"
    return any(slot[1] == name for slot in _SLOT.finditer(prompts))


def values_of(task: Task, case: Case | None, marker: str | None) -> dict[str, Any]:
    """A task with no cases and no marker has no values, and its braces are just braces."""
    values: dict[str, Any] = dict(case.values) if case else {}
    if marker and uses(task, MARKER):
        values[MARKER] = marker
    return values


def filled(template: Any, values: Mapping[str, Any], place: str) -> Any:
    """A string that is one slot and nothing else becomes the value itself, whatever its type."""
    if isinstance(template, dict):
        return {key: filled(item, values, place) for key, item in template.items()}
    if isinstance(template, list):
        return [filled(item, values, place) for item in template]
    if not (isinstance(template, str) and values):
        return template
    if slot := _SLOT.fullmatch(template):
        return _value(slot, values, place)
    return filled_text(template, values, place)


def filled_text(template: str, values: Mapping[str, Any], place: str) -> str:
    if not values:
        return template
    return _SLOT.sub(lambda slot: _as_text(_value(slot, values, place)), template)


def _value(slot: re.Match[str], values: Mapping[str, Any], place: str) -> Any:
    name, conversion = slot.groups()
    if name not in values:
        raise DefinitionError(f"{place}: {slot[0]} has no value{suggestion(name, values)}")
    value = values[name]
    match conversion:
        case None:
            return value
        case "json":
            return parse_json(value, f"{place}, {name}") if isinstance(value, str) else value
        case "text":
            return _as_text(value)
        case "regex":
            return re.escape(_as_text(value))
    hint = suggestion(conversion, ["json", "text", "regex"])
    raise DefinitionError(f'{place}: {slot[0]} has an unknown conversion "{conversion}"{hint}')


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
