"""One launch of a run's lane, kept on the record from before it starts until after it ends."""

import contextlib
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

import laneproof
from laneproof.checks.checker_process import CheckerProcess
from laneproof.engines.environment import relevant
from laneproof.engines.failures import refuse_survivors
from laneproof.engines.fingerprint import changed_in, fingerprint_parts
from laneproof.engines.launch import launch_engine
from laneproof.engines.preflight import Needs, preflight
from laneproof.engines.protocol import Engine
from laneproof.errors import DefinitionError, LaneproofError, PreflightError, StoreError
from laneproof.hashing import sha256_json
from laneproof.processes.log import Log
from laneproof.processes.memory import PeakMemory
from laneproof.records.attempt import Attempt, Problem
from laneproof.records.manifest import Hardware, Launch, Manifest
from laneproof.records.store import ENGINE_LOG, RunStore
from laneproof.runner.attempts import Attempts
from laneproof.runner.observer import Enough, Observer
from laneproof.runner.repeats import Repeats, Work
from laneproof.runner.setup import Setup

Afterwards = Callable[[Attempts, RunStore], None]
"""More work for a launch's engine, once its repeats are done."""


class Launcher:
    def __init__(self, store: RunStore, manifest: Manifest, setup: Setup) -> None:
        self._manifest = self._before = manifest
        self._store, self._definitions = store, setup.definitions
        self._env, self._masker = setup.env, setup.masker
        self._launch = Launch(
            index=len(manifest.launches),
            laneproof_version=laneproof.__version__,
            started_at=_now(),
            hardware=hardware(),
            environment=setup.masker.data(relevant(setup.definitions.lane, setup.env)),
        )

    def run(
        self, work: Work, judge: CheckerProcess, observer: Observer, afterwards: Afterwards | None
    ) -> Manifest:
        """The manifest that it returns is true even when the disk would no longer take it."""
        log = Log(self._store.folder / ENGINE_LOG, self._masker)
        with self._recording():
            self._update()
            with contextlib.closing(self._start(log, observer)) as engine:
                observer.doing("preflight")
                self._preflight(engine)
                observer.launched(self._launch)
                attempts = self._measure(engine, work, judge, observer)
                if afterwards:
                    afterwards(attempts, self._store)
                observer.doing("stopping the engine")
            refuse_survivors(log)
        return self._manifest

    def join(self, host: Attempts, work: Work, observer: Observer) -> Manifest:
        """Like `run`, on the engine that another run of the same lane has started, and logs."""
        with self._recording():
            shared = {"engine", "fingerprint", "fingerprint_parts"}
            known = {name: getattr(host.launch, name) for name in shared}
            self._update(**known, concurrency=self._concurrency(host.engine))
            self._preflight(host.engine)
            observer.launched(self._launch)
            self._measure(host.engine, work, host.judge, observer)
        return self._manifest

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        """However the launch ends, that goes on the record and no further."""
        try:
            yield
            self._update(ending="finished", ended_at=_now())
        except (Enough, KeyboardInterrupt) as cause:
            ending = "stopped" if isinstance(cause, Enough) else "interrupted"
            with contextlib.suppress(StoreError):
                self._update(ending=ending, ended_at=_now())
        except LaneproofError as error:
            with contextlib.suppress(StoreError):
                self._update(ending="failed", ended_at=_now(), error=Problem.of(error))

    def _preflight(self, engine: Engine) -> None:
        lane, tasks = self._definitions.lane, self._definitions.tasks
        needs = Needs(
            grammars={task.grammar.kind for task in tasks if task.grammar},
            prefill=any(task.prefill for task in tasks),
            format="chat" if any(task.prompt_format == "chat" for task in tasks) else "raw",
        )
        found = preflight(lane, engine, needs, self._masker.text)
        self._update(preflight=found)
        if reasons := [f"{finding.check}: {finding.detail}" for finding in found.failures()]:
            raise PreflightError(f"lane {lane.name} is refused. {'; '.join(reasons)}")

    def _measure(
        self, engine: Engine, work: Work, judge: CheckerProcess, observer: Observer
    ) -> Attempts:
        def record(attempt: Attempt) -> None:
            self._store.append(attempt)
            observer.attempt(attempt)

        judge.learn_special_tokens(engine.info.special_tokens)
        attempts = Attempts(self._definitions, self._launch, engine, judge, record)
        peak = PeakMemory(engine.pid)
        try:
            with peak:
                Repeats(attempts, work, observer).run()
        finally:
            figures = {
                "peak_memory_bytes": peak.host_bytes,
                "peak_gpu_memory_bytes": peak.gpu_bytes,
            }
            self._launch = self._launch.model_copy(update=figures)
        return attempts

    def _start(self, log: Log, observer: Observer) -> Engine:
        lane = self._definitions.lane
        log.heading(f"launch {self._launch.index} of {lane.name}, {self._launch.started_at}")
        where = lane.base_url or lane.model or lane.command[0]
        observer.say(self._masker.text(f"Lane {lane.name}: {lane.engine}, {where}"))
        observer.doing("starting the engine")
        clock = time.perf_counter()
        engine = launch_engine(lane, self._env, log)
        try:
            self._identify(engine, time.perf_counter() - clock)
        except BaseException:
            engine.close()
            raise
        asked = f" ({lane.mode} was requested)" if lane.mode not in (None, engine.info.mode) else ""
        mode = engine.info.mode.replace("not_applicable", "not applicable")
        observer.say(f"Ready in {self._launch.startup_s:.0f} s, mode {mode}{asked}")
        return engine

    def _identify(self, engine: Engine, startup_s: float) -> None:
        lane, earlier = self._before.definitions.lane, self._before.last_started()
        parts = self._masker.data(fingerprint_parts(lane, self._launch.environment, engine.info))
        if earlier and (changed := changed_in(earlier.fingerprint_parts, parts)):
            raise DefinitionError(
                f"cannot resume: the lane is no longer what launch {earlier.index} ran; "
                f"it differs in {changed}"
            )
        self._update(
            engine=engine.info,
            startup_s=startup_s,
            concurrency=self._concurrency(engine),
            fingerprint=sha256_json(parts),
            fingerprint_parts=parts,
        )

    def _concurrency(self, engine: Engine) -> int:
        return self._definitions.plan.concurrency if engine.info.capabilities.concurrent else 1

    def _update(self, **changes: Any) -> None:
        self._launch = self._launch.model_copy(update=changes)
        launches = [*self._before.launches, self._launch]
        self._manifest = self._before.model_copy(update={"launches": launches})
        self._store.save(self._manifest)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def hardware() -> Hardware:
    info = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)", info.read_text(), re.M) if info.exists() else None
    return Hardware(
        os=platform.platform(),
        cpu=named[1] if named else platform.processor() or platform.machine(),
        cpu_count=os.cpu_count(),
        memory_gb=round(psutil.virtual_memory().total / (1 << 30), 1),
    )
