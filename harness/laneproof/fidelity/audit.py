"""Auditing a stored run. An audit is itself a short run of the reference, with scores beside it."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.request import Definitions, Plan, RunRequest
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import Task
from laneproof.errors import LANE_CHANGED, DefinitionError
from laneproof.fidelity.assessment import assess
from laneproof.fidelity.baseline import Baseline, load_reference
from laneproof.fidelity.controls import Judge, measure_noise
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.kept import recall_or_launch_controls
from laneproof.fidelity.records import FAILING_VERDICTS, Fidelity, Strictness
from laneproof.records import disk
from laneproof.records.manifest import Launch
from laneproof.records.store import MANIFEST, StoredRun, new_run_id, scores_of
from laneproof.runner.contact import with_its_engine
from laneproof.runner.context import Context
from laneproof.runner.dates import on_the_day_of
from laneproof.runner.launch import ActiveLaunch, launched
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
    """`reference` names a lane or a baseline. `beside` is a stored run of that lane."""
    run, others = StoredRun(run_dir), [StoredRun(beside)] if beside else []
    run.manifest()  # so that a folder which is no run is the first thing said
    reference = with_its_engine(reference, context.observer)
    lane, baseline = load_reference(Suite.at(reference.suite), reference.lane, reference.lane_flags)
    setup = reference_setup(reference, lane, [run])
    own = new_audit(run, lane, audit_dir)

    def verdict() -> Fidelity:
        return assess_stored(run, [own, *others], strictness)

    if baseline:
        context = on_the_day_of(run.attempts(), context)
        with contextlib.suppress(KeyboardInterrupt):
            audit_against(baseline, setup, [run], own.folder, lambda: [verdict()], context)
        return saved(verdict(), own.folder)
    with launched(setup, own.folder, context, with_result=False) as launch:
        context.observer.say(f"Audit folder: {shown(own.folder)}")
        launch.start(expect=others[0].manifest().last_started() if others else None)
        launch.score([run, *others])
        measure_noise(launch, [run], lambda: [verdict()])
    with contextlib.suppress(KeyboardInterrupt):
        recall_or_launch_controls(launch, [run], lambda: [verdict()], context)
    return saved(verdict(), own.folder)


def new_audit(run: StoredRun, reference: Lane, folder: Path | None) -> StoredRun:
    own = StoredRun(folder or run.folder / AUDITS / new_run_id(reference.name))
    if (own.folder / MANIFEST).exists() or (own.folder / FIDELITY).exists():
        raise DefinitionError(f"{shown(own.folder)}: already holds a run; choose another folder")
    return own


def audit_against(
    baseline: Baseline,
    setup: Setup,
    runs: Sequence[StoredRun],
    folder: Path,
    judge: Judge,
    context: Context,
    score: Callable[[ActiveLaunch, Sequence[StoredRun]], None] = ActiveLaunch.score,
) -> Launch | None:
    """Copies the baseline to `folder`, and adds a launch of its lane only if a verdict needs one.

    Raises if the baseline is stale or foreign, and at Ctrl-C.
    """
    baseline = baseline.for_runs(runs)
    baseline.copy_to(folder, [run.manifest() for run in runs])
    if all(_is_settled(found, baseline.has_scored(runs)) for found in judge() if found):
        context.observer.say("The baseline is enough, and its lane is not started")
        return None
    lanes = (run.manifest().definitions.lane for run in runs)
    if any(map(setup.definitions.lane.shares_a_server_with, lanes)):
        context.observer.say(
            "The baseline was made at the candidate's own address, and a lane cannot score itself. "
            "Once the reference runs again, name its URL in `laneproof audit RUN --reference URL`"
        )
        return None
    context = baseline.fitting(context)
    with launched(setup, folder, context, with_result=False, again=True) as launch:
        baseline.start(launch)
        score(launch, runs)
        measure_noise(launch, runs, judge)
    if (error := launch.record.error) and error.code == LANE_CHANGED:
        raise DefinitionError(error.message, code=error.code)
    recall_or_launch_controls(launch, runs, judge, context)
    return launch.record


def _is_settled(found: Fidelity, is_scored: bool) -> bool:
    """The baseline has heard every control of its own precision."""
    is_sure = not found.noise_floor.wants_controls
    if found.passed or (found.fidelity == "corrupted" and is_sure):
        return True
    return is_scored and (is_sure or found.fidelity in FAILING_VERDICTS)


def evidence_of(run: StoredRun) -> Evidence:
    return Evidence.of(str(run.folder), run.manifest(), run.attempts())


def assess_stored(
    candidate: StoredRun, references: Sequence[StoredRun], strictness: Strictness
) -> Fidelity:
    """Needs no engine. The first of the `references` holds the scores."""
    scores = scores_of(*references[:1])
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
