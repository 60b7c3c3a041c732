"""Writing out what derives from a run's evidence, without overwriting another run's."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.request import RunRequest
from laneproof.definitions.task import Task
from laneproof.errors import DefinitionError, StoreError
from laneproof.metrics.summary import summarise
from laneproof.records import disk
from laneproof.records.attempt import Attempt, Problem
from laneproof.records.manifest import Manifest
from laneproof.records.result import Result
from laneproof.records.store import ATTEMPTS, ENGINE_LOG, MANIFEST, OUTPUTS, RESULT, StoredRun
from laneproof.runner.setup import Setup

_SUFFIXES = {"text": ".txt", "json": ".json", "html": ".html"}
_REJECTED = "rejected"


def refuse_taken(request: RunRequest, run_id: str, tasks: list[Task], own: Path) -> None:
    """Said before the engine starts, when choosing another place costs nothing."""
    if request.out:
        out = Path(request.out)
        if own.is_relative_to(out):
            raise DefinitionError(f"--out {shown(out)}: is the run's folder; name a file")
        if out.name in (MANIFEST, ATTEMPTS, ENGINE_LOG) or not _may_write(out, run_id):
            raise DefinitionError(f"--out {shown(out)}: exists, and a result is never overwritten")
        _refuse_unwritable("--out", out.parent)
    if request.sites_dir:
        sites = Path(request.sites_dir)
        _refuse_unwritable("--sites-dir", sites)
        names = re.compile(rf"({'|'.join(re.escape(task.name) for task in tasks)})-\d+[.-]")
        for path in [*sites.glob("*"), *sites.glob(f"{_REJECTED}/*")]:
            ours = own / OUTPUTS / path.relative_to(sites)
            if names.match(path.name) and not (ours.is_file() and _holds(path, ours.read_bytes())):
                raise DefinitionError(
                    f"--sites-dir {shown(sites)}: holds another run's {path.name}"
                )


def _refuse_unwritable(flag: str, folder: Path) -> None:
    existing = next(path for path in [folder, *folder.parents] if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise DefinitionError(f"{flag}: {shown(existing)} is not a folder that can be written in")


def _may_write(out: Path, run_id: str) -> bool:
    """A run may replace its own result, and that of a run which failed before it measured."""
    if not out.exists():
        return True
    try:
        result = json.loads(out.read_bytes())
        return bool(
            result["run_id"] == run_id or not result["metrics"]["all_attempt_decode_elapsed_s"]
        )
    except (OSError, ValueError, LookupError, TypeError):
        return False


def publish(run: StoredRun, manifest: Manifest, setup: Setup) -> Result:
    """The run's result. One that could not be written out is no pass."""
    result = summarise(manifest, run.attempts(), str(run.folder))
    try:
        _write(run, setup.request, setup.definitions.tasks, result)
    except StoreError as error:
        problem = result.error or Problem.of(error)
        return result.model_copy(update={"passed": False, "status": "incomplete", "error": problem})
    return result


def _write(run: StoredRun, request: RunRequest, tasks: list[Task], result: Result) -> None:
    text = result.model_dump_json(indent=2) + "\n"
    disk.replace(run.folder / RESULT, text)
    _write_outputs(run.attempts(), tasks, run.folder / OUTPUTS)
    if request.out:
        if not _may_write(Path(request.out), result.run_id):
            raise StoreError(f"--out {shown(Path(request.out))}: another run has written it since")
        disk.replace(Path(request.out), text)
    if request.sites_dir:
        _write_outputs(run.attempts(), tasks, Path(request.sites_dir))


def output_name(attempt: Attempt, task: Task) -> str:
    """Only accepted outputs lie at the top, so that the folder can be served or globbed."""
    stem, suffix = f"{attempt.task}-{attempt.repeat_index:03}", _SUFFIXES[task.format]
    if attempt.outcome == "accepted":
        return stem + suffix
    return f"{_REJECTED}/{stem}-attempt{attempt.attempt_index}{suffix}"


def _write_outputs(attempts: Iterable[Attempt], tasks: list[Task], folder: Path) -> None:
    by_name = {task.name: task for task in tasks}
    for attempt in attempts:
        if attempt.phase == "measured" and not attempt.error:
            path = folder / output_name(attempt, by_name[attempt.task])
            text = attempt.prompt.prefill + attempt.text
            if not path.exists():
                disk.replace(path, text, durable=False)
            elif not _holds(path, text.encode()):
                raise StoreError(f"{shown(path)}: holds something else, and was left as it is")


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
