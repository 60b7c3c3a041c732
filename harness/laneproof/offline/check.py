"""`check`: files checked as the outputs of a task, with no engine.

A file is read by one rule. Its byte-order mark is dropped, and so are its final line end and the
CRs of CRLF line ends, unless the task's regex or text pin requires them. The task's prefill is put
before it, unless it is there. All else is the model's.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.base import parse
from laneproof.definitions.files import decode, read_bytes, read_stream, undecodable
from laneproof.definitions.filling import MARKER, uses
from laneproof.definitions.lane_file import FLAGS
from laneproof.definitions.suite import Suite, with_format_validators
from laneproof.definitions.task import Case, CheckSettings, Format, Task
from laneproof.definitions.task_file import NONE, TaskFlags, load_task
from laneproof.errors import CheckError, DefinitionError, suggestion
from laneproof.grammar.match import matches
from laneproof.hashing import sha256_text
from laneproof.printable import visible
from laneproof.records.attempt import GrammarUse, Problem, Prompt, Sample
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Note
from laneproof.records.validation import Failure, FailureClass
from laneproof.runner.context import Context
from laneproof.runner.prompts import prompt_of

STANDARD_INPUT = "-"
_CONTEXT_CHARS = 36

FileStatus = Literal["passed", "failed", "inconclusive"]


@dataclass(frozen=True)
class CheckRequest:
    """What the files cannot say for themselves. With no `task`, `format` stands for one."""

    task: str | None = None
    format: Format = "text"
    suite: str | None = None
    case: str | None = None
    marker: str | None = None
    prompt: str | None = None
    model: str | None = None
    finish_reason: str = "stop"
    allow_scripts: Sequence[str] = ()
    no_grammar: bool = False
    no_prefill: bool = False


class FileFailure(Record):
    file: str
    code: str
    class_: FailureClass = Field(validation_alias="class", serialization_alias="class")
    message: str
    position: int
    line: int
    column: int
    context: tuple[str, str]
    """A little of its line before the position, and from it on."""


class FileVerdict(Record):
    file: str
    status: FileStatus


class CheckResult(Record):
    format_version: int = FORMAT_VERSION
    passed: bool
    status: FileStatus
    judged_as: str
    files: list[FileVerdict]
    failures: list[FileFailure]
    notes: list[Note]
    error: Problem | None
    """A check that raised or hung. Its file, and those after it, are inconclusive."""


@dataclass(frozen=True)
class SavedOutput:
    """A file's text, less what an editor added."""

    name: str
    text: str
    crlf: bool
    """Whether each LF in `text` stands for a CRLF in the file."""
    damage: list[Failure]

    @classmethod
    def of(cls, name: str, data: bytes, task: Task) -> Self:
        written = decode(data, "replace")
        text = _without_added_line_ends(written, task)
        crlf = "\n" in text and not written.startswith(text)
        damage = []
        try:
            decode(data)
        except UnicodeDecodeError as error:
            before, cause = undecodable(error)
            at = len(before) - (before.count("\n") if crlf else 0)
            damage.append(Failure("invalid_encoding", cause, at, "engine"))
        return cls(name, text, crlf, damage)

    def line_and_column(self, position: int) -> tuple[int, int]:
        """Both from 1, as editors count."""
        return self.text.count("\n", 0, position) + 1, position - self.text.rfind("\n", 0, position)


def _without_added_line_ends(written: str, task: Task) -> str:
    """A run saves an output as it is, so a line end that the task spells out is the model's."""
    all_crlf = written.count("\r\n") == written.count("\n")
    unix = written.replace("\r\n", "\n") if all_crlf else written
    bare = unix if unix == task.prefill else re.sub(r"\r?\n\Z", "", unix)
    continuations = {text: text.removeprefix(task.prefill) for text in (bare, unix, written)}
    pinned = {pin.text for pin in task.pins}
    for text, continuation in continuations.items():
        if sha256_text(task.prefill + continuation) in pinned:
            return text
    if task.grammar and task.grammar.kind != "json_schema":
        for text, continuation in continuations.items():
            if matches(task.grammar, continuation):
                return text
    return bare


def check(files: Sequence[str], request: CheckRequest, context: Context) -> CheckResult:
    task = _task(request)
    blank = _sample(task, request)
    failures: list[FileFailure] = []
    notes = list(_about_pins(task, request.model))
    verdicts: list[FileStatus] = []
    problem = None
    with context.start_checker([task], request.model) as checker:
        for name in files:
            try:
                saved = SavedOutput.of(name, _read(name), task)
                found = _failures(checker, blank, saved)
            except CheckError as error:
                problem = Problem.of(CheckError(f"{name}: {error}", code=error.code, log=error.log))
                break
            verdicts.append(_status(found))
            failures += (_located(failure, saved) for failure in found)
            notes += _about_the_file(saved, task, failed=verdicts[-1] == "failed")
    verdicts += ["inconclusive"] * (len(files) - len(verdicts))
    status: FileStatus = "passed" if set(verdicts) == {"passed"} else "inconclusive"
    if "failed" in verdicts and not problem:
        status = "failed"
    return CheckResult(
        passed=status == "passed",
        status=status,
        judged_as=task.name + "".join(f", case {case.id}" for case in task.cases),
        files=[
            FileVerdict(file=visible(f), status=v) for f, v in zip(files, verdicts, strict=True)
        ],
        failures=failures,
        notes=notes,
        error=problem,
    )


def _read(name: str) -> bytes:
    if name == STANDARD_INPUT:
        return read_stream(sys.stdin.buffer, "standard input")
    return read_bytes(Path(name))


def _failures(checker: CheckerProcess, blank: Sample, saved: SavedOutput) -> list[Failure]:
    """In order, with their positions in `saved.text`."""
    continuation = saved.text.removeprefix(blank.prompt.prefill)
    validation = checker.check(blank.model_copy(update={"text": continuation}))
    # What was checked ends where the file does, but may have gained a prefill or lost reasoning.
    shift = len(saved.text) - validation.chars
    found = [replace(f, position=f.position + shift) for f in validation.failures]
    return sorted([*saved.damage, *found], key=lambda failure: failure.position)


def _status(failures: list[Failure]) -> FileStatus:
    if any(failure.code != "pin_unchecked" for failure in failures):
        return "failed"
    return "inconclusive" if failures else "passed"


def _task(request: CheckRequest) -> Task:
    """Cut down to the one case that the files answer."""
    if request.task is None:
        validators = with_format_validators(request.format, [])
        task = Task(name=request.format, format=request.format, prompt=" ", validators=validators)
    else:
        flags = TaskFlags(
            grammar=NONE if request.no_grammar else None,
            prefill=NONE if request.no_prefill else None,
        )
        task = load_task(Suite.at(request.suite), request.task, flags)
    checks = task.checks.model_dump(exclude_unset=True)
    checks["allow_scripts"] = [*task.checks.allow_scripts, *request.allow_scripts]
    changes = {"checks": parse(CheckSettings, checks, FLAGS), "cases": _chosen(task, request.case)}
    return task.model_copy(update=changes)


def _chosen(task: Task, case_id: str | None) -> list[Case]:
    ids = [case.id for case in task.cases]
    if case_id is None and len(ids) > 1:
        raise DefinitionError(
            f"task {task.name} has {len(ids)} cases; say with --case which one the output "
            f"answers{suggestion('', ids)}"
        )
    if case_id is not None and case_id not in ids:
        raise DefinitionError(f'task {task.name} has no case "{case_id}"{suggestion(case_id, ids)}')
    return [case for case in task.cases if case_id in (None, case.id)]


def _sample(task: Task, request: CheckRequest) -> Sample:
    """All that is known of an output but its text."""
    if uses(task, MARKER) and not request.marker:
        raise DefinitionError(
            f"task {task.name} puts a marker in each request; give this output's with --marker"
        )
    case, grammar = task.case_for(0), task.grammar
    prompt = prompt_of(task, case, request.marker)
    if request.prompt is not None:
        prompt = parse(Prompt, {**dict(prompt), "user": request.prompt}, FLAGS)
    return Sample(
        task=task.name,
        case=case.id if case else None,
        marker=request.marker,
        prompt=prompt,
        grammar=grammar and GrammarUse(name=grammar.name, sha256=grammar.sha256, backend=None),
        stop=task.stop,
        text="",
        finish_reason=request.finish_reason,
    )


def _located(failure: Failure, saved: SavedOutput) -> FileFailure:
    at = min(max(failure.position, 0), len(saved.text))
    line, column = saved.line_and_column(at)
    return FileFailure(
        file=visible(saved.name),
        code=failure.code,
        class_=failure.class_,
        message=failure.message,
        position=at + (line - 1 if saved.crlf else 0),
        line=line,
        column=column,
        context=(
            saved.text[at - min(column - 1, _CONTEXT_CHARS) : at],
            saved.text[at : at + _CONTEXT_CHARS].partition("\n")[0],
        ),
    )


def _about_the_file(saved: SavedOutput, task: Task, *, failed: bool) -> Iterator[Note]:
    name = visible(saved.name)
    if saved.crlf:
        yield Note(code="crlf", message=f"{name}: its CRLF line ends were read as LF")
    elif failed and "\r" in saved.text:
        message = "its CRs were taken for the model's; if an editor wrote them, save it with LF"
        yield Note(code="mixed_line_ends", message=f"{name}: {message}")
    if not saved.text.startswith(task.prefill):
        yield Note(
            code="prefill_added",
            message=f"{name}: read as a continuation, with the task's prefill before it; "
            "for a whole answer with another opening, give --no-prefill",
        )


def _about_pins(task: Task, model: str | None) -> Iterator[Note]:
    if others := sorted({pin.model for pin in task.pins if pin.model and pin.model != model}):
        message = f"the pins for {', '.join(others)} were not checked; --model applies a model's"
        yield Note(code="pins_of_other_models", message=message)
