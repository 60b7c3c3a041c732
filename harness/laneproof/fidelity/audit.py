"""Auditing a stored run. An audit is itself a short run of the reference, with scores beside it."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import load_lane
from laneproof.definitions.request import Definitions, Plan, RunRequest
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import Task
from laneproof.errors import DefinitionError
from laneproof.fidelity.assessment import assess
from laneproof.fidelity.controls import launch_controls, measure_noise
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import Fidelity, Strictness
from laneproof.records import disk
from laneproof.records.store import MANIFEST, StoredRun, new_run_id
from laneproof.runner.context import Context
from laneproof.runner.launch import launched
from laneproof.runner.setup import Setup

AUDITS = "audits"
FIDELITY = "fidelity.json"


def audit(
    run_dir: Path,
    reference: RunRequest,
    strictness: Strictness,
    audit_dir: Path | None,
    context: Context,
    beside: Path | None = None,
) -> Fidelity:
    """`reference` names a lane. `beside` is a stored run of that lane, to compare with."""
    run, others = StoredRun(run_dir), [StoredRun(beside)] if beside else []
    reference = reference.in_its_suite()
    run.manifest()  # so that a folder which is no run is the first thing said
    lane = load_lane(Suite.at(reference.suite), reference.lane, reference.lane_flags)
    setup = reference_setup(reference, lane, [run])
    own = new_audit(run, lane, audit_dir)

    def verdict() -> Fidelity:
        return assess_stored(run, [own, *others], strictness)

    with launched(setup, own.folder, context, with_result=False) as launch:
        context.observer.say(f"Audit folder: {shown(own.folder)}")
        launch.start(expect=others[0].manifest().last_started() if others else None)
        launch.score([run, *others])
        measure_noise(launch, [run], lambda: [verdict()])
    with contextlib.suppress(KeyboardInterrupt):
        launch_controls(launch, [run], lambda: [verdict()], context)
    return saved(verdict(), own.folder)


def new_audit(run: StoredRun, reference: Lane, folder: Path | None) -> StoredRun:
    own = StoredRun(folder or run.folder / AUDITS / new_run_id(reference.name))
    if (own.folder / MANIFEST).exists() or (own.folder / FIDELITY).exists():
        raise DefinitionError(f"{shown(own.folder)}: already holds a run; choose another folder")
    return own


def evidence_of(run: StoredRun) -> Evidence:
    return Evidence.of(str(run.folder), run.manifest(), run.attempts())


def assess_stored(
    candidate: StoredRun, references: Sequence[StoredRun], strictness: Strictness
) -> Fidelity:
    """Needs no engine. The first of the `references` holds the scores."""
    scores = {scored.key: scored for run in references[:1] for scored in run.scores()}
    return assess(evidence_of(candidate), list(map(evidence_of, references)), scores, strictness)


def saved(fidelity: Fidelity, folder: Path) -> Fidelity:
    if (folder / FIDELITY).exists():
        raise DefinitionError(f"{shown(folder / FIDELITY)}: exists, and is never overwritten")
    fidelity = fidelity.model_copy(update={"saved_as": str(folder / FIDELITY)})
    disk.replace(folder / FIDELITY, fidelity.model_dump_json(indent=2) + "\n")
    return fidelity


def reference_setup(
    request: RunRequest,
    lane: Lane,
    runs: Sequence[StoredRun],
    questions: Sequence[Task] = (),
    counts: Mapping[str, int] | None = None,
) -> Setup:
    """The runs' own prompts, without their validators: code that came with a run is never run.

    The reference first answers each case of the `questions` once, or as its `counts` say.
    """
    bare: dict[str, object] = {"validators": [], "pins": [], "grammar": None}
    stored = (task for run in runs for task in run.manifest().definitions.tasks)
    tasks = {task.name: task.model_copy(update=bare) for task in stored}
    repeats = dict.fromkeys(tasks, 0) | {task.name: len(task.every_case()) for task in questions}
    plan = Plan(warmup_runs=0, repeats_of={**repeats, **(counts or {})})
    definitions = Definitions(lane=lane, tasks=[*tasks.values(), *questions], plan=plan)
    return Setup(request, definitions, is_scoring=True)
