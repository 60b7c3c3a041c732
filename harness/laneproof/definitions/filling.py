"""`{{name}}` in a task's prompts and validator arguments, filled from a case."""

import json
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from laneproof.definitions.files import parse_json
from laneproof.definitions.task import Case, Task
from laneproof.errors import DefinitionError, suggestion
from laneproof.printable import quote

MARKER = "marker"
PADDING = "padding"
RESERVED = frozenset({MARKER, PADDING})

_CONVERSIONS = ("json", "text", "regex")
_SLOT = re.compile(r"\{\{ *+(\w[\w-]*+(?: [\w-]++)*+) *+(?:\| *+(\w++) *+)?\}\}")
_BRACES = re.compile(r"\{\{[^{}\n]++\}\}")

Slot = re.Match[str]
"""Its groups are the name and the conversion."""


def slots_in(template: object, form: re.Pattern[str] = _SLOT) -> Iterator[Slot]:
    if isinstance(template, str):
        yield from form.finditer(template)
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from slots_in(item, form)


def prompt_slots(task: Task) -> list[Slot]:
    return list(slots_in(_prompts(task)))


def _prompts(task: Task) -> list[object]:
    turns = task.conversation.messages if task.conversation else []
    return [task.system_prompt, task.prompt, *(turn.get("content") for turn in turns)]


def argument_slots(task: Task) -> list[Slot]:
    return list(slots_in([use.arguments for use in task.validators]))


def uses(task: Task, name: str) -> bool:
    return any(slot[1] == name for slot in prompt_slots(task))


def slot_problems(task: Task, has_cases: bool) -> Iterator[str]:
    """Slots that would otherwise reach the model, or a validator, as plain text."""
    in_prompts, in_arguments = prompt_slots(task), argument_slots(task)
    for slot in [*in_prompts, *in_arguments]:
        name, conversion = slot.groups()
        if has_cases or name in RESERVED:
            if conversion and conversion not in _CONVERSIONS:
                hint = suggestion(conversion, _CONVERSIONS)
                yield f'{slot[0]} has an unknown conversion "{conversion}"{hint}'
        elif meant := get_close_matches(name.lower(), RESERVED, cutoff=0.8):
            yield f'{slot[0]} has no value (did you mean "{meant[0]}"?)'
    for slot in in_arguments:
        if slot[1] == PADDING:
            yield f"validators: {slot[0]} can only stand in a prompt"
        elif slot[1] == MARKER and not uses(task, MARKER):
            yield f"validators: {slot[0]} is not in the prompt, so the model would never see it"
    templates = [*_prompts(task), *(use.arguments for use in task.validators)]
    for braces in slots_in(templates if has_cases else [], _BRACES):
        if not _SLOT.fullmatch(braces[0]):
            yield (
                f"{quote(braces[0])} is not a slot: a name has only letters, digits, _, - and "
                "spaces. To send such braces as they are, put them in a case's value"
            )
    for slot in slots_in(task.prefill):
        if has_cases or slot[1] in RESERVED:
            yield f"prefill: {slot[0]} would not be filled in; move it to the prompt"
    if has_cases and not task.traffic and all(slot[1] in RESERVED for slot in in_prompts):
        yield "prompt: it is the same for every case; write {{name}} where a case's value goes"


def values_of(task: Task, case: Case | None, marker: str | None) -> dict[str, Any]:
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
    if not isinstance(template, str):
        return template
    if slot := _SLOT.fullmatch(template):
        return value_of(slot, values, place)
    return filled_text(template, values, place)


def filled_text(template: str, values: Mapping[str, Any], place: str) -> str:
    return _SLOT.sub(lambda slot: _as_text(value_of(slot, values, place)), template)


def value_of(slot: Slot, values: Mapping[str, Any], place: str) -> Any:
    name, conversion = slot.groups()
    if name not in values:
        if RESERVED.issuperset(values):
            return slot[0]  # without a case, braces are just braces
        hint = suggestion(name, {*values, *RESERVED})
        raise DefinitionError(f"{place}: {slot[0]} has no value{hint}")
    value = values[name]
    match conversion:
        case "json" if isinstance(value, str):
            try:
                return parse_json(value, f"{place}: {slot[0]}")
            except DefinitionError as error:
                raise DefinitionError(f"{error}; write a number plainly, as 1350.5") from None
        case "text":
            return _as_text(value)
        case "regex":
            return re.escape(_as_text(value))
    return value


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
