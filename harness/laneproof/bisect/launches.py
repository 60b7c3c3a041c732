"""A bisection's launches, each a stored run. One that the folder holds is not made again."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from laneproof.bisect.oracle import Judgement, Oracle
from laneproof.bisect.records import Role
from laneproof.bisect.search import FAULTS_FOR_A_RATE
from laneproof.errors import LANE_CHANGED, DefinitionError, EngineError
from laneproof.fidelity.noise import precision_of
from laneproof.hashing import sha256_json
from laneproof.records.attempt import Attempt, Problem
from laneproof.records.manifest import Launch, Manifest
from laneproof.records.scores import Scores, output_key
from laneproof.records.store import MANIFEST, RunStore, StoredRun
from laneproof.runner.attempts import Attempts
from laneproof.runner.launch import Afterwards, Launcher
from laneproof.runner.observer import Enough, Observer
from laneproof.runner.repeats import Repeats, Work
from laneproof.runner.scoring import Scorer
from laneproof.runner.setup import Setup

_ROLES: dict[str, Role] = {"good": "good", "bad": "bad", "audit": "audit"}


class Stop(Exception):
    """The bisection cannot go on."""

    def __init__(self, reason: str, error: Problem | None = None) -> None:
        super().__init__(reason)
        self.error = error


class Launches:
    def __init__(self, folder: Path, observer: Observer) -> None:
        self._folder, self._observer = folder, observer

    def folders(self) -> list[Path]:
        manifests = self._folder.glob(f"[0-9][0-9]*-*/{MANIFEST}")
        return sorted((path.parent for path in manifests), key=number_of)

    def get(
        self,
        name: str,
        start: Callable[[Path], None],
        keep: Callable[[Launch], bool] = lambda _: True,
        changed: Callable[[Launch], list[str]] = lambda _: [],
    ) -> StoredRun:
        """`keep` says whether an earlier launch of that name, which ran to its end, will do.
        `changed` names what a launch ran on that its lanes did not, and then it never will."""
        folders = self.folders()
        for run in (StoredRun(f) for f in folders if f.name.partition("-")[2] == name):
            if any(_is_whole(a) and keep(a) and not changed(a) for a in run.manifest().launches):
                return run
        number = max(map(number_of, folders), default=0) + 1
        run = StoredRun(self._folder / f"{number:02}-{name}")
        self._observer.say(f"Launch {number}: {name}")
        start(run.folder)
        launch = launch_of(run)
        if launch.ending == "interrupted":
            raise KeyboardInterrupt
        if not _is_whole(launch):
            raise Stop(f"launch {number} could not be completed", launch.error)
        if parts := changed(launch):
            raise DefinitionError(
                f"launch {number} ({name}) did not have the {' or '.join(parts)} that the "
                "bisection began with. Put that back and resume, or start a new bisection",
                code=LANE_CHANGED,
            )
        return run


def number_of(folder: Path) -> int:
    return int(folder.name.partition("-")[0])


def role_of(folder: Path) -> Role:
    return _ROLES.get(folder.name.split("-")[1], "mix")


def launch_of(run: StoredRun) -> Launch:
    if not (launches := run.manifest().launches):
        raise Stop(f"launch {number_of(run.folder)} could not be stored")
    return launches[-1]


def is_sound(launch: Launch) -> bool:
    return launch.error is None


def broke_down(launch: Launch) -> bool:
    """It started, and then crashed, hung or failed its preflight."""
    return bool(launch.engine and launch.error and launch.error.source in ("engine", "preflight"))


def ran(launch: Launch) -> bool:
    return is_sound(launch) or broke_down(launch)


def _is_whole(launch: Launch) -> bool:
    """It ended by its lane's doing or ours, and not by a signal, a validator or a full disk."""
    elsewhere = launch.error is not None and launch.error.source in ("check", "store")
    return launch.ending in ("finished", "stopped", "failed") and not elsewhere


def launch(
    setup: Setup, folder: Path, command: Sequence[str], observer: Observer, afterwards: Afterwards
) -> None:
    """The first round, then `afterwards`."""
    manifest, work = setup.new_manifest(command), Work.left(setup.definitions, [])
    with setup.judge() as judge, contextlib.closing(RunStore.create(folder, manifest)) as store:
        Launcher(store, manifest, setup).run(work, judge, observer, afterwards)


def allow_for_precision(oracle: Oracle, good: StoredRun, bad: StoredRun) -> None:
    oracle.allow_for(precision_of([good.manifest(), bad.manifest()]) or "bfloat16")


class FaultyRequests:
    """Which of a launch's requests show a fault on their own. Equal answers are judged once."""

    def __init__(self, oracle: Oracle, manifest: Manifest, own: Scores) -> None:
        self._oracle, self._manifest, self._own = oracle, manifest, own
        self._seen: dict[str, bool] = {}

    def __contains__(self, attempt: Attempt) -> bool:
        codes = [failure.code for failure in attempt.validation.failures]
        key = sha256_json([output_key(attempt), attempt.text, codes])
        if key not in self._seen:
            # Only the first round asks for log-probabilities, so what they show has no rate.
            tokens = attempt.model_copy(update={"logprobs": None})
            self._seen[key] = self._oracle.judge(self._manifest, [tokens], self._own).glaring
        return self._seen[key]


class Asking(Observer):
    """Watches a launch, and keeps it going. A mix stops at its first fault; the bad lane goes on
    until the fault's rate is known."""

    def __init__(
        self,
        run: StoredRun,
        good: StoredRun,
        oracle: Oracle,
        requests: int,
        observer: Observer,
        is_bad: bool,
    ) -> None:
        self._run, self._good, self._oracle = run, good, oracle
        self._requests, self._observer, self._is_bad = requests, observer, is_bad
        self._attempts: list[Attempt] = []
        self._faulty: list[Attempt] = []

    def say(self, message: str) -> None:
        self._observer.say(message)

    def doing(self, activity: str) -> None:
        self._observer.doing(activity)

    def progress(self, settled: int, total: int | None) -> None:
        self._observer.progress(len(self._attempts), max(self._requests, len(self._attempts)))

    def launched(self, launch: Launch) -> None:
        self._observer.launched(launch)
        if self._is_bad:
            allow_for_precision(self._oracle, self._good, self._run)
        self._sightings = FaultyRequests(self._oracle, self._run.manifest(), {})

    def attempt(self, attempt: Attempt) -> None:
        self._observer.attempt(attempt)
        if attempt.error:  # which the launch is about to raise, or to retry
            return
        self._attempts.append(attempt)
        if attempt in self._sightings:
            self._faulty.append(attempt)
            if not self._is_bad:
                raise Enough

    def afterwards(self, attempts: Attempts, store: RunStore) -> None:
        definitions, done = attempts.definitions, 1
        sizes = {task.name: definitions.plan.repeats(task) for task in definitions.tasks}
        while len(self._attempts) < self._requests and not self._seen_enough():
            owed = {t: dict.fromkeys(range(n * done, n * (done + 1)), 0) for t, n in sizes.items()}
            Repeats(attempts, Work(owed, sizes, 0, {task: [] for task in sizes}), self).run()
            done += 1
        # Only now: a request to score could take the turn of a fault that comes on a schedule.
        found = self._judgement()
        if found.gaps and not found.faults and self._oracle.own_keys:
            known = self._oracle.scores.keys() - self._oracle.own_keys
            scorer = Scorer(attempts.engine, store, self._observer, known)
            with contextlib.suppress(DefinitionError, EngineError):  # then the good lane must
                scorer.score_run(self._good)
                scorer.score_run(store)

    def _seen_enough(self) -> bool:
        if self._faulty:
            return len(self._faulty) >= FAULTS_FOR_A_RATE
        return bool(self._judgement().faults)

    def _judgement(self) -> Judgement:
        return self._oracle.judge(self._run.manifest(), self._attempts, {})
