"""Holding a launch of a lane: start, run, score, stop.

    with launched(setup, folder, context) as launch:
        launch.start(expect=first_launch)
        launch.run(stop_when=is_refused)
        launch.score([other_run])

The launch is on the record from before it starts until after it ends. An error or Ctrl-C ends
the block, is recorded as its ending, and goes no further.
"""

import contextlib
import os
import platform
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import psutil

import laneproof
from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.scenario import FREE, SAMPLED, Scenario, Scenarios
from laneproof.definitions.traffic import about_traffic
from laneproof.differences import differences
from laneproof.engines.environment import relevant
from laneproof.engines.failures import refuse_survivors
from laneproof.engines.fingerprint import fingerprint_parts
from laneproof.engines.preflight import Needs, preflight
from laneproof.engines.protocol import Engine
from laneproof.errors import LaneproofError, PreflightError, StoreError
from laneproof.hashing import sha256_json
from laneproof.processes.log import Log
from laneproof.processes.memory import PeakMemory
from laneproof.records.attempt import Attempt, Problem
from laneproof.records.manifest import Ending, Hardware, Launch, ScenarioRun
from laneproof.records.store import ENGINE_LOG, RunStore, StoredRun
from laneproof.runner.attempts import Attempts
from laneproof.runner.built_in_scenarios import scenarios_for
from laneproof.runner.context import Context
from laneproof.runner.prompts import length_of, prompt_of, skipped_requests
from laneproof.runner.publishing import publish
from laneproof.runner.repeats import Repeats, Work
from laneproof.runner.scenarios import Performance
from laneproof.runner.scoring import Scorer
from laneproof.runner.setup import Setup, refuse_changed_lane

_ORIGINS = {True: ", compiled afresh", False: ", from its compile cache", None: ""}


@contextlib.contextmanager
def launched(
    setup: Setup, folder: Path, context: Context, *, with_result: bool = True, again: bool = False
) -> Iterator["ActiveLaunch"]:
    """A new run of one launch. One that only serves as evidence needs no `result.json`.

    With `again`, it is one more launch of the run in `folder`.
    """
    manifest = setup.new_manifest(context.command)
    with (
        setup.checker(context) as checker,
        contextlib.closing(
            RunStore.reopen(folder) if again else RunStore.create(folder, manifest)
        ) as store,
    ):
        with ActiveLaunch(setup, store, checker, context).held() as launch:
            yield launch
        if with_result:
            publish(store, launch.manifest, setup)


class ActiveLaunch:
    engine: Engine
    attempts: Attempts
    """For single requests. Both are there once the launch has started."""

    def __init__(
        self, setup: Setup, store: RunStore, checker: CheckerProcess, context: Context
    ) -> None:
        self.setup, self.store, self._checker, self._context = setup, store, checker, context
        self._lane, self.observer = setup.definitions.lane, context.observer
        self._log = Log(store.folder / ENGINE_LOG, setup.masker)
        self._cleanup = contextlib.ExitStack()
        self._stop_when: Callable[[Attempt], bool] | None = None
        self.stopped = False
        self._stored: list[int] = []
        self.manifest = store.manifest().model_copy(update={"request": setup.stored_request()})
        """True even when the disk would no longer take it."""
        self._earlier = self.manifest.launches
        self.record = new_launch(setup, len(self._earlier))

    @contextlib.contextmanager
    def held(self) -> Iterator[Self]:
        try:
            with self._cleanup:
                yield self
            refuse_survivors(self._log)
            self._update(ending="stopped" if self.stopped else "finished", ended_at=_now())
        except KeyboardInterrupt:
            self._end_early("interrupted")
        except LaneproofError as error:
            self._end_early("failed", Problem.of(error))

    def start(
        self,
        expect: Launch | None = None,
        ignoring: Collection[str] = (),
        host: "ActiveLaunch | None" = None,
    ) -> None:
        """Refuses a lane whose fingerprint is not that of `expect`, `ignoring` some settings.

        With a `host`, the engine is the one that it has left running.
        """
        lane = self._lane.model_copy(update={"is_scoring": self.setup.is_scoring})
        masker = self.setup.masker
        self._update()
        self._log.heading(f"launch {self.record.index} of {lane.name}, {self.record.started_at}")
        for task in self.setup.asked if not self.setup.is_scoring else ():
            for said in about_traffic(task, {}):
                self.observer.say(f"{task.name}: {said}")
        where = lane.base_url or lane.model or lane.command[0]
        self.observer.say(masker.text(f"Lane {lane.name}: {lane.engine}, {where}"))
        if host:
            self.engine, startup_s = host.engine, None
        else:
            self.observer.doing("starting the engine")
            self.engine, startup_s = self._context.started(lane, self.setup.env, self._log)
            self._cleanup.callback(self.engine.close)
            self._cleanup.callback(self.observer.doing, "stopping the engine")
        info = self.engine.info
        parts = masker.data(fingerprint_parts(lane, self.record.environment, info))
        changed = differences(expect.fingerprint_parts, parts) if expect else {}
        if expect and "program" not in expect.fingerprint_parts:  # stored before that was hashed
            changed.pop("program", None)
        refuse_changed_lane(lane.name, [path for path in changed if path not in ignoring])
        asked = f" ({lane.mode} was requested)" if lane.mode not in (None, info.mode) else ""
        mode = info.mode.replace("not_applicable", "not applicable")
        ready = "Still running" if host else f"Ready in {startup_s:.0f} s"
        self.observer.say(f"{ready}, mode {mode}{asked}{_ORIGINS[info.compiled]}")
        self._begin(parts, startup_s)

    def leave_running(self, until: contextlib.ExitStack) -> None:
        """The engine outlives this run, so that later ones can start with it as their host."""
        until.callback(refuse_survivors, self._log)
        until.enter_context(self._cleanup.pop_all())

    def share(self, host: "ActiveLaunch") -> None:
        """In place of `start`: use the engine that another run of the lane holds, and logs."""
        self.engine = host.engine
        self._begin(host.record.fingerprint_parts, None)

    def run(
        self, work: Work | None = None, stop_when: Callable[[Attempt], bool] | None = None
    ) -> None:
        """Does `work`, by default the whole plan. `stop_when` sees each stored attempt."""
        if self.stopped:
            return
        self._stop_when, peak = stop_when, PeakMemory(self.engine.pid)
        try:
            with peak:
                work = work or Work.left(self.setup.definitions, [])
                Repeats(self.attempts, work, self.observer).run()
            if plan := self.setup.definitions.plan.scenarios:
                self.perform(self._scenarios(plan))
                self._update(has_run_its_scenarios=not self.stopped)
        finally:
            self._stop_when = None
            figures = {
                "peak_memory_bytes": peak.host_bytes,
                "peak_gpu_memory_bytes": peak.gpu_bytes,
            }
            self.record = self.record.model_copy(update=figures)

    def perform(self, scenarios: Iterable[Scenario]) -> None:
        """Each is on the record before it begins, so that a crash can be put down to it."""
        for scenario in scenarios:
            if not self.stopped:
                earlier = self.record.scenarios
                self._update(scenarios=[*earlier, ScenarioRun(scenario=scenario)])
                done = Performance(scenario, self.attempts, self.observer).run()
                self._update(scenarios=[*earlier, done])

    def _scenarios(self, plan: Scenarios) -> Iterator[Scenario]:
        tasks = {task.name: task for task in self.setup.definitions.tasks}
        if plan.built_in and not self.stopped:
            own = tasks[plan.tasks[0] if plan.only_tasks else FREE]
            overhead = length_of(self.engine, prompt_of(own, own.case_for(0), None))
            yield from scenarios_for(plan, self.engine.info, overhead, samples=SAMPLED in tasks)
        yield from plan.written

    def score(
        self, runs: Iterable[StoredRun], skip: Container[str] = (), *, runners_up: bool = False
    ) -> None:
        """Scores the outputs of `runs`, if this engine can, but for those with keys in `skip`."""
        for run in runs if self.engine.info.capabilities.score else ():
            self.scorer.score_run(run, skip, runners_up=runners_up)

    def stop(self) -> None:
        """Makes no more requests, with nothing amiss: its campaign has seen enough."""
        self.stopped = True
        self.attempts.stopping.set()

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.engine, self.store, self.observer)

    def _begin(self, parts: dict[str, Any], startup_s: float | None) -> None:
        info, definitions = self.engine.info, self.setup.definitions
        self._update(
            engine=info,
            startup_s=startup_s,
            concurrency=definitions.plan.concurrency if info.capabilities.concurrent else 1,
            fingerprint=sha256_json(parts),
            fingerprint_parts=parts,
        )
        self._preflight()
        self._update(skipped=skipped_requests(definitions.tasks, self.engine, self.observer))
        self.observer.launched(self.record)
        self._checker.learn_special_tokens(info.special_tokens)
        self.attempts = Attempts(definitions, self.record, self.engine, self._checker, self._keep)

    def _preflight(self) -> None:
        self.observer.doing("preflight")
        tasks = self.setup.definitions.tasks
        needs = Needs(
            grammars={task.grammar.kind for task in tasks if task.grammar},
            prefill=any(task.prefill for task in tasks),
            format="chat" if any(task.prompt_format == "chat" for task in tasks) else "raw",
            tools=any(task.has_tools for task in self.setup.asked),
        )
        found = preflight(self._lane, self.engine, needs, self.setup.masker.text)
        self._update(preflight=found)
        if reasons := [f"{finding.check}: {finding.detail}" for finding in found.failures()]:
            raise PreflightError(f"lane {self._lane.name} is refused. {'; '.join(reasons)}")

    def _keep(self, attempt: Attempt) -> None:
        self.store.append(attempt)
        self._stored.append(attempt.request_number)
        self.observer.attempt(attempt)
        if self._stop_when and not self.stopped and self._stop_when(attempt):
            self.stop()

    def _end_early(self, ending: Ending, error: Problem | None = None) -> None:
        with contextlib.suppress(StoreError):
            self._update(ending=ending, ended_at=_now(), error=error)

    def _update(self, **changes: Any) -> None:
        if "ending" in changes:
            changes["attempts"] = len(self._stored)
        self.record = self.record.model_copy(update=changes)
        launches = [*self._earlier, self.record]
        self.manifest = self.manifest.model_copy(update={"launches": launches})
        self.store.save(self.manifest)


def new_launch(setup: Setup, index: int = 0) -> Launch:
    return Launch(
        index=index,
        laneproof_version=laneproof.__version__,
        started_at=_now(),
        hardware=hardware(),
        environment=setup.masker.data(relevant(setup.definitions.lane, setup.env), "env"),
    )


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
