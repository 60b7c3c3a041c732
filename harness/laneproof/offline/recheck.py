"""`recheck`: a stored run under its tasks' current checks and validators, and what that changes.

The run's own files are only read.
"""

import math
import os
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import JsonValue

import laneproof
from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.files import shown
from laneproof.definitions.filling import MARKER, argument_slots, uses, values_of
from laneproof.definitions.request import RunRequest
from laneproof.definitions.scenario import FREE, SAMPLED
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.definitions.task import Case, Task
from laneproof.definitions.task_file import TaskFlags, load_task
from laneproof.errors import CheckError, DefinitionError, StoreError, suggestion
from laneproof.hashing import sha256_json, sha256_text
from laneproof.metrics.rows import Row
from laneproof.metrics.soak import time_left_s
from laneproof.metrics.summary import Repeat, result_of
from laneproof.printable import plural
from laneproof.records import disk
from laneproof.records.attempt import Attempt, Outcome, Phase, Sample
from laneproof.records.base import Record
from laneproof.records.manifest import Manifest
from laneproof.records.result import Note, Result, TaskResult
from laneproof.records.store import StoredRun
from laneproof.records.validation import Failure, Validation
from laneproof.runner.context import Context, Observer

CHECK_FIELDS = ("format", "validators", "checks", "check_deadline_s", "pins")
"""Taken from the current task file. The other fields went into generation, and stay the run's."""

_FILE_FLAGS = ("prefill", "grammar")


@dataclass(frozen=True)
class CurrentTask:
    """A stored task with the checks, validators and pins that its file has now."""

    task: Task
    path: Path
    changed_inputs: list[str]
    """The parts of the current file that would give the model another input."""


def current_tasks(manifest: Manifest, suite: str | None, given: Sequence[str]) -> list[CurrentTask]:
    """`suite` and the `given` tasks go before whatever the run recorded."""
    stored = [task for task in manifest.definitions.tasks if task.name not in (FREE, SAMPLED)]
    request = RunRequest.model_validate(manifest.request)
    suites = [Suite.at(suite)]
    if suite is None and request.suite and os.path.isdir(request.suite):
        suites.insert(0, Suite.at(request.suite))
    chosen = _by_stored_name(given, [task.name for task in stored])
    recorded = {Path(name).stem: name for name in request.tasks if os.path.isabs(name)}
    found = []
    for task in stored:
        holding = [s for s in suites if _has_its_own(s, task.name)]
        home = (holding or suites)[0]
        reference = chosen.get(task.name, task.name)
        if task.name not in chosen:
            if os.path.isfile(recorded.get(task.name, "")) and not (suite and holding):
                reference = recorded[task.name]
            elif task.name not in home.names("task"):
                raise DefinitionError(
                    f'the run\'s task "{task.name}" is no longer to be found; name the folder of '
                    "its suite with --suite, or its file with --task"
                )
        found.append(current_task(task, home, reference, request.task_flags))
    return found


def _has_its_own(suite: Suite, name: str) -> bool:
    return suite.roots[0] != BUILT_IN and name in Suite(suite.roots[:1]).names("task")


def _by_stored_name(given: Sequence[str], names: list[str]) -> dict[str, str]:
    if len(given) == len(names) == 1:
        return {names[0]: given[0]}
    chosen = {Path(reference).name.removesuffix(".toml"): reference for reference in given}
    if unknown := sorted(chosen.keys() - names):
        hint = suggestion(unknown[0], names)
        raise DefinitionError(f'--task: the run has no task named "{unknown[0]}"{hint}')
    return chosen


def current_task(stored: Task, suite: Suite, reference: str, given: TaskFlags) -> CurrentTask:
    # The files that these two flags named may be gone, and their contents are on record anyway.
    flags = given.model_copy(update=dict.fromkeys(_FILE_FLAGS))
    current, path = load_task(suite, reference, flags), suite.find("task", reference)
    cases = {case.id: case for case in current.cases}
    changes = {name: getattr(current, name) for name in CHECK_FIELDS}
    changes["cases"] = [_with_new_columns(case, cases.get(case.id)) for case in stored.cases]
    task = stored.model_copy(update=changes)
    needed = {slot[1] for slot in argument_slots(current) if current.cases or slot[1] == MARKER}
    for case in task.every_case():
        if missing := needed - values_of(task, case, MARKER if uses(task, MARKER) else None).keys():
            raise DefinitionError(
                f"{shown(path)}: its validators need {{{{{min(missing)}}}}}, for which the run "
                f"holds no value{f' in case {case.id}' if case else ''}; start a new run"
            )
    parts = ["prompt", "system_prompt", "conversation"]
    parts += (part for part in _FILE_FLAGS if getattr(given, part) is None)
    different = [part for part in parts if getattr(stored, part) != getattr(current, part)]
    return CurrentTask(task, path, [*different, *_changed_cases(stored.cases, cases)])


def _agrees(stored: Case, current: Case) -> bool:
    same = (current.values.get(name, value) == value for name, value in stored.values.items())
    return all(same) and stored.request == current.request


def _with_new_columns(stored: Case, current: Case | None) -> Case:
    """A stricter validator may come with a column of its own, for what is still the same case."""
    if current and _agrees(stored, current):
        return stored.model_copy(update={"values": current.values | stored.values})
    return stored


def _changed_cases(stored: list[Case], current: dict[str, Case]) -> Iterator[str]:
    ids = [c.id for c in stored if c.id not in current or not _agrees(c, current[c.id])]
    if ids:
        yield f"case{'s' if len(ids) > 1 else ''} {', '.join(ids[:5])}{'...' if ids[5:] else ''}"


class ChangedAttempt(Record):
    task: str
    case: str | None
    phase: Phase
    repeat_index: int
    attempt_index: int
    launch: int
    request_number: int
    before: Outcome
    after: Outcome
    failures_before: list[Failure]
    failures_after: list[Failure]


class ChangedFigure(Record):
    task: str | None
    """None for the run as a whole."""
    name: str
    before: JsonValue
    after: JsonValue


class Changes(Record):
    attempts_judged: int
    attempts: list[ChangedAttempt]
    figures: list[ChangedFigure]


def _revise(
    manifest: Manifest, current: Manifest, pairs: Iterable[tuple[Attempt, Attempt]], run_dir: str
) -> tuple[Result, Changes]:
    """Each pair is an attempt as it was stored and as it is checked now."""
    old_rows, new_rows, changed = [], [], []
    for old, new in pairs:
        old_rows.append(Row.of(old))
        new_rows.append(old_rows[-1] if new is old else Row.of(new))
        if old.outcome != new.outcome:
            changed.append(_changed_attempt(old, new))
    counted, surplus = _under_current_verdicts(new_rows, manifest.definitions.plan.retry_until_pass)
    # A repeat stopped at its accepted attempt. If that falls, there is no retry to wait for.
    closed = {(r.task, r.repeat_index) for r in old_rows if r.measured and r.outcome == "accepted"}
    before = result_of(manifest, old_rows, run_dir)
    after = result_of(_with_soak_completed(current, new_rows), counted, run_dir, closed)
    changes = Changes(
        attempts_judged=sum(row.judged for row in new_rows),
        attempts=changed,
        figures=list(_changed_figures(before, after)),
    )
    notes = [*_about_surplus(surplus), *after.notes]
    return after.model_copy(update={"runtime": before.runtime, "notes": notes}), changes


def _with_soak_completed(manifest: Manifest, rows: list[Row]) -> Manifest:
    """A soak run that lasted its time is complete, even if its last retry is now left out."""
    plan = manifest.definitions.plan
    if plan.duration_s is None or time_left_s(plan, rows):
        return manifest
    completed = plan.model_copy(update={"duration_s": math.ulp(0)})  # at 0 it would be no soak run
    definitions = manifest.definitions.model_copy(update={"plan": completed})
    return manifest.model_copy(update={"definitions": definitions})


def _changed_attempt(old: Attempt, new: Attempt) -> ChangedAttempt:
    return ChangedAttempt(
        **old.model_dump(include=set(ChangedAttempt.model_fields)),
        before=old.outcome,
        after=new.outcome,
        failures_before=old.validation.failures,
        failures_after=new.validation.failures,
    )


def _under_current_verdicts(rows: list[Row], cap: int) -> tuple[list[Row], list[Row]]:
    """The attempts that the new verdicts would have led to, and the retries that they would not."""
    counted, surplus = [], []
    used: Counter[Repeat] = Counter()
    for row in rows:
        repeat = row.task, row.repeat_index
        if not (row.measured and row.judged):
            counted.append(row)
        elif used[repeat] >= cap:
            surplus.append(row)
        else:
            # An attempt that a check error left unjudged shares its index with the next one.
            counted.append(replace(row, attempt_index=used[repeat]))
            used[repeat] = cap if row.outcome == "accepted" else used[repeat] + 1
    return counted, surplus


def _about_surplus(surplus: list[Row]) -> Iterator[Note]:
    if surplus:
        codes = sorted({failure.code for row in surplus for failure in row.failures})
        yield Note(
            code="retries_left_out",
            message=f"left out of the figures: {plural(len(surplus), 'attempt')} that today's "
            "verdicts would not have called for" + (f", with {', '.join(codes)}" if codes else ""),
        )


def _changed_figures(before: Result, after: Result) -> Iterator[ChangedFigure]:
    for task in [None, *before.tasks]:
        old, new = (_figures(r if task is None else r.tasks[task]) for r in (before, after))
        for name, value in old.items():
            if value != new[name]:
                yield ChangedFigure(task=task, name=name, before=value, after=new[name])


def _figures(result: Result | TaskResult) -> dict[str, JsonValue]:
    figures = {"status": result.status, **result.metrics.model_dump(mode="json")}
    if isinstance(result, TaskResult):
        for level, stability in result.stability.items():
            figures |= {f"stability.{level}.{name}": value for name, value in stability}
    return figures


RECHECKS = "rechecks"


class Recheck(Result):
    changes: Changes
    rechecked_at: str
    laneproof_version: str
    judged_by: dict[str, dict[str, JsonValue]]
    """For each task: its current file, and its validators (by hash), check settings and pins."""
    saved_as: str | None


def recheck(
    run_dir: Path, suite: str | None = None, tasks: Sequence[str] = (), *, context: Context
) -> Recheck:
    run = StoredRun(run_dir)
    manifest = run.manifest()
    found = current_tasks(manifest, suite, tasks)
    current = _current_manifest(manifest, [each.task for each in found])
    with context.start_checker(
        current.definitions.tasks, current.definitions.lane.model
    ) as checker:
        if (launch := manifest.last_started()) and launch.engine:
            checker.learn_special_tokens(launch.engine.special_tokens)
        pairs = rechecked_attempts(run, current.definitions.tasks, checker, context.observer)
        result, changes = _revise(manifest, current, pairs, str(run.folder))
    now = datetime.now(UTC)
    path = run.folder / RECHECKS / f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}.json"
    report = Recheck(
        **{**dict(result), "notes": [*_about_changed_inputs(found), *result.notes]},
        changes=changes,
        rechecked_at=now.isoformat(timespec="seconds"),
        laneproof_version=laneproof.__version__,
        judged_by={each.task.name: _checks_of(each) for each in found},
        saved_as=str(path),
    )
    try:
        disk.replace(path, report.model_dump_json(indent=2) + "\n")
    except StoreError as error:
        notes = [*report.notes, Note(code="recheck_not_saved", message=str(error))]
        return report.model_copy(update={"saved_as": None, "notes": notes})
    return report


def _current_manifest(manifest: Manifest, tasks: list[Task]) -> Manifest:
    """A check's error is cleared, since its attempt is checked again."""
    launches = list(manifest.launches)
    if launches and launches[-1].error and launches[-1].error.source == "check":
        launches[-1] = launches[-1].model_copy(update={"error": None})
    own = [task for task in manifest.definitions.tasks if task.name in (FREE, SAMPLED)]
    definitions = manifest.definitions.model_copy(update={"tasks": [*tasks, *own]})
    return manifest.model_copy(update={"definitions": definitions, "launches": launches})


def rechecked_attempts(
    run: StoredRun, tasks: list[Task], checker: CheckerProcess, observer: Observer
) -> Iterator[tuple[Attempt, Attempt]]:
    known = {(task.name, case and case.id) for task in tasks for case in task.every_case()}
    verdicts: dict[str, Validation] = {}
    for count, attempt in enumerate(run.attempts(), 1):
        place = f"{shown(run.folder)}, request {attempt.request_number} of launch {attempt.launch}"
        if (attempt.task, attempt.case) not in known:
            raise DefinitionError(f"{place}: damaged: its task or case is not in the manifest")
        if attempt.outcome == "engine_error":
            yield attempt, attempt
            continue
        observer.doing(f"judging attempt {count}")
        key = sha256_text(attempt.model_dump_json(include=set(Sample.model_fields)))
        if key not in verdicts:
            try:
                verdicts[key] = checker.check(attempt)
            except CheckError as error:
                raise CheckError(f"{place}: {error}", code=error.code, log=error.log) from None
        yield attempt, attempt.model_copy(update={"validation": verdicts[key], "error": None})


def _about_changed_inputs(found: list[CurrentTask]) -> Iterator[Note]:
    for each in found:
        if each.changed_inputs:
            yield Note(
                code="question_changed",
                message=f"{shown(each.path)} now asks another question "
                f"({', '.join(each.changed_inputs)}); the outputs answer the run's own, and its "
                "case values were kept",
            )


def _checks_of(found: CurrentTask) -> dict[str, JsonValue]:
    checks = found.task.model_dump(mode="json", include=set(CHECK_FIELDS))
    for use in checks["validators"]:
        del use["file"]["text"]
    return {"file": str(found.path), "sha256": sha256_json(checks), **checks}
