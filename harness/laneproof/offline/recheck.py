"""Judging a stored run again, by today's checks and validators. Its own files are only read."""

import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import JsonValue

import laneproof
from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.files import shown
from laneproof.definitions.task import Task
from laneproof.errors import CheckError, DefinitionError, StoreError
from laneproof.hashing import sha256_json, sha256_text
from laneproof.offline.current_tasks import JUDGES, TodaysTask, todays_tasks
from laneproof.offline.revision import Changes, revise
from laneproof.records import disk
from laneproof.records.attempt import Attempt, Sample
from laneproof.records.manifest import Manifest
from laneproof.records.result import Note, Result
from laneproof.records.store import StoredRun
from laneproof.records.validation import Validation
from laneproof.runner.observer import Observer

RECHECKS = "rechecks"


class Recheck(Result):
    changes: Changes
    rechecked_at: str
    laneproof_version: str
    judged_by: dict[str, dict[str, JsonValue]]
    """For each task: today's file, and its validators (by hash), check settings and pins."""
    saved_as: str | None


def recheck(
    run_dir: Path,
    suite: str | None = None,
    tasks: Sequence[str] = (),
    observer: Observer | None = None,
) -> Recheck:
    run = StoredRun(run_dir)
    manifest = run.manifest()
    found = todays_tasks(manifest, suite, tasks)
    today = _manifest_today(manifest, [each.task for each in found])
    with CheckerProcess(today.definitions.tasks, today.definitions.lane.model) as judge:
        if (launch := manifest.last_started()) and launch.engine:
            judge.learn_special_tokens(launch.engine.special_tokens)
        pairs = judged_again(run, today.definitions.tasks, judge, observer or Observer())
        result, changes = revise(manifest, today, pairs, str(run.folder))
    now = datetime.now(UTC)
    path = run.folder / RECHECKS / f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}.json"
    report = Recheck(
        **{**dict(result), "notes": [*_about_questions(found), *result.notes]},
        changes=changes,
        rechecked_at=now.isoformat(timespec="seconds"),
        laneproof_version=laneproof.__version__,
        judged_by={each.task.name: _judges(each) for each in found},
        saved_as=str(path),
    )
    try:
        disk.replace(path, report.model_dump_json(indent=2) + "\n")
    except StoreError as error:
        notes = [*report.notes, Note(code="recheck_not_saved", message=str(error))]
        return report.model_copy(update={"saved_as": None, "notes": notes})
    return report


def _manifest_today(manifest: Manifest, tasks: list[Task]) -> Manifest:
    """The error of a check no longer stands once its attempt has been judged."""
    launches = list(manifest.launches)
    if launches and launches[-1].error and launches[-1].error.source == "check":
        launches[-1] = launches[-1].model_copy(update={"error": None})
    definitions = manifest.definitions.model_copy(update={"tasks": tasks})
    return manifest.model_copy(update={"definitions": definitions, "launches": launches})


def judged_again(
    run: StoredRun, tasks: list[Task], judge: CheckerProcess, observer: Observer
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
                verdicts[key] = judge.check(attempt)
            except CheckError as error:
                raise CheckError(f"{place}: {error}", code=error.code, log=error.log) from None
        yield attempt, attempt.model_copy(update={"validation": verdicts[key], "error": None})


def _about_questions(found: list[TodaysTask]) -> Iterator[Note]:
    for each in found:
        if each.asks_otherwise:
            yield Note(
                code="question_changed",
                message=f"{shown(each.path)} now asks another question "
                f"({', '.join(each.asks_otherwise)}); the outputs answer the run's own, and its "
                "case values were kept",
            )


def _judges(found: TodaysTask) -> dict[str, JsonValue]:
    judges = found.task.model_dump(mode="json", include=set(JUDGES))
    for use in judges["validators"]:
        del use["file"]["text"]
    return {"file": str(found.path), "sha256": sha256_json(judges), **judges}
