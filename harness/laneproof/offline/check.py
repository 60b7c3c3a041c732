"""Judging files as outputs of a task, with no engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import Field

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.base import parse
from laneproof.definitions.checks import CheckSettings
from laneproof.definitions.filling import MARKER, uses
from laneproof.definitions.lane_file import FLAGS
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import Case, Format, Task
from laneproof.definitions.task_file import NONE, TaskFlags, load_task
from laneproof.definitions.validator_files import with_format_validators
from laneproof.errors import CheckError, DefinitionError, suggestion
from laneproof.offline.saved_output import SavedOutput, Verdict, judge_file
from laneproof.printable import visible
from laneproof.records.attempt import GrammarUse, Problem, Prompt, Sample
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Note
from laneproof.records.validation import Failure, FailureClass
from laneproof.runner.prompts import prompt_of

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
    status: Verdict


class CheckResult(Record):
    format_version: int = FORMAT_VERSION
    passed: bool
    status: Verdict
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
    verdicts: list[Verdict] = []
    problem = None
    with CheckerProcess([task], request.model) as judge:
        for saved in map(SavedOutput.read, files):
            try:
                reading = judge_file(judge, blank, saved)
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
    status: Verdict = "passed" if set(verdicts) == {"passed"} else "inconclusive"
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
