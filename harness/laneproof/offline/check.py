"""`check`: files checked as the outputs of a task, with no engine."""

import codecs
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.base import parse
from laneproof.definitions.files import marked_encoding, read_bytes, read_stream
from laneproof.definitions.filling import MARKER, uses
from laneproof.definitions.lane_file import FLAGS
from laneproof.definitions.suite import Suite, with_format_validators
from laneproof.definitions.task import Case, CheckSettings, Format, Task
from laneproof.definitions.task_file import NONE, TaskFlags, load_task
from laneproof.errors import CheckError, DefinitionError, suggestion
from laneproof.printable import visible
from laneproof.records.attempt import GrammarUse, Problem, Prompt, Sample
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Note
from laneproof.records.validation import Failure, FailureClass
from laneproof.runner.prompts import prompt_of

STANDARD_INPUT = "-"


@dataclass(frozen=True)
class SavedOutput:
    name: str
    text: str
    """Without the final line end, and with LF where every line ended in CRLF."""
    verbatim: str
    crlf: bool
    damage: list[Failure]

    @classmethod
    def read(cls, name: str) -> Self:
        if name == STANDARD_INPUT:
            return cls.decode(name, read_stream(sys.stdin.buffer, "standard input"))
        return cls.decode(name, read_bytes(Path(name)))

    @classmethod
    def decode(cls, name: str, data: bytes) -> Self:
        # Never guess at unmarked UTF-16: it looks just like a lane that emits NULs.
        encoding = marked_encoding(data) or "utf-8"
        data = data.removeprefix(codecs.BOM_UTF8)
        whole = data.decode(encoding, "replace")
        text = re.sub(r"\r?\n\Z", "", whole)
        crlf = "\n" in text and whole.count("\r\n") == whole.count("\n")
        damage = []
        try:
            data.decode(encoding)
        except UnicodeDecodeError as error:
            message = f"byte 0x{data[error.start]:02x} is not valid {encoding.upper()}"
            before = data[: error.start].decode(encoding, "replace")
            at = len(before) - (before.count("\r\n") if crlf else 0)
            damage.append(Failure("invalid_encoding", message, at, "engine"))
        return cls(name, text.replace("\r\n", "\n") if crlf else text, whole, crlf, damage)

    def line_and_column(self, position: int) -> tuple[int, int]:
        """Both from 1, as editors count."""
        return self.text.count("\n", 0, position) + 1, position - self.text.rfind("\n", 0, position)


FileStatus = Literal["passed", "failed", "inconclusive"]

_AGAINST_GRAMMAR = {"outside_grammar", "stopped_early"}
_UNCHECKED = {"pin_unchecked", "grammar_unchecked"}


@dataclass(frozen=True)
class Reading:
    """One way to take a file as an output, and what the checks make of that."""

    failures: list[Failure]
    notes: dict[str, str] = field(default_factory=dict)
    """Messages by code."""

    @property
    def codes(self) -> set[str]:
        return {failure.code for failure in self.failures}

    @property
    def verdict(self) -> FileStatus:
        if self.codes - _UNCHECKED:
            return "failed"
        return "inconclusive" if self.failures else "passed"


def judge_file(checker: CheckerProcess, blank: Sample, saved: SavedOutput) -> Reading:
    """`blank` is all that is known of the output but its text. Positions are in `saved.text`."""
    reading = _with_or_without_prefill(checker, blank, saved.text)
    if reading.verdict == "failed" and saved.verbatim != saved.text:
        # A run saves outputs as they are, so line ends that the task demands are the model's.
        exact = _with_or_without_prefill(checker, blank, saved.verbatim)
        if exact.verdict != "failed" and "grammar_unchecked" not in exact.codes:
            return Reading([*saved.damage, *exact.failures], exact.notes)
    notes = {"crlf": "its CRLF line ends were read as LF"} if saved.crlf else {}
    return Reading([*saved.damage, *reading.failures], notes | reading.notes)


def _with_or_without_prefill(checker: CheckerProcess, blank: Sample, text: str) -> Reading:
    prefill = blank.prompt.prefill
    if text.startswith(prefill):
        return Reading(_failures(checker, blank, text.removeprefix(prefill), len(text)))

    continuation = Reading(
        _failures(checker, blank, text, len(text)),
        {"prefill_added": "read as a continuation, with the task's prefill before it"},
    )
    if blank.grammar and not continuation.codes & _AGAINST_GRAMMAR:
        return continuation

    unprompted = blank.prompt.model_copy(update={"prefill": ""})
    alone = blank.model_copy(update={"prompt": unprompted, "grammar": None})
    whole = Reading(
        _failures(checker, alone, text, len(text)),
        {"prefill_missing": "read as a whole answer, which does not begin with the task's prefill"},
    )
    if len(continuation.codes - _AGAINST_GRAMMAR) <= len(whole.codes):
        return continuation
    if blank.grammar:
        message = "the grammar covers what follows the prefill; --no-grammar judges without it"
        return replace(whole, failures=[*whole.failures, Failure("grammar_unchecked", message)])
    return whole


def _failures(checker: CheckerProcess, blank: Sample, text: str, file_chars: int) -> list[Failure]:
    validation = checker.check(blank.model_copy(update={"text": text}))
    # What was judged ends where the file does, but may have gained a prefill or lost reasoning.
    shift = file_chars - validation.chars
    return [replace(f, position=f.position + shift) for f in validation.failures]


_CONTEXT_CHARS = 36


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


def check(files: Sequence[str], request: CheckRequest) -> CheckResult:
    task = _task(request)
    blank = _sample(task, request)
    failures: list[FileFailure] = []
    notes = list(_about_pins(task, request.model))
    verdicts: list[FileStatus] = []
    problem = None
    with CheckerProcess([task], request.model) as checker:
        for saved in map(SavedOutput.read, files):
            try:
                reading = judge_file(checker, blank, saved)
            except CheckError as error:
                named = CheckError(f"{saved.name}: {error}", code=error.code, log=error.log)
                problem = Problem.of(named)
                break
            verdicts.append(reading.verdict)
            in_order = sorted(reading.failures, key=lambda failure: failure.position)
            failures += (_located(failure, saved) for failure in in_order)
            notes += (
                Note(code=code, message=f"{visible(saved.name)}: {message}")
                for code, message in reading.notes.items()
            )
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


def _task(request: CheckRequest) -> Task:
    """Cut down to the one case that the files answer."""
    if request.task is None:
        validators = with_format_validators(request.format, [])
        task = Task(name=request.format, format=request.format, prompt=" ", validators=validators)
    else:
        flags = TaskFlags(grammar=NONE) if request.no_grammar else None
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


def _about_pins(task: Task, model: str | None) -> Iterator[Note]:
    if others := sorted({pin.model for pin in task.pins if pin.model and pin.model != model}):
        message = f"the pins for {', '.join(others)} were not checked; --model applies a model's"
        yield Note(code="pins_of_other_models", message=message)
