"""The repeat loop: which attempts a launch has still to make, and in what order it makes them."""

import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from laneproof.definitions.derived import in_words
from laneproof.definitions.request import LOGPROB_CASES, Definitions
from laneproof.metrics.rows import Row, by_repeat, is_settled
from laneproof.metrics.soak import expected_repeats, time_left_s
from laneproof.records.attempt import Attempt
from laneproof.runner.attempts import Abandoned, Attempts, PreparedTask
from laneproof.runner.context import Observer

_MOST_AWAITING_A_BROWSER = 1024
_LOGPROB_TOKENS = 128

Job = tuple[PreparedTask, int, int]
"""A task, a repeat, and the attempts that the repeat has used."""


@dataclass(frozen=True)
class Work:
    unsettled: dict[str, dict[int, int]]
    """For each task, its open repeats and the attempts that each has used."""
    expected: dict[str, int]
    soak_s: float
    logprobs: dict[str, list[int]]
    """For each task, the repeats whose prompts are still to be asked again for those."""

    @classmethod
    def left(cls, definitions: Definitions, attempts: Iterable[Attempt]) -> "Work":
        plan, rows = definitions.plan, [Row.of(attempt) for attempt in attempts]
        done = by_repeat(rows)
        gathered = {(r.task, r.repeat_index) for r in rows if r.judged and r.phase == "logprobs"}
        logprobs = {
            task.name: [
                index
                for index in range(min(len(task.every_case()), plan.repeats(task), LOGPROB_CASES))
                if plan.logprobs and not task.model_sampling and (task.name, index) not in gathered
            ]
            for task in definitions.tasks
        }
        expected = {task.name: expected_repeats(plan, task, rows) for task in definitions.tasks}
        unsettled = {
            name: {
                index: len(done.get((name, index), []))
                for index in range(count)
                if not is_settled(done.get((name, index), []), plan.retry_until_pass)
            }
            for name, count in expected.items()
        }
        return cls(unsettled, expected, time_left_s(plan, rows), logprobs)

    @classmethod
    def round(cls, definitions: Definitions, number: int) -> "Work":
        """The plan's repeats once more, after `number` rounds of them."""
        sizes = {task.name: definitions.plan.repeats(task) for task in definitions.tasks}
        unsettled = {
            task: dict.fromkeys(range(size * number, size * (number + 1)), 0)
            for task, size in sizes.items()
        }
        expected = {task: size * (number + 1) for task, size in sizes.items()}
        return cls(unsettled, expected, 0, {task: [] for task in sizes})

    def involves(self, task: str) -> bool:
        return bool(
            (self.expected[task] and self.soak_s) or self.unsettled[task] or self.logprobs[task]
        )


class Repeats:
    def __init__(self, attempts: Attempts, work: Work, observer: Observer) -> None:
        self._attempts, self._work, self._observer = attempts, work, observer
        self._plan = attempts.definitions.plan
        self._total = sum(work.expected.values())
        self._settled = self._total - sum(map(len, work.unsettled.values()))
        self._first_start, self._last_end = float("inf"), float("-inf")
        self._lock = threading.RLock()

    def run(self) -> None:
        with contextlib.suppress(Abandoned):  # the launch was told to stop
            self._run()

    def _run(self) -> None:
        # All before any: the last task's grammar should not be refused an hour into the run.
        self._observer.doing("compiling grammars")
        tasks = [t for t in self._attempts.definitions.tasks if self._work.involves(t.name)]
        prepared = [self._attempts.prepare(task) for task in tasks]
        if self._work.soak_s:
            for each in prepared:
                self._warm_up(each)
            self._observer.doing(f"soaking for {self._work.soak_s:.0f} s")
            self._work_through(
                itertools.chain(*map(self._unsettled, prepared), self._soak(prepared))
            )
        else:
            for each in prepared:
                self._warm_up(each)
                self._observer.doing(in_words(each.task.name))
                self._work_through(self._unsettled(each))
        for each in prepared:
            self._gather_logprobs(each)

    def _gather_logprobs(self, prepared: PreparedTask) -> None:
        """In a pass of its own, for asking changes the speed and perhaps the code path."""
        task = prepared.task
        for index in self._work.logprobs[task.name]:
            self._observer.doing(f"{in_words(task.name)}: gathering log-probabilities")
            self._attempts.ask_for_logprobs(prepared, index, min(task.max_tokens, _LOGPROB_TOKENS))

    def _warm_up(self, prepared: PreparedTask) -> None:
        self._observer.doing(f"{in_words(prepared.task.name)}: warming up")
        for index in range(self._plan.warmup_runs):
            self._attempts.make(prepared, "warmup", index, 0)

    def _unsettled(self, prepared: PreparedTask) -> Iterator[Job]:
        return ((prepared, i, used) for i, used in self._work.unsettled[prepared.task.name].items())

    def _soak(self, prepared: list[PreparedTask]) -> Iterator[Job]:
        """The tasks in turn, until the attempts on record span the time asked for."""
        for extra, each in ((n, each) for n in itertools.count() for each in prepared):
            if self._last_end - self._first_start >= self._work.soak_s:
                return
            yield each, self._work.expected[each.task.name] + extra, 0

    def _repeat(self, job: Job) -> None:
        prepared, repeat_index, used = job
        for attempt_index in range(used, self._plan.retry_until_pass):
            attempt = self._attempts.make(prepared, "measured", repeat_index, attempt_index)
            with self._lock:
                self._first_start = min(self._first_start, attempt.started_at)
                self._last_end = max(self._last_end, attempt.ended_at)
            if attempt.outcome == "accepted":
                break
        with self._lock:
            self._settled += 1
            self._report()

    def _report(self) -> None:
        self._observer.progress(self._settled, None if self._work.soak_s else self._total)

    def _work_through(self, jobs: Iterator[Job]) -> None:
        self._report()
        if self._attempts.launch.concurrency == 1:
            for job in jobs:
                self._repeat(job)
            return

        def work() -> None:
            while job := self._take(jobs):
                self._repeat(job)

        # Two threads a slot: while one judges and records, the other keeps the engine busy.
        threads = 2 * self._attempts.launch.concurrency
        if self._attempts.checker.opens_pages and not self._work.soak_s:
            # A browser is slower than many engines, whose batches must not thin out for it.
            threads = max(threads, min(self._total, _MOST_AWAITING_A_BROWSER))
        self._attempts.together([work] * threads)

    def _take(self, jobs: Iterator[Job]) -> Job | None:
        with self._lock:
            return next(jobs, None)
