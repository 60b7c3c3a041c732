"""One launch of a bisection: rounds of the same requests, in the same order on every lane."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from laneproof.analysis.fidelity.noise import precision_of
from laneproof.campaigns.bisect.oracle import Judgement, Oracle
from laneproof.campaigns.bisect.rate import FAULTS_FOR_A_RATE
from laneproof.errors import DefinitionError, EngineError
from laneproof.hashing import sha256_json
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch, Manifest
from laneproof.records.scores import Scores, output_key
from laneproof.records.store import RunStore, StoredRun
from laneproof.running.attempts import Attempts
from laneproof.running.launches import Afterwards, Launcher
from laneproof.running.observer import Enough, Observer
from laneproof.running.repeats import Repeats, Work
from laneproof.running.scoring import Scorer
from laneproof.running.setup import Setup


def launch(
    setup: Setup, folder: Path, command: Sequence[str], observer: Observer, afterwards: Afterwards
) -> None:
    """The first round, then `afterwards`."""
    manifest, work = setup.new_manifest(command), Work.left(setup.definitions, [])
    with setup.judge() as judge, contextlib.closing(RunStore.create(folder, manifest)) as store:
        Launcher(store, manifest, setup).run(work, judge, observer, afterwards)


def allow_for_precision(oracle: Oracle, good: StoredRun, bad: StoredRun) -> None:
    oracle.allow_for(precision_of([good.manifest(), bad.manifest()]) or "bfloat16")


class Sightings:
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
        self._sightings = Sightings(self._oracle, self._run.manifest(), {})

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
