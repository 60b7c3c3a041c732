"""What every command's work is given: whom to tell, and how to start an engine and a checker."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.lane import Lane
from laneproof.definitions.task import Task
from laneproof.engines.downloads import download_notice
from laneproof.engines.gpu_turns import GpuTurns
from laneproof.engines.launch import launch_engine
from laneproof.engines.protocol import Engine
from laneproof.processes.log import Log
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch


class Observer:
    """Hears of progress, and does nothing with it. Subclass it to listen."""

    def say(self, message: str) -> None:
        """Something worth keeping on the screen."""

    def doing(self, activity: str) -> None:
        """What the run is now waiting for."""

    def launched(self, launch: Launch) -> None:
        """Called once the engine is identified and has passed preflight."""

    def progress(self, settled: int, total: int | None) -> None:
        """How many repeats are delivered or given up. A soak run has no total."""

    def time_left(self, seconds: float) -> None:
        """A new estimate for the whole campaign."""

    def attempt(self, attempt: Attempt) -> None:
        """Called once the attempt is on disk."""


@dataclass(frozen=True)
class Context:
    observer: Observer = field(default_factory=Observer)
    command: Sequence[str] = ()
    """The command line, for the record."""
    start_engine: Callable[[Lane, Mapping[str, str], Log], Engine] = launch_engine
    start_checker: Callable[[Sequence[Task], str | None], CheckerProcess] = CheckerProcess
    """Takes the tasks, and the model for their pins."""
    gpus: GpuTurns = field(default_factory=GpuTurns)

    def started(self, lane: Lane, env: Mapping[str, str], log: Log) -> tuple[Engine, float]:
        """The lane's engine, in its turn on the GPUs, and the seconds that it took to start."""
        clock = 0.0

        def start() -> Engine:
            nonlocal clock
            clock = time.perf_counter()
            return self.start_engine(lane, env, log)

        if notice := download_notice(lane, env):
            self.observer.say(log.mask(notice))
        engine = start() if lane.attaches else self.gpus.start(start, self.observer.say)
        return engine, time.perf_counter() - clock
