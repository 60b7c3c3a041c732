"""Auditing a stored run. An audit is itself a short run of the reference, with scores beside it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import load_lane
from laneproof.definitions.request import Definitions, Plan, RunRequest
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import Task
from laneproof.errors import DefinitionError
from laneproof.fidelity.assessment import assess
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import FAILING_VERDICTS, Fidelity, Strictness
from laneproof.records import disk
from laneproof.records.scores import output_key
from laneproof.records.store import MANIFEST, StoredRun, new_run_id
from laneproof.runner.context import Context
from laneproof.runner.launch import ActiveLaunch, launched
from laneproof.runner.setup import Setup

AUDITS = "audits"
FIDELITY = "fidelity.json"

_TOKENS_A_REQUEST = 64


@dataclass(frozen=True)
class _OwnShare:
    """How much the reference writes for its noise floor, as a share of what is audited."""

    share: float
    least: int
    most: int

    def tokens(self, audited: int) -> int:
        return min(max(int(audited * self.share), self.least), self.most)


# Generating is the slow part, so most of it waits until there is a failure to be sure of.
_AT_FIRST, _BEFORE_FAILING = _OwnShare(0.15, 12, 256), _OwnShare(0.4, 32, 1024)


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
    own = StoredRun(audit_dir or run.folder / AUDITS / new_run_id(lane.name))
    if (own.folder / MANIFEST).exists() or (own.folder / FIDELITY).exists():
        raise DefinitionError(f"{shown(own.folder)}: already holds a run; choose another folder")

    def verdict() -> Fidelity:
        return assess_stored(run, [own, *others], strictness)

    with launched(setup, own.folder, context, with_result=False) as launch:
        context.observer.say(f"Audit folder: {shown(own.folder)}")
        launch.start(expect=others[0].manifest().last_started() if others else None)
        launch.score([run, *others])
        measure_noise(launch, [run], lambda: verdict().fidelity in FAILING_VERDICTS)
    return saved(verdict(), own.folder)


def measure_noise(
    reference: ActiveLaunch, audited: Sequence[StoredRun], is_failing: Callable[[], bool]
) -> None:
    """Has the reference write and score output of its own: a little, and more if a lane fails."""
    if not reference.engine.info.capabilities.score:
        return
    distinct = {output_key(a): a.tokens or 0 for run in audited for a in run.attempts()}
    attempts, written = reference.attempts, 0
    turns = ((task, index) for index in itertools.count() for task in attempts.definitions.tasks)
    for share in (_AT_FIRST, _BEFORE_FAILING):
        reference.observer.doing("measuring the reference's own noise")
        while (wanted := share.tokens(sum(distinct.values())) - written) > 0:
            task, index = next(turns)
            budget = min(task.max_tokens, wanted, _TOKENS_A_REQUEST)
            prepared = attempts.prepare(task.model_copy(update={"max_tokens": budget}))
            written += attempts.ask_for_logprobs(prepared, index, budget).tokens or budget
        reference.score([reference.store])
        if not is_failing():
            return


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
    request: RunRequest, lane: Lane, runs: Sequence[StoredRun], questions: Sequence[Task] = ()
) -> Setup:
    """The runs' own prompts, without their validators: code that came with a run is never run.

    The reference first answers each case of the `questions` once.
    """
    bare: dict[str, object] = {"validators": [], "pins": [], "grammar": None}
    stored = (task for run in runs for task in run.manifest().definitions.tasks)
    tasks = {task.name: task.model_copy(update=bare) for task in stored}
    repeats = dict.fromkeys(tasks, 0) | {task.name: len(task.every_case()) for task in questions}
    plan = Plan(warmup_runs=0, repeats_of=repeats)
    definitions = Definitions(lane=lane, tasks=[*tasks.values(), *questions], plan=plan)
    return Setup(request, definitions, is_scoring=True)
