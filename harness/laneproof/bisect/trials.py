"""Trying the good lane, the bad one and mixes of them, and what each launch shows."""

import shutil
from pathlib import Path

from laneproof.bisect.lanes import Lanes, Origins
from laneproof.bisect.launches import (
    FaultyRequests,
    Launches,
    Stop,
    ask,
    broke_down,
    is_sound,
    launch_of,
    number_of,
    ran,
    role_of,
)
from laneproof.bisect.records import Outcome, Role, Sensitivity, Trial
from laneproof.bisect.search import FAULTS_FOR_A_RATE, Mix, sensitivity
from laneproof.definitions.lane import Deadlines
from laneproof.errors import DefinitionError
from laneproof.fidelity.audit import assess_stored, evidence_of, reference_setup
from laneproof.fidelity.controls import launch_controls, score_as_controls
from laneproof.fidelity.oracle import Oracle
from laneproof.fidelity.records import PASSING_VERDICTS, Fidelity
from laneproof.records import disk
from laneproof.records.manifest import Launch
from laneproof.records.store import StoredRun, scores_of
from laneproof.runner.context import Context
from laneproof.runner.launch import launched

_INCOMPARABLE = ("tokenizers_differ", "prompts_differ")


class Trials:
    def __init__(self, lanes: Lanes, folder: Path, context: Context) -> None:
        self._lanes, self._launches = lanes, Launches(folder, context.observer)
        self._cache = folder / "cache"
        self._context, self._observer = context, context.observer
        self._judged: dict[Path, Trial] = {}
        self._breakdown: str | None = None
        """The code of the error that the bad lane broke down with."""
        self.deadlines: dict[Mix, Deadlines] = {}
        """Those that each mix ran with."""
        self.oracle: Oracle | None = None
        self.sensitivity: Sensitivity | None = None

    def begin(self) -> None:
        """The good lane, which must be clean, and then the bad one, which must not."""
        lanes = self._lanes

        def start_good(folder: Path) -> None:
            with launched(lanes.good, folder, self._context, with_result=False) as launch:
                launch.start()
                launch.run()
                launch.score([launch.store], runners_up=True)
                own = assess_stored(launch.store, [launch.store], lanes.request.strictness)
                score_as_controls(launch, [], [own])

        self._good = good = self._launches.get("good", start_good, keep=is_sound)
        own = assess_stored(good, [good], lanes.request.strictness)
        if own.fidelity not in PASSING_VERDICTS:
            raise Stop(f"the good lane is no reference: {own.reasons[0].message}", own.error)
        self.oracle = oracle = Oracle(evidence_of(good), scores_of(good), lanes.request.strictness)
        self._origins = Origins(lanes, launch_of(good), launch_of(good))
        self._note(self._judge(good, "good", Mix()))
        self.deadlines[Mix()] = good.manifest().definitions.lane.deadlines

        def start_bad(folder: Path) -> None:
            with launched(lanes.bad, folder, self._context, with_result=False) as launch:
                launch.start()
                oracle.allow_for(launch.manifest)
                ask(launch, good, oracle, lanes.request.max_requests // 2, FAULTS_FOR_A_RATE)

        def changed(last: Launch) -> list[str]:
            return Origins(lanes, launch_of(good), last).changed(last, lanes.everything)

        bad = self._launches.get("bad", start_bad, keep=ran, changed=changed)
        last = launch_of(bad)
        if not ran(last):
            raise Stop("the bad lane cannot be run", last.error)
        oracle.allow_for(bad.manifest())
        self._origins = Origins(lanes, launch_of(good), last)
        self._breakdown = last.error.code if last.error else None
        trial = self._settle(bad, "bad", lanes.everything)
        if trial.outcome != "faulty":
            quiet = (
                f"no fault shows in {trial.requests} requests; try other tasks, or more requests"
            )
            raise Stop(f"the bad lane: {trial.reason or quiet}")
        faulty = FaultyRequests(oracle, bad.manifest(), scores_of(bad))
        shown = [attempt in faulty for attempt in bad.attempts() if not attempt.error]
        shown += [True] * broke_down(last)
        first_round = self._judged[good.folder].requests
        self.sensitivity = sensitivity(shown, first_round, lanes.request.max_requests)

    def of(self, mix: Mix) -> Outcome:
        assert self.sensitivity
        assert self.oracle
        requests, name = self.sensitivity.requests, f"mix-{sum(1 << one for one in mix):x}"
        if not mix and self._judged[self._good.folder].requests >= requests:
            return "clean"
        cache, oracle = self._cache, self.oracle
        try:
            setup = self._lanes.setup(mix, name, cache)
        except DefinitionError as error:
            self._observer.say(self._lanes.masker.text(f"Skipped, because it is no lane: {error}"))
            return "skipped"

        def start(folder: Path) -> None:
            shutil.rmtree(cache, ignore_errors=True)
            try:
                if (original := self._lanes.suspect_cache(mix)) and original.is_dir():
                    with disk.writing(cache):
                        shutil.copytree(original, cache, ignore_dangling_symlinks=True)
                with launched(setup, folder, self._context, with_result=False) as launch:
                    launch.start()
                    ask(launch, self._good, oracle, requests, faults_wanted=1)
            finally:
                shutil.rmtree(cache, ignore_errors=True)

        run = self._launches.get(name, start, changed=lambda last: self._origins.changed(last, mix))
        self.deadlines[mix] = run.manifest().definitions.lane.deadlines
        return self._settle(run, "mix", mix).outcome or "skipped"

    def every(self) -> list[Trial]:
        """Those that were cut off or started again too, for each cost a launch."""
        return [
            self._judged.get(folder) or Trial(role=role_of(folder), run_dir=str(folder))
            for folder in self._launches.folders()
        ]

    def _settle(self, run: StoredRun, role: Role, mix: Mix) -> Trial:
        assert self.oracle
        trial = self._judge(run, role, mix)
        crossed = self._origins.crossed(launch_of(run), mix)
        unknown = trial.outcome == "skipped" and not (trial.error or crossed)
        # A lane that is under suspicion does not get to clear itself.
        excused = role == "bad" and trial.outcome == "clean" and trial.scored_itself
        if (unknown or excused) and self.oracle.own_keys:
            self.oracle.learn(run.attempts(), scores_of(self._audit(run)))
            trial = self._judge(run, role, mix)
        return self._note(trial)

    def _judge(self, run: StoredRun, role: Role, mix: Mix) -> Trial:
        assert self.oracle
        attempts, last = list(run.attempts()), launch_of(run)
        found = self.oracle.judge(run.manifest(), attempts, scores_of(run))
        answered = sum(attempt.error is None for attempt in attempts)
        outcome: Outcome = "clean"
        reason = None
        if crossed := self._origins.crossed(last, mix):
            outcome, reason = "skipped", f"it has neither lane's {' or '.join(crossed)}"
        elif found.faults:
            outcome, reason = "faulty", found.faults[0].message
        elif last.error:
            as_the_bad_lane = broke_down(last) and last.error.code == self._breakdown
            outcome = "faulty" if as_the_bad_lane else "skipped"
            reason = f"it {'broke down' if ran(last) else 'would not run'}: {last.error.message}"
        elif found.fidelity == "inconclusive":
            outcome, reason = "skipped", f"it could not be judged: {found.reasons[0].message}"
        elif self.sensitivity and answered < self.sensitivity.requests:
            outcome, reason = "skipped", "it answered too few requests"
        return Trial(
            role=role,
            run_dir=str(run.folder),
            applied=self._lanes.names(mix),
            requests=answered,
            outcome=outcome,
            fidelity=found.fidelity,
            reason=reason,
            worst_token=found.worst,
            scored_itself=found.stood_in,
            error=last.error,
        )

    def _audit(self, run: StoredRun) -> StoredRun:
        oracle = self.oracle
        assert oracle

        def start(folder: Path) -> None:
            def verdicts() -> list[Fidelity]:
                return [oracle.assessment(evidence_of(run), scores_of(StoredRun(folder)))]

            good = self._lanes.good
            setup = reference_setup(good.request, good.definitions.lane, [run])
            with launched(setup, folder, self._context, with_result=False) as launch:
                launch.start(expect=launch_of(self._good))
                launch.score([run], skip=oracle.scores)
                if (found := verdicts())[0].noise_floor.wants_controls:
                    score_as_controls(launch, [run], found)
            launch_controls(launch, [run], verdicts, self._context)

        name = f"audit-of-{number_of(run.folder):02}"
        audit = self._launches.get(name, start, keep=is_sound)
        error = launch_of(audit).error
        # A mix with another tokenizer or template is only skipped.
        if error and (role_of(run.folder) == "bad" or error.code not in _INCOMPARABLE):
            raise Stop("the good lane could not audit a launch", error)
        return audit

    def _note(self, trial: Trial) -> Trial:
        self._judged[Path(trial.run_dir)] = trial
        count = f"{len(trial.applied)} of {len(self._lanes.differences)} settings"
        self._observer.say(f"{trial.outcome} with {count}: {trial.reason or 'no fault shows'}")
        return trial
