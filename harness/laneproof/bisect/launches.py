"""A bisection's launches, each a stored run. One that the folder holds is not made again."""

import contextlib
import itertools
from collections.abc import Callable
from pathlib import Path

from laneproof.bisect.records import Role
from laneproof.errors import DefinitionError, EngineError
from laneproof.fidelity.oracle import Oracle
from laneproof.hashing import sha256_json
from laneproof.records.attempt import Attempt, Problem
from laneproof.records.manifest import Launch, Manifest
from laneproof.records.scores import Scores, output_key
from laneproof.records.store import MANIFEST, StoredRun
from laneproof.runner.context import Observer
from laneproof.runner.launch import ActiveLaunch
from laneproof.runner.repeats import Work
from laneproof.runner.setup import refuse_changed_lane

_ROLES: dict[str, Role] = {"good": "good", "bad": "bad", "audit": "audit"}

_LAUNCHES = {
    "good": "the good lane",
    "bad": "the bad lane",
    "mix": "the good lane, with some of the bad lane's settings",
}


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
        self._observer.say(f"Launch {number}: {_LAUNCHES.get(name.partition('-')[0], name)}")
        start(run.folder)
        launch = launch_of(run)
        if launch.ending == "interrupted":
            raise KeyboardInterrupt
        if not _is_whole(launch):
            raise Stop(f"launch {number} could not be completed", launch.error)
        refuse_changed_lane(f"{name} (launch {number})", changed(launch))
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


def ask(
    launch: ActiveLaunch, good: StoredRun, oracle: Oracle, requests: int, faults_wanted: int
) -> None:
    """Repeats the round until the lane has answered enough requests, or shown enough faults."""
    answered: list[Attempt] = []
    faulty: list[Attempt] = []
    shows_a_fault = FaultyRequests(oracle, launch.manifest, {})

    def note(attempt: Attempt) -> bool:
        if not attempt.error:  # which the launch is about to raise, or to retry
            answered.append(attempt)
            faulty.extend([attempt] if attempt in shows_a_fault else [])
        return faults_wanted == 1 and bool(faulty)  # a rate is taken over whole rounds

    launch.run(stop_when=note)
    for number in itertools.count(1):
        has_drifted = not faulty and oracle.judge(launch.manifest, answered, {}).faults
        if len(answered) >= requests or len(faulty) >= faults_wanted or has_drifted:
            break
        launch.run(Work.round(launch.attempts.definitions, number), stop_when=note)
    # Only now: a request to score could take the turn of a fault that comes on a schedule.
    if oracle.own_keys and oracle.judge(launch.manifest, answered, {}).fidelity == "inconclusive":
        with contextlib.suppress(DefinitionError, EngineError):  # then the good lane must
            launch.score([good, launch.store], skip=oracle.scores.keys() - oracle.own_keys)
