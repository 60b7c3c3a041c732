"""The launches that a sweep still owes: each lane's, and then the reference's."""

import contextlib
from collections.abc import Sequence
from functools import partial

from laneproof.analysis.fidelity.side_by_side import differing
from laneproof.analysis.ranking.audits import (
    audits_of,
    has_a_judge,
    launches_of,
    same_but_for_its_cache,
)
from laneproof.analysis.ranking.jobs import progress_of, stops_the_sweep
from laneproof.analysis.standing import CACHE_SETTINGS
from laneproof.analysis.summary import summarise
from laneproof.campaigns.sweep.caches import compiling_into, lanes_with_own_caches
from laneproof.checks.judge_process import JudgeProcess
from laneproof.definitions.lane import Lane
from laneproof.definitions.request import Definitions, RunRequest
from laneproof.definitions.sweep import SweepPlan
from laneproof.definitions.sweep_tasks import Job
from laneproof.errors import LANE_CHANGED, DefinitionError, LaneproofError
from laneproof.hashing import sha256_json
from laneproof.printable import plural
from laneproof.records import disk
from laneproof.records.attempt import Problem
from laneproof.records.fidelity import ACCUSATIONS
from laneproof.records.manifest import Launch, Manifest
from laneproof.records.scores import output_key
from laneproof.records.store import RunStore, StoredRun
from laneproof.records.sweep_store import UNSCORED, StoredSweep, Unscored
from laneproof.running.attempts import Attempts
from laneproof.running.audit import reference_setup, score_runs
from laneproof.running.launches import Launcher
from laneproof.running.observer import Observer
from laneproof.running.publishing import publish
from laneproof.running.repeats import Work
from laneproof.running.setup import Setup


class Stopped(Exception):
    """Nothing more can be measured until somebody has seen to the `problem`."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class Sweeper:
    def __init__(
        self,
        stored: StoredSweep,
        plan: SweepPlan,
        masked: SweepPlan,
        request: RunRequest,
        observer: Observer,
        command: Sequence[str],
    ) -> None:
        self._stored, self._plan, self._masked = stored, plan, masked
        self._request, self._observer, self._command = request, observer, command
        self._lanes = lanes_with_own_caches(plan, stored.caches)
        self._judge = JudgeProcess(plan.tasks())

    def close(self) -> None:
        self._judge.close()

    def run(self) -> None:
        lanes = range(len(self._plan.lanes))
        for round_ in range(self._plan.launches):
            # There and back, so that a machine which warms up favours no lane.
            for lane in reversed(lanes) if round_ % 2 else lanes:
                while jobs := self._owed(lane, round_):
                    self._launch(lane, round_, jobs)
        self._audit()

    def _owed(self, lane: int, round_: int) -> list[Job]:
        progress = progress_of(self._stored, self._plan, lane)
        return [self._plan.jobs[name] for name, own in progress.items() if own.owes(round_)]

    def _launch(self, lane: int, round_: int, jobs: list[Job]) -> None:
        plan = self._plan
        first, *others = (cell.name for cell in plan.cells if cell.lane == lane)
        number = f"{lane + 1}/{len(plan.lanes)}" + f", round {round_ + 1}" * (plan.launches > 1)
        self._observer.say(f"[{number}] {first}" + f", and {len(others)} more" * bool(others))
        setup = self._setup(lane, plan.probes, logprobs=True, warmup_runs=0, retry_until_pass=1)
        manifest, work = setup.new_manifest(self._command), Work.left(setup.definitions, [])
        folder = self._stored.new_launch(lane, round_)
        with contextlib.closing(RunStore.create(folder, manifest)) as store:
            measure = partial(self._measure, lane, jobs)
            ended = Launcher(store, manifest, setup).run(work, self._judge, self._observer, measure)
        self._see_to(_heeded(ended), "Blocked")

    def _measure(self, lane: int, jobs: list[Job], host: Attempts, probes: RunStore) -> None:
        self._refuse_another_lane(lane, host.launch)
        for job in jobs:
            setup = self._setup(lane, [job], concurrency=job.concurrency)
            manifest, folder = setup.new_manifest(self._command), probes.folder / job.task.name
            with contextlib.closing(RunStore.create(folder, manifest)) as store:
                work = Work.left(setup.definitions, [])
                ended = Launcher(store, manifest, setup).join(host, work, self._observer)
                result = summarise(ended, store.attempts(), str(folder))
                publish(store, self._request, [job.task], result)
            problem = _heeded(ended)
            self._see_to(problem, f"Blocked at {job.workload or job.task.name}")
            if problem and problem.source in ("engine", "check"):
                return

    def _see_to(self, problem: Problem | None, heading: str) -> None:
        if problem:
            self._observer.say(f"{heading}: {problem.message}")
        if problem and problem.source == "check":  # the judge may have been killed
            self._judge.close()
            self._judge = JudgeProcess(self._plan.tasks())

    def _setup(self, lane: int, jobs: list[Job], **changes: object) -> Setup:
        repeats = {job.task.name: job.repeat for job in jobs}
        definitions = Definitions(
            lane=self._lanes[lane],
            tasks=[job.task for job in jobs],
            plan=self._plan.each_job.model_copy(update={"repeats_of": repeats, **changes}),
        )
        return Setup(self._request, definitions)

    def _refuse_another_lane(self, lane: int, now: Launch) -> None:
        first = launches_of(self._stored, self._plan, lane)[0].probes.manifest().launches[0]
        # The cache moves with the sweep's folder.
        apart = differing(first.fingerprint_parts, now.fingerprint_parts).keys() - CACHE_SETTINGS
        if changed := sorted(apart):
            raise DefinitionError(
                f"lane {lane + 1} is no longer what the sweep first ran; it differs in "
                f"{changed}. Put it back, or start a new sweep",
                code=LANE_CHANGED,
            )

    def _audit(self) -> None:
        stored, plan = self._stored, self._plan
        launches = [launches_of(stored, plan, lane) for lane in range(len(plan.lanes))]
        runs = [run for own in launches for launch in own for run in launch.runs()]
        masked = self._masked.reference or self._masked.lanes[plan.judge]
        if not (runs and has_a_judge(stored, plan)) or self._is_audited(runs, masked):
            return
        folder, unscored = stored.new_audit(), {}

        def refused(run: StoredRun, error: LaneproofError) -> None:
            unscored[stored.place(run)] = Problem.of(error)
            disk.replace(folder / UNSCORED, Unscored(runs=unscored).model_dump_json(indent=2))

        def accuses(_: StoredRun) -> bool:
            return any(own and own.fidelity in ACCUSATIONS for own in audits_of(stored, plan))

        # A resumed sweep may have another reference.
        cache = stored.caches / f"reference-{sha256_json(masked.model_dump())[:8]}"
        reference = compiling_into(cache, plan.reference or plan.lanes[plan.judge])
        setup = reference_setup(self._request, reference, runs[:1])
        self._observer.say(f"Auditing {plural(sum(map(bool, launches)), 'lane')}")
        rest = self._observer, self._command
        _heeded(score_runs(runs, setup, folder, accuses, *rest, refused=refused).manifest())

    def _is_audited(self, runs: list[StoredRun], reference: Lane) -> bool:
        if not (audit := self._stored.audit()):
            return False
        manifest, scored = audit.manifest(), {scores.key for scores in audit.scores()}
        outputs = (a for run in runs for a in run.attempts() if a.token_ids is not None)
        return (
            same_but_for_its_cache(manifest.definitions.lane, reference)
            and [launch.ending for launch in manifest.launches] == ["finished"]
            and scored.issuperset(map(output_key, outputs))
        )


def _heeded(manifest: Manifest) -> Problem | None:
    """What ended a run, unless that ends the sweep too."""
    launch = manifest.launches[-1]
    if launch.ending in ("interrupted", "stopped"):
        raise KeyboardInterrupt
    if launch.error and stops_the_sweep(launch.error):
        raise Stopped(launch.error)
    return launch.error
