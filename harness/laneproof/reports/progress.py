"""A run's progress on standard error: a live bar on a terminal, plain lines anywhere else."""

import time
from typing import Self

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from laneproof.printable import duration, visible
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch
from laneproof.reports.formats.terminal import console, line
from laneproof.runner.context import Observer

_PLAIN_INTERVAL_S = 15


class ProgressDisplay(Observer):
    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[tally]}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,  # the engine may be competing for this core
            redirect_stdout=False,
            disable=not self._console.is_interactive,
        )
        self._job = self._bar.add_task("reading the definitions", total=None, tally="")
        self._rejects, self._tokens, self._busy_s, self._busy_until = 0, 0, 0.0, 0.0
        self._last_plain = self._began = time.monotonic()
        self._ends_at: float | None = None
        self._activity, self._settled = "", 0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, message: str) -> None:
        self._last_plain = time.monotonic()
        self._console.print(line((message, "dim"), keep="\n"))

    def doing(self, activity: str) -> None:
        self._activity = activity
        self._bar.update(self._job, description=visible(activity))
        self._break_silence(activity + self._left())

    def launched(self, launch: Launch) -> None:
        self._began = time.monotonic()

    def time_left(self, seconds: float) -> None:
        self._ends_at = time.monotonic() + seconds
        self._bar.update(self._job, tally=self._left().removeprefix("; "))

    def _left(self, share_done: float = 0) -> str:
        now = time.monotonic()
        if self._ends_at is not None:
            left = self._ends_at - now
            return f"; about {duration(left)} left in all" if left > 1 else "; past the estimate"
        left = share_done and (now - self._began) * (1 / share_done - 1)
        return f"; about {duration(left)} to go" if left > 1 else ""

    def attempt(self, attempt: Attempt) -> None:
        if attempt.request_number == 1:  # a new launch, perhaps of another lane
            self._rejects, self._tokens, self._busy_s = 0, 0, 0.0
        if attempt.phase == "measured":
            self._busy_s += max(min(attempt.elapsed_s, attempt.ended_at - self._busy_until), 0)
            self._busy_until = max(self._busy_until, attempt.ended_at)
            self._rejects += attempt.outcome == "rejected"
            self._tokens += (attempt.tokens or 0) if attempt.outcome == "accepted" else 0

    def progress(self, settled: int, total: int | None) -> None:
        tally = f"{settled}{f'/{total}' if total else ''} done, {self._rejects} rejected"
        if self._tokens and self._busy_s:
            tally += f", {self._tokens / self._busy_s:.1f} tok/s"
        if settled < self._settled:  # another piece of work
            self._began = time.monotonic()
        self._settled = settled
        tally += self._left(settled / total if total else 0)
        self._bar.update(self._job, completed=settled, total=total, tally=tally)
        if settled:
            self._break_silence(f"{self._activity}: {tally}")

    def _break_silence(self, message: str) -> None:
        """A log has no bar, and a job that prints nothing for minutes looks hung."""
        if self._bar.disable and time.monotonic() > self._last_plain + _PLAIN_INTERVAL_S:
            self.say(message)
