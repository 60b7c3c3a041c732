"""Making a baseline: the reference answers what `compare` and `promote` first ask, and the
scenarios."""

import shutil
from pathlib import Path
from typing import Self

from laneproof.definitions.files import shown
from laneproof.definitions.lane_file import load_lane
from laneproof.definitions.request import Definitions, Plan, RunRequest, load_tasks
from laneproof.definitions.suite import Suite
from laneproof.engines.fingerprint import OWN_CACHES
from laneproof.errors import DefinitionError
from laneproof.fidelity.baseline import ITS_RUN, Baseline, baseline_named, seal
from laneproof.fidelity.compare import with_probes
from laneproof.fidelity.controls import launch_controls, measure_noise
from laneproof.fidelity.records import BROKEN, REFERENCE, Fidelity, NoiseFloor
from laneproof.metrics.summary import runtime_of
from laneproof.promotion.plan import PromotionRequest, promoted_tasks, with_own_cache
from laneproof.promotion.policy import Policy
from laneproof.promotion.records import SCREEN_AUDIT, Step
from laneproof.promotion.reference import objections
from laneproof.promotion.state import StepRun
from laneproof.promotion.steps import Planner
from laneproof.records import disk
from laneproof.records.attempt import Problem
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Note, Runtime
from laneproof.records.store import StoredRun
from laneproof.runner.contact import with_its_engine
from laneproof.runner.context import Context
from laneproof.runner.launch import launched
from laneproof.runner.setup import Setup


class Measurement(Record):
    """What `baseline --json` prints."""

    format_version: int = FORMAT_VERSION
    passed: bool
    """If not, the folder holds only the evidence of why, and is no baseline."""
    reasons: list[Note]
    interrupted: bool
    error: Problem | None
    run_dir: str
    runtime: Runtime
    fingerprint: str | None
    tasks: list[str]
    outputs: int
    tokens: int
    noise_floor: NoiseFloor

    @classmethod
    def of(cls, baseline: Baseline, causes: list[str] | None = None) -> Self:
        """`causes` say why it is none."""
        found, launch = baseline.verdict_on(), baseline.launch
        return cls(
            passed=not causes,
            reasons=[Note(code=BROKEN, message=cause) for cause in causes or ()],
            interrupted=launch.ending == "interrupted",
            error=launch.error,
            run_dir=str(baseline.folder),
            runtime=runtime_of(baseline.manifest),
            fingerprint=launch.fingerprint,
            tasks=[*dict.fromkeys(attempt.task for attempt in baseline.attempts)],
            outputs=found.coverage.outputs,
            tokens=sum(sum(roles.values()) for roles in found.coverage.tasks.values()),
            noise_floor=found.noise_floor,
        )


def measure(
    request: RunRequest, policy: str | Policy | None, folder: Path, context: Context
) -> Measurement:
    """`request` names the reference and the tasks. `policy` is that of the promotions to come."""
    folder = folder.absolute()
    disk.refuse_unless_empty(folder, "delete it")
    setup, known = _setup(with_its_engine(request, context.observer), policy, folder)
    context.observer.say(f"Baseline folder: {shown(folder)}")

    def so_far() -> Baseline:
        return Baseline.of(folder, StoredRun(folder / ITS_RUN))

    def verdicts() -> list[Fidelity]:
        """Every control is wanted, for any of them may share a setting with a lane to come."""
        found = so_far().verdict_on()
        # Rounding builds up with length, so they score the long contexts too.
        ladders = {
            name: own.model_copy(update={"status": "in doubt"})
            for name, own in found.noise_floor.scenarios.items()
            if name == "long_context"
        }
        floor = found.noise_floor.model_copy(update={"wants_controls": True, "scenarios": ladders})
        return [found.model_copy(update={"noise_floor": floor})]

    with launched(setup, folder / ITS_RUN, context, with_result=False) as launch:
        launch.start()
        launch.run()
        launch.score([launch.store], runners_up=True)
        measure_noise(launch, [], verdicts)
    try:
        if not _causes(so_far(), known, is_final=False):
            launch_controls(launch, [], verdicts, context)
    finally:
        shutil.rmtree(folder / OWN_CACHES, ignore_errors=True)
    if not (causes := _causes(made := so_far(), known, is_final=True)):
        seal(folder)
    return Measurement.of(made, causes)


def _setup(asked: RunRequest, given: str | Policy | None, folder: Path) -> tuple[Setup, Step]:
    """With the step that names its known answers."""
    promotion = PromotionRequest(candidate=asked, reference=asked, policy=given or Policy())
    suite, (policy, policy_file) = Suite.at(asked.suite), promotion.anchored().read_policy()
    if baseline_named(asked.lane, suite):
        raise DefinitionError(f"{asked.lane}: is a folder; name the lane to make a baseline of")
    lane = load_lane(suite, asked.lane, asked.lane_flags)
    lane = with_own_cache(lane, lane, folder / OWN_CACHES / REFERENCE)
    tasks_promoted = promoted_tasks(suite, asked, policy, policy_file)[0]
    planner = Planner(policy, tasks_promoted, suite, policy_file)
    screen, known, main = [*planner.steps([])][:3]
    assert known.name == SCREEN_AUDIT
    compared = with_probes(asked, None)
    of_scenarios = {name: 0 for name, count in main.plan.repeats_of.items() if not count}
    tasks = {name: planner.tasks[name] for name in [*screen.plan.repeats_of, *of_scenarios]}
    tasks |= {task.name: task for task in load_tasks(suite, compared)}
    # Whether the model passes a task is no concern of a baseline's.
    bare = [task.model_copy(update={"validators": [], "pins": []}) for task in tasks.values()]
    questions = [planner.tasks[name] for name in known.plan.repeats_of]
    repeats = (
        of_scenarios | screen.plan.repeats_of | compared.plan.repeats_of | known.plan.repeats_of
    )
    plan = Plan(warmup_runs=0, repeats_of=repeats, logprobs=True, scenarios=main.plan.scenarios)
    definitions = Definitions(lane=lane, tasks=[*questions, *bare], plan=plan)
    return Setup(asked, definitions, is_scoring=True), known


def _causes(baseline: Baseline, known: Step, *, is_final: bool) -> list[str]:
    """Why the reference could judge no lane. Until its controls are heard, noise is no cause."""
    if (ending := baseline.launch.ending) != "finished":
        return [baseline.launch.error.message if baseline.launch.error else f"it was {ending}"]
    run = StepRun(ITS_RUN, known, baseline.manifest, baseline.attempts, [])
    found = baseline.verdict_on()
    is_broken = found.fidelity == "corrupted" or any(r.code == BROKEN for r in found.reasons)
    is_sure = is_final or not found.noise_floor.wants_controls
    return [
        *objections([run]),
        *(reason.message for reason in found.reasons if is_broken and is_sure),
    ]
