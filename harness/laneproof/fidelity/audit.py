"""Auditing a stored run. An audit is itself a short run of the reference, with scores beside it."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import load_lane
from laneproof.definitions.request import Definitions, Plan, RunRequest
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import Task
from laneproof.engines.fingerprint import changed_in
from laneproof.errors import DefinitionError
from laneproof.fidelity.assessment import assess
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import FAILING_VERDICTS, Fidelity, Strictness
from laneproof.records import disk
from laneproof.records.manifest import Launch
from laneproof.records.scores import output_key
from laneproof.records.store import MANIFEST, RunStore, StoredRun, new_run_id
from laneproof.runner.attempts import Attempts
from laneproof.runner.launch import Launcher
from laneproof.runner.observer import Observer
from laneproof.runner.repeats import Work
from laneproof.runner.scoring import Scorer
from laneproof.runner.setup import Setup

AUDITS = "audits"
FIDELITY = "fidelity.json"

_TOKENS_A_REQUEST = 64


@dataclass(frozen=True)
class _Sample:
    """How much the reference writes for its noise floor, as a share of what is audited."""

    share: float
    least: int
    most: int

    def tokens(self, audited: int) -> int:
        return min(max(int(audited * self.share), self.least), self.most)


# Generating is the slow part, so most of it waits until there is an accusation to be sure of.
_AT_FIRST, _BEFORE_ACCUSING = _Sample(0.15, 12, 256), _Sample(0.4, 32, 1024)


def audit(
    run_dir: Path,
    reference: RunRequest,
    strictness: Strictness | None = None,
    audit_dir: Path | None = None,
    observer: Observer | None = None,
    command: Sequence[str] = (),
    beside: Path | None = None,
) -> Fidelity:
    """`reference` names a lane. `beside` is a stored run of that lane, to compare with."""
    strictness, observer = strictness or Strictness(), observer or Observer()
    run, others = StoredRun(run_dir), [StoredRun(beside)] if beside else []
    reference = reference.in_its_suite()
    run.manifest()  # so that a folder which is no run is the first thing said
    lane = load_lane(Suite.at(reference.suite), reference.lane, reference.lane_flags)
    setup = reference_setup(reference, lane, [run])
    folder = audit_dir or run.folder / AUDITS / new_run_id(lane.name)
    if (folder / MANIFEST).exists() or (folder / FIDELITY).exists():
        raise DefinitionError(f"{shown(folder)}: already holds a run; choose another folder")

    def verdict(store: StoredRun) -> Fidelity:
        return judge_stored(run, [store, *others], strictness)

    def accuses(store: StoredRun) -> bool:
        return verdict(store).fidelity in FAILING_VERDICTS

    scored = score_runs([run], setup, folder, accuses, observer, command, own=others)
    return saved(verdict(scored), scored.folder)


def score_runs(
    runs: Sequence[StoredRun],
    setup: Setup,
    folder: Path,
    accuses: Callable[[StoredRun], bool],
    observer: Observer,
    command: Sequence[str] = (),
    own: Sequence[StoredRun] = (),
    done: Iterable[str] = (),
    refused: Callable[[StoredRun, DefinitionError], None] | None = None,
) -> StoredRun:
    """One launch of a reference, which scores `runs` and measures its own noise in `folder`.

    `accuses` says whether the scores there so far speak against a lane. `own` are stored runs of
    the reference itself, and `done` the keys of outputs that it need not score again. With
    `refused`, a run that the reference cannot take is reported there, and the rest are scored.
    """
    manifest = setup.new_manifest(command)
    distinct = {output_key(a): a.tokens or 0 for run in runs for a in run.attempts()}

    def score(attempts: Attempts, store: RunStore) -> None:
        for other in own:
            _refuse_another_lane(other, attempts.launch)
        if not attempts.engine.info.capabilities.score:
            return
        scorer = Scorer(attempts.engine, store, observer, done)
        for run in [*runs, *own]:
            try:
                scorer.score_run(run)
            except DefinitionError as error:
                if not refused:
                    raise
                refused(run, error)
        noise = _OwnOutput(attempts, observer)
        for sample in (_AT_FIRST, _BEFORE_ACCUSING):
            noise.write_up_to(sample.tokens(sum(distinct.values())))
            scorer.score_run(store)
            if not accuses(store):
                return

    work = Work.left(setup.definitions, [])
    with setup.judge() as judge, contextlib.closing(RunStore.create(folder, manifest)) as store:
        observer.say(f"Audit folder: {shown(store.folder)}")
        Launcher(store, manifest, setup).run(work, judge, observer, score)
    return StoredRun(folder)


def _refuse_another_lane(run: StoredRun, launch: Launch) -> None:
    """Its lane's file may have been edited since, even into the candidate."""
    then = run.manifest().last_started()
    if then and (changed := changed_in(then.fingerprint_parts, launch.fingerprint_parts)):
        raise DefinitionError(
            f"{shown(run.folder)}: its lane is no longer what it ran, and differs in "
            f"{changed}; name a reference with audit --reference",
            code="reference_changed",
        )


def evidence_of(run: StoredRun) -> Evidence:
    return Evidence.of(str(run.folder), run.manifest(), run.attempts())


def judge_stored(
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
    return Setup(request, Definitions(lane=lane, tasks=[*tasks.values(), *questions], plan=plan))


class _OwnOutput:
    """The reference's answers to the run's prompts, taking the tasks and their cases in turn."""

    def __init__(self, attempts: Attempts, observer: Observer) -> None:
        self._attempts, self._observer, self._written = attempts, observer, 0
        tasks = attempts.definitions.tasks
        self._turns = ((task, index) for index in itertools.count() for task in tasks)

    def write_up_to(self, tokens: int) -> None:
        self._observer.doing("measuring the reference's own noise")
        while self._written < tokens:
            task, index = next(self._turns)
            budget = min(task.max_tokens, tokens - self._written, _TOKENS_A_REQUEST)
            ready = self._attempts.prepare(task.model_copy(update={"max_tokens": budget}))
            attempt = self._attempts.ask_for_logprobs(ready, index, budget)
            self._written += attempt.tokens or budget
