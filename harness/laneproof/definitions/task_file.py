"""Reading a task file, and laying the command line's flags over it."""

from pathlib import Path

from pydantic import ConfigDict, JsonValue

from laneproof.definitions.base import Definition, Sha256, parse
from laneproof.definitions.files import read_line, read_toml, shown
from laneproof.definitions.grammar import load_grammar
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import (
    Case,
    HashLevel,
    Pin,
    PromptFormat,
    Task,
    TaskSettings,
)
from laneproof.definitions.validator_files import find_validator, with_format_validators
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
    grammar: str | None = None
    validators: list[_ValidatorTable] = []
    cases: list[dict[str, JsonValue]] = []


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


def read_task_file(path: Path) -> TaskFile:
    return parse(TaskFile, read_toml(path), shown(path))


def tagged(suite: Suite, tag: str) -> list[str]:
    tags = {name: read_task_file(path).tags for name, path in suite.names("task").items()}
    if names := sorted(name for name, own in tags.items() if tag in own):
        return names
    raise DefinitionError(
        f'no task has the tag "{tag}"{suggestion(tag, set().union(*tags.values()))}'
    )


def load_task(suite: Suite, reference: str, flags: TaskFlags | None = None) -> Task:
    path = suite.find("task", reference)
    task = _resolve(suite, read_task_file(path), path)
    return _with_flags(suite, task, flags) if flags else task


def _resolve(suite: Suite, file: TaskFile, path: Path) -> Task:
    if file.prefill is not None and file.prefill_text is not None:
        raise DefinitionError(f"{shown(path)}: give prefill or prefill_text, not both")
    prefill = file.prefill_text or ""
    if file.prefill is not None:
        try:
            prefill = read_line(suite.find("prefill", file.prefill, path))
        except DefinitionError as error:
            raise DefinitionError(f"{error}; for the text itself, use prefill_text") from None
    grammar = load_grammar(suite.find("grammar", file.grammar, path)) if file.grammar else None
    settings = {name: getattr(file, name) for name in TaskSettings.model_fields}
    if grammar and grammar.kind == "json_schema" and "format" not in file.model_fields_set:
        settings["format"] = "json"
    listed = [
        find_validator(suite, table.use, path).use(table.model_extra or {})
        for table in file.validators
    ]
    validators = with_format_validators(settings["format"], listed)
    cases = [Case(id=str(row.get("id", n)), values=row) for n, row in enumerate(file.cases, 1)]
    resolved = {"prefill": prefill, "grammar": grammar, "validators": validators, "cases": cases}
    return Task(**settings | resolved, name=path.stem)


def _with_flags(suite: Suite, task: Task, flags: TaskFlags) -> Task:
    changes = flags.model_dump(exclude_none=True, exclude={"sampling", "pins"})
    if flags.prefill is not None:
        named = flags.prefill != NONE
        changes["prefill"] = read_line(suite.find("prefill", flags.prefill)) if named else ""
    if flags.grammar is not None:
        named = flags.grammar != NONE
        changes["grammar"] = load_grammar(suite.find("grammar", flags.grammar)) if named else None
    changes["sampling"] = {**dict(task.sampling), **flags.sampling}
    if flags.pins:
        changes["pins"] = [*task.pins, Pin.model_validate(flags.pins)]
    return parse(Task, {**dict(task), **changes}, "the command line")
