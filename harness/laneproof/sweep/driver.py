"""Starting a sweep, or resuming one. Either gives a result, however the sweep ends.

Only a mistake found before anything was started is raised.
"""

import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from laneproof.definitions.files import beside, shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.request import Definitions, RunRequest
from laneproof.engines.environment import lane_environment, masker_for, masker_for_all
from laneproof.engines.fingerprint import CACHE_SETTINGS
from laneproof.errors import DefinitionError
from laneproof.fidelity.audit import audit_against, reference_setup
from laneproof.fidelity.baseline import Baseline
from laneproof.fidelity.controls import measure_noise
from laneproof.fidelity.kept import recall_or_launch_controls
from laneproof.fidelity.records import Fidelity
from laneproof.hashing import sha256_json
from laneproof.printable import plural
from laneproof.records import disk
from laneproof.records.attempt import Problem
from laneproof.records.manifest import Launch
from laneproof.records.result import Note
from laneproof.records.scores import output_key
from laneproof.records.store import RESULT, StoredRun, new_run_id
from laneproof.runner.context import Context
from laneproof.runner.launch import ActiveLaunch, launched
from laneproof.runner.setup import Setup, refuse_changed_definitions, refuse_masked_options
from laneproof.sweep.plan import Job, SweepPlan, plan_sweep
from laneproof.sweep.progress import progress_of, stops_the_sweep
from laneproof.sweep.records import UNSCORED, StoredSweep, Sweep, SweepManifest, Unscored
from laneproof.sweep.result import (
    audits_of,
    has_a_reference,
    launches_of,
    leaders_to_choose,
    same_but_for_its_cache,
    sweep_result,
)
from laneproof.sweep.winner import Winner

# These change no measurement, so a resumed sweep takes them as they now are.
_MAY_CHANGE: dict[str, Any] = {
    **dict.fromkeys(["reference", "baseline", "judge", "noise", "relaunches", "leaders"], True),
    "reference_folder": True,
    "lanes": {"__all__": {"deadlines"}},
}

Tell = Callable[[Fidelity, list[StoredRun], list[StoredRun]], Fidelity]
"""Is given a lane's verdict, its runs and the reference's. Adds what a ledger made of it."""

_AUDIT_SHARE = 0.5  # scoring an output takes roughly so much of the time of writing it


class PreparedSweep:
    """All that can be settled, and all that can go wrong, before an engine starts."""

    def __init__(self, file: Path, request: RunRequest) -> None:
        self.file, self.request = beside(Path.cwd(), str(file)), request.in_its_suite()
        self.plan = plan = plan_sweep(self.file, self.request)
        self._resumed: Path | None = None
        every = filter(None, [*plan.lanes, plan.reference])
        self._masker = masker_for_all(*((lane, lane_environment(lane)) for lane in every))
        self._winner = Winner(self.file, self.request, self._masker)
        lanes = [*map(self._masked, plan.lanes)]
        reference = plan.reference and self._masked(plan.reference)
        self.stored_plan = plan.model_copy(update={"lanes": lanes, "reference": reference})

    @classmethod
    def resuming(
        cls, folder: Path, file: Path | None = None, request: RunRequest | None = None
    ) -> "PreparedSweep":
        """`request` holds whatever flags were given again; the rest are the sweep's own."""
        before = StoredSweep(folder).manifest()
        again = request.anchored().given() if request else {}
        request = RunRequest.model_validate(before.request).with_changes(again)
        refuse_masked_options(folder, request)
        prepared = cls(file or Path(before.file), request)
        refuse_changed_definitions(folder, *map(_measuring, (before.plan, prepared.stored_plan)))
        # Or a new baseline would overturn the verdicts, and a second choice be a second chance.
        kept = before.plan.model_dump(include={"judge", "leaders"})
        if before.plan.leaders or before.plan.relaunches is None:
            kept["relaunches"] = before.plan.relaunches
        prepared.plan = prepared.plan.model_copy(update=kept)
        prepared.stored_plan = prepared.stored_plan.model_copy(update=kept)
        prepared._resumed = folder
        return prepared

    def check_validators(self, context: Context) -> None:
        """Running does this too."""
        context.start_checker(self.plan.tasks(), None).close()

    def run(
        self,
        folder: Path | None,
        context: Context,
        tell: Tell | None = None,
        ledger: str | None = None,
    ) -> Sweep:
        """`ledger` is one that was named, which the command that promotes then names too."""
        self.check_validators(context)
        sweep_id = new_run_id(self.file.stem)
        stored = StoredSweep(self._resumed or folder or Path("runs", sweep_id))
        sweeper = Sweeper(stored, self.plan, self.stored_plan, self.request, context, tell)
        with disk.locked(stored.folder):
            self._save(stored, sweep_id, context.command)
            if any(job.task.private for job in self.plan.jobs.values()):
                disk.ignore(stored.folder)
            context.observer.say(f"Sweep folder: {shown(stored.folder)}")
            ending: dict[str, object] = {}
            try:
                sweeper.run()
            except KeyboardInterrupt:
                ending = {"interrupted": True, "passed": False}
            except Stopped as stopped:
                ending = {"error": stopped.problem, "passed": False}
            result = sweeper.result().model_copy(update=ending)
            result = self._winner.written(result, self.plan, stored, ledger)
            disk.replace(stored.folder / RESULT, result.model_dump_json(indent=2) + "\n")
            if result.complete:
                shutil.rmtree(stored.caches, ignore_errors=True)
        return result

    def _save(self, stored: StoredSweep, sweep_id: str, command: Sequence[str]) -> None:
        if self._resumed:
            before = stored.manifest()
            sweep_id, command = before.sweep_id, before.command
        else:
            disk.refuse_unless_empty(stored.folder, "continue a sweep there with --resume")
        manifest = SweepManifest(
            sweep_id=sweep_id,
            command=self._masker.arguments(command),
            file=str(self.file),
            request=self._masker.data(self.request.given()),
            plan=self.stored_plan,
        )
        stored.save(manifest)

    def _masked(self, lane: Lane) -> Lane:
        return Lane.model_validate(masker_for(lane, lane_environment(lane)).data(lane.model_dump()))


def _measuring(plan: SweepPlan) -> dict[str, object]:
    return plan.model_dump(exclude=_MAY_CHANGE)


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
        context: Context,
        tell: Tell | None,
    ) -> None:
        self._stored, self._plan, self._masked = stored, plan, masked
        self._request, self._context, self._observer = request, context, context.observer
        self._lanes = lanes_with_own_caches(plan, stored.caches)
        self._tell, self._told = tell, dict[int, Note]()

    def run(self) -> None:
        self._time_and_audit()
        # Only now, for the fastest cells are often the corrupted ones.
        if leaders := leaders_to_choose(self._plan, self.result().cells):
            self._plan = self._plan.model_copy(update={"leaders": leaders})
            plan = self._masked.model_copy(update={"leaders": leaders})
            self._stored.save(self._stored.manifest().model_copy(update={"plan": plan}))
            self._observer.say(f"Relaunching {', '.join(leaders)}, to tell speed from luck")
            self._time_and_audit()

    def result(self) -> Sweep:
        """So far. Each lane's corruption is told once, and as soon as it is known."""
        result, audits = sweep_result(self._stored.folder), list[Fidelity | None]()
        references = [*filter(None, [self._stored.audit()])]
        for lane, found in enumerate(result.audits):
            if found and self._tell and lane not in self._told:
                launches = launches_of(self._stored, self._plan, lane)
                runs = [run for launch in launches for run in launch.runs()]
                if note := self._tell(found, runs, references).ledger:
                    self._told[lane] = note
            audits.append(found and found.model_copy(update={"ledger": self._told.get(lane)}))
        return result.model_copy(update={"audits": audits})

    def _time_and_audit(self) -> None:
        lanes, began = range(len(self._plan.lanes)), time.monotonic()
        # There and back, so that a machine which warms up favours no lane.
        turns = [
            (lane, round_)
            for round_ in range(self._plan.rounds)
            for lane in (reversed(lanes) if round_ % 2 else lanes)
        ]
        due = [turn for turn in turns if self._remaining(*turn)]
        for done, turn in enumerate(due, 1):
            while jobs := self._remaining(*turn):
                self._launch(*turn, jobs)
            left = len(due) * (1 + _AUDIT_SHARE) - done
            self._observer.time_left(left * (time.monotonic() - began) / done)
        self._audit()

    def _remaining(self, lane: int, round_: int) -> list[Job]:
        progress = progress_of(self._stored, self._plan, lane)
        return [self._plan.jobs[name] for name, own in progress.items() if own.is_due(round_)]

    def _launch(self, lane: int, round_: int, jobs: list[Job]) -> None:
        plan = self._plan
        first, *others = (cell.name for cell in plan.cells if cell.lane == lane)
        number = f"{lane + 1}/{len(plan.lanes)}" + f", round {round_ + 1}" * (plan.rounds > 1)
        self._observer.say(f"[{number}] {first}" + f", and {len(others)} more" * bool(others))
        setup = self._setup(lane, plan.probes, logprobs=True, warmup_runs=0, retry_until_pass=1)
        earlier = launches_of(self._stored, plan, lane)
        expected = earlier[0].probes.manifest().last_started() if earlier else None
        folder = self._stored.new_launch(lane, round_)
        with launched(setup, folder, self._context, with_result=False) as host:
            host.start(expected, ignoring=CACHE_SETTINGS)  # the cache moves with the sweep's folder
            host.run()
            for job in jobs:
                problem = self._measure(lane, job, host)
                if problem and problem.source == "engine":
                    break
        self._see_to(host.record, "Blocked")

    def _measure(self, lane: int, job: Job, host: ActiveLaunch) -> Problem | None:
        setup = self._setup(lane, [job], concurrency=job.concurrency)
        with launched(setup, host.store.folder / job.task.name, self._context) as launch:
            launch.share(host)
            launch.run()
        self._see_to(launch.record, f"Blocked at {job.workload or job.task.name}")
        return launch.record.error

    def _see_to(self, launch: Launch, heading: str) -> None:
        _raise_if_fatal(launch)
        if launch.error:
            self._observer.say(f"{heading}: {launch.error.message}")

    def _setup(self, lane: int, jobs: list[Job], **changes: object) -> Setup:
        repeats = {job.task.name: job.repeat for job in jobs}
        definitions = Definitions(
            lane=self._lanes[lane],
            tasks=[job.task for job in jobs],
            plan=self._plan.each_job.model_copy(update={"repeats_of": repeats, **changes}),
        )
        return Setup(self._request, definitions)

    def _audit(self) -> None:
        stored, plan = self._stored, self._plan
        launches = [launches_of(stored, plan, lane) for lane in range(len(plan.lanes))]
        runs = [run for own in launches for launch in own for run in launch.runs()]
        masked = self._masked.reference or self._masked.lanes[plan.judge]
        if not (runs and has_a_reference(stored, plan)) or self._is_audited(runs, masked):
            return
        # A resumed sweep may have another reference.
        cache = stored.caches / f"reference-{sha256_json(masked.model_dump())[:8]}"
        reference = compiling_into(cache, plan.reference or plan.lanes[plan.judge])
        setup = reference_setup(self._request, reference, runs[:1])
        verdicts = partial(audits_of, stored, plan)
        self._observer.say(f"Auditing {plural(sum(map(bool, launches)), 'lane')}")
        if plan.reference_folder:
            self._audit_against(Path(plan.reference_folder), setup, runs)
            return
        with launched(setup, stored.new_audit(), self._context, with_result=False) as launch:
            launch.start()
            self._score(launch, runs)
            measure_noise(launch, runs, verdicts)
        _raise_if_fatal(launch.record)
        recall_or_launch_controls(launch, runs, verdicts, self._context)

    def _audit_against(self, baseline: Path, setup: Setup, runs: list[StoredRun]) -> None:
        verdicts = partial(audits_of, self._stored, self._plan)
        where = runs, self._stored.new_audit(), verdicts, self._context
        try:
            launch = audit_against(Baseline.at(baseline), setup, *where, score=self._score)
        except DefinitionError as error:
            raise Stopped(Problem.of(error)) from None
        if launch:
            _raise_if_fatal(launch)

    def _score(self, reference: ActiveLaunch, runs: Sequence[StoredRun]) -> None:
        """A run that the reference cannot take is noted, and the rest are scored."""
        unscored = {}
        for run in runs:
            try:
                reference.score([run])
            except DefinitionError as error:
                unscored[self._stored.place(run)] = Problem.of(error)
                text = Unscored(runs=unscored).model_dump_json(indent=2)
                disk.replace(reference.store.folder / UNSCORED, text)

    def _is_audited(self, runs: list[StoredRun], reference: Lane) -> bool:
        if not (audit := self._stored.audit()):
            return False
        manifest, scored = audit.manifest(), {scores.key for scores in audit.scores()}
        outputs = (a for run in runs for a in run.attempts() if a.token_ids is not None)
        return (
            same_but_for_its_cache(manifest.definitions.lane, reference)
            and {launch.ending for launch in manifest.launches} == {"finished"}
            and scored.issuperset(map(output_key, outputs))
        )


def _raise_if_fatal(launch: Launch) -> None:
    """What ended a launch may end the sweep too."""
    if launch.ending == "interrupted":
        raise KeyboardInterrupt
    if launch.error and stops_the_sweep(launch.error):
        raise Stopped(launch.error)


def compiling_into(folder: Path, lane: Lane) -> Lane:
    return lane.model_copy(update={"cache_root": str(folder)}) if _cache_variable(lane) else lane


def lanes_with_own_caches(plan: SweepPlan, folder: Path) -> list[Lane]:
    """Where the sweep compares caches, a lane keeps one that its cell names or no other uses."""
    caches = {
        at: lane_environment(lane).get(variable)
        for at, lane in enumerate(plan.lanes)
        if (variable := _cache_variable(lane))
    }
    used = [*caches.values()]

    def keeps(at: int) -> bool:
        if len(set(used)) < 2 or at not in caches:
            return False
        variable = _cache_variable(plan.lanes[at])
        tables = (cell.settings.get("env") for cell in plan.cells if cell.lane == at)
        is_named = any(isinstance(env, dict) and variable in env for env in tables)
        return is_named or used.count(caches[at]) == 1

    return [
        lane if keeps(at) else compiling_into(folder / f"lane-{at + 1:02}", lane)
        for at, lane in enumerate(plan.lanes)
    ]


def _cache_variable(lane: Lane) -> str | None:
    return None if lane.attaches else lane.traits.cache_variable
