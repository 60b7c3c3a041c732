"""Reading a task file, and laying the command line's flags over it."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Discriminator, JsonValue, PositiveInt, Tag

from laneproof.definitions import traffic
from laneproof.definitions.base import Definition, Sha256, parse
from laneproof.definitions.cases import inline_cases, read_cases
from laneproof.definitions.conversation import Conversation
from laneproof.definitions.files import beside, near_miss, read_line, read_toml, shown
from laneproof.definitions.filling import RESERVED, argument_slots, prompt_slots, slot_problems
from laneproof.definitions.grammar import load_grammar, one_of
from laneproof.definitions.lane_file import FLAGS
from laneproof.definitions.suite import Suite, find_validator, with_format_validators
from laneproof.definitions.task import (
    HASH_LEVELS,
    Case,
    HashLevel,
    Pin,
    PromptFormat,
    Task,
    TaskSettings,
)
from laneproof.errors import DefinitionError, suggestion

NONE = "none"
"""As a flag's prefill or grammar: do without the task's own."""


class _ValidatorTable(Definition):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    use: str


class TaskFile(TaskSettings):
    prefill: str | None = None
    prefill_text: str | None = None
    grammar: Annotated[
        Annotated[str | None, Tag("file")] | Annotated[list[str], Tag("inline")],
        Discriminator(lambda grammar: "inline" if isinstance(grammar, list) else "file"),
    ] = None
    validators: list[_ValidatorTable] = []
    cases: Annotated[
        Annotated[str, Tag("file")] | Annotated[list[dict[str, JsonValue]], Tag("inline")],
        Discriminator(lambda cases: "file" if isinstance(cases, str) else "inline"),
    ] = []
    messages: list[dict[str, JsonValue]] | None = None
    tools: list[dict[str, JsonValue]] | None = None
    tool_choice: str | dict[str, JsonValue] | None = None
    parallel_tool_calls: bool | None = None
    response_format: dict[str, JsonValue] | None = None
    requests: str | None = None
    """A traffic file, in place of a prompt."""
    sample: PositiveInt = traffic.SAMPLE
    """The most of its requests to take."""


class TaskFlags(Definition):
    """What the command line can change in every task of a run."""

    prefill: str | None = None
    grammar: str | None = None
    system_prompt: str | None = None
    prompt_format: PromptFormat | None = None
    keep_thinking: bool | None = None
    max_tokens: int | None = None
    pad_to_tokens: int | None = None
    sampling: dict[str, int | float] = {}
    pins: dict[HashLevel, Sha256] = {}
    sample: PositiveInt | None = None
    private: bool | None = None


def read_task_file(path: Path) -> TaskFile:
    if path.suffix.lower() in traffic.SUFFIXES:
        return TaskFile(requests=path.name)
    file = parse(TaskFile, read_toml(path), shown(path))
    _refuse(shown(path), _clashes(file))
    return file


_OF_A_CHAT = {"messages", "tools", "tool_choice", "parallel_tool_calls", "response_format"}
_NOT_OF_A_CHAT = {"prefill", "prefill_text", "grammar", "prompt_format"}
_NOT_WITH = {
    "requests": {"prompt", "system_prompt", "cases", *_OF_A_CHAT, *_NOT_OF_A_CHAT},
    "messages": {"prompt", "system_prompt", *_NOT_OF_A_CHAT},
    "tools": _NOT_OF_A_CHAT,
    "response_format": _NOT_OF_A_CHAT,
}


def _clashes(file: TaskFile) -> Iterator[str]:
    given = file.model_fields_set
    if not (file.prompt or given & {"messages", "requests"}):
        yield '"prompt" is required and cannot be empty, unless there are "messages" or "requests"'
    if "sample" in given and "requests" not in given:
        yield 'sample: there are no "requests" to draw it from'
    for key in given & _NOT_WITH.keys():
        yield from (f"give {key} or {other}, not both" for other in sorted(given & _NOT_WITH[key]))


def tagged(suite: Suite, tag: str) -> list[str]:
    tags = {name: read_task_file(path).tags for name, path in suite.names("task").items()}
    if names := sorted(name for name, own in tags.items() if tag in own):
        return names
    raise DefinitionError(
        f'no task has the tag "{tag}"{suggestion(tag, set().union(*tags.values()))}'
    )


def load_task(suite: Suite, reference: str, flags: TaskFlags | None = None) -> Task:
    path = suite.find("task", reference)
    file = read_task_file(path)
    if flags and flags.sample:
        file = file.model_copy(update={"sample": flags.sample})
    task = _resolve(suite, file, path)
    if flags:
        task = _with_flags(suite, task, flags)
        _refuse(f"{shown(path)} with these flags", slot_problems(task, bool(task.cases)))
    _refuse(shown(path), _pin_problems(task))
    return task


def _resolve(suite: Suite, file: TaskFile, path: Path) -> Task:
    if file.prefill is not None and file.prefill_text is not None:
        raise DefinitionError(f"{shown(path)}: give prefill or prefill_text, not both")
    prefill = file.prefill_text or ""
    if file.prefill is not None:
        try:
            found = suite.find("prefill", file.prefill, path)
        except DefinitionError as error:
            raise DefinitionError(f"{error}; for the text itself, use prefill_text") from None
        prefill = _read_prefill(found)
    grammar = None
    if isinstance(file.grammar, list):
        grammar = one_of("choices", file.grammar, shown(path))
    elif file.grammar:
        grammar = load_grammar(suite.find("grammar", file.grammar, path))
    settings = {name: getattr(file, name) for name in TaskSettings.model_fields}
    if grammar and grammar.kind == "json_schema" and "format" not in file.model_fields_set:
        settings["format"] = "json"
    listed = [
        find_validator(suite, table.use, path).use(table.model_extra or {})
        for table in file.validators
    ]
    validators = with_format_validators(settings["format"], listed)
    if file.model_fields_set & _OF_A_CHAT:
        settings |= {"conversation": _conversation(file, path), "prompt": "", "system_prompt": None}
    task = Task(**settings, name=path.stem, prefill=prefill, grammar=grammar, validators=validators)
    if file.requests is not None:
        return _with_traffic(task, file, beside(path.parent, file.requests))
    _refuse(shown(path), slot_problems(task, has_cases=file.cases != []))
    return task.model_copy(update={"cases": _cases(task, file, path)})


def _conversation(file: TaskFile, path: Path) -> Conversation:
    turns = [("system", file.system_prompt), ("user", file.prompt)]
    plain = {"messages": [{"role": role, "content": text} for role, text in turns if text]}
    given = file.model_dump(include=_OF_A_CHAT, exclude_none=True)
    conversation = parse(Conversation, plain | given, shown(path))
    _refuse(shown(path), conversation.unusable_schemas())
    return conversation


def _with_traffic(task: Task, file: TaskFile, path: Path) -> Task:
    """A request that gives no settings gets the model's own, as it would from a server."""
    columns = frozenset(slot[1] for slot in argument_slots(task))
    found, cases = traffic.read_traffic(path, file.sample, columns)
    budgets = (case.request.max_tokens or traffic.BUDGET for case in cases if case.request)
    usual = {
        "max_tokens": max(budgets),
        "model_sampling": "temperature" not in file.sampling.model_fields_set,
        "private": True,
    }
    unsaid = {name: value for name, value in usual.items() if name not in file.model_fields_set}
    return task.model_copy(update={"traffic": found, "cases": cases, **unsaid})


def _read_prefill(path: Path) -> str:
    prefill = read_line(path)
    if not prefill:
        raise DefinitionError(f"{shown(path)}: the prefill is empty")
    if not prefill.rpartition("\n")[2].strip():
        raise DefinitionError(
            f"{shown(path)}: the prefill ends in a blank line; remove it or, if the model is meant "
            "to see it, write the prefill as the task's prefill_text"
        )
    return prefill


def _cases(task: Task, file: TaskFile, path: Path) -> list[Case]:
    slots = [s for s in [*prompt_slots(task), *argument_slots(task)] if s[1] not in RESERVED]
    if not isinstance(file.cases, str):
        return inline_cases(file.cases, slots, shown(path))
    table = beside(path.parent, file.cases)
    if not os.path.exists(table):
        raise DefinitionError(
            f"{shown(path)}: cases: there is no file {shown(table)}{near_miss(table)}"
        )
    return read_cases(table, slots)


def _pin_problems(task: Task) -> Iterator[str]:
    """A pin that can never apply would look like a check and be none."""
    ids = {case.id for case in task.cases}
    for number, pin in enumerate(task.pins, 1):
        if not any(getattr(pin, level) for level in HASH_LEVELS):
            yield f"pins[{number}]: pins nothing; give a tokens, text or parsed hash"
        if pin.case is not None and pin.case not in ids:
            yield f'pins[{number}].case: unknown case "{pin.case}"{suggestion(pin.case, ids)}'
        if pin.parsed and task.format == "text" and not task.has_tools:
            yield f"pins[{number}].parsed: only json and html are parsed; pin text, or set format"


def _refuse(place: str, problems: Iterable[str]) -> None:
    if lines := [f"{place}: {problem}" for problem in dict.fromkeys(problems)]:
        raise DefinitionError("\n".join(lines))


def _with_flags(suite: Suite, task: Task, flags: TaskFlags) -> Task:
    changes = flags.model_dump(exclude_none=True, exclude={"sampling", "pins", "sample"})
    if task.conversations():
        idle = {"prefill": NONE, "grammar": NONE, "prompt_format": "chat"}
        clashing = changes.keys() & {"system_prompt", *idle}
        wrong = (name for name in clashing if changes[name] != idle.get(name))
        _refuse(task.place(), (f"a conversation takes no {name} from a flag" for name in wrong))
    if task.traffic:
        changes["cases"] = [_without(case, flags.sampling) for case in task.cases]
        changes["model_sampling"] = task.model_sampling and "temperature" not in flags.sampling
    if flags.prefill is not None:
        named = flags.prefill != NONE
        changes["prefill"] = _read_prefill(suite.find("prefill", flags.prefill)) if named else ""
    if flags.grammar is not None:
        named = flags.grammar != NONE
        changes["grammar"] = load_grammar(suite.find("grammar", flags.grammar)) if named else None
        if changes["grammar"] != task.grammar:
            changes["waivers"] = []  # their reasons were given for another grammar
    changes["sampling"] = {**dict(task.sampling), **flags.sampling}
    if flags.pins:
        changes["pins"] = [*task.pins, Pin.model_validate(flags.pins)]
    return parse(Task, {**dict(task), **changes}, FLAGS)


def _without(case: Case, overridden: Collection[str]) -> Case:
    assert case.request is not None
    own = {name: value for name, value in case.request.sampling.items() if name not in overridden}
    return case.model_copy(update={"request": case.request.model_copy(update={"sampling": own})})
