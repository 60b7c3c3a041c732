"""Keeping watch: the rounds in turn, and what is done when the server's state changes."""

import contextlib
import itertools
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from laneproof.definitions.base import Definition
from laneproof.definitions.files import shown
from laneproof.definitions.lane_file import load_lane
from laneproof.definitions.request import Definitions, Plan, RunRequest
from laneproof.definitions.scenario import own_tasks
from laneproof.definitions.suite import Suite
from laneproof.errors import DefinitionError, LaneproofError
from laneproof.fidelity.baseline import Baseline, baseline_named
from laneproof.fidelity.records import TokenInContext
from laneproof.printable import visible
from laneproof.promotion.archive import pack
from laneproof.promotion.ledger import Entry, Kind, Ledger, holding, ledger_at
from laneproof.promotion.outside import AuditedRuns
from laneproof.promotion.plan import model_name
from laneproof.promotion.records import FREE_TEXT
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Note
from laneproof.records.store import StoredRun, write_run
from laneproof.runner.contact import with_its_engine
from laneproof.runner.context import Context
from laneproof.runner.setup import Setup
from laneproof.watch.metrics import MetricsFile
from laneproof.watch.rounds import FALSE_ALARMS, Finding, Rounds, State

FAULTS: tuple[State, ...] = ("corrupted", "changed", "unreachable")

_MONTH_S, _QUICKEST_S = 30 * 86_400, 1
_COMMAND_DEADLINE_S = 60
# How many rounds in a row must find it. A restart or a busy moment is no fault.
_IN_A_ROW: dict[State, int] = {"unreachable": 3, "unsure": 2}


class WatchRequest(Definition):
    run: RunRequest
    reference: str
    every_s: float = Field(default=60, ge=0, le=_MONTH_S)
    rounds: int | None = Field(default=None, gt=0)
    keep_going: bool = False
    metrics: str | None = None
    on_change: str | None = None
    ledger: str | None = None


class Watched(Record):
    """What `watch --json` prints."""

    format_version: int = FORMAT_VERSION
    passed: bool
    state: State
    """At the end, or the fault last confirmed if there was any."""
    reasons: list[Note]
    notes: list[Note]
    interrupted: bool
    lane: str
    baseline: str
    rounds: int
    tokens: int
    worst_token: TokenInContext | None
    false_alarms_a_month: float = FALSE_ALARMS


def watch(request: WatchRequest, context: Context) -> Watched:
    """It only ever attaches, so it cannot stop the server."""
    run = with_its_engine(request.run, context.observer)
    suite = Suite.at(run.suite)
    lane = load_lane(suite, run.lane, run.lane_flags)
    if not lane.attaches:
        raise DefinitionError(f"lane {lane.name}: say where its server runs, with --base-url URL")
    if not (folder := baseline_named(request.reference, suite)):
        raise DefinitionError(
            f"--reference {request.reference}: name a baseline's folder, which "
            "`laneproof baseline LANE --out DIR` makes"
        )
    task = own_tasks("chat")[0].model_copy(update={"name": "probes"})
    setup = Setup(run, Definitions(lane=lane, tasks=[task], plan=Plan(warmup_runs=0, repeat=1)))
    ledger, baseline = ledger_at(request.ledger, run.suite), Baseline.at(folder)
    promotions = [e for e in holding(ledger.read().sound()) if e.lane.name == lane.name]
    if promotions and all(_has_other_weights(baseline, entry) for entry in promotions):
        raise DefinitionError(
            f"{shown(folder)}: the baseline has other weights than lane {lane.name} was promoted "
            "with, so a healthy server would raise an alarm; make one of the promoted lane itself"
        )
    with setup.checker(context) as checker:
        a_month = _MONTH_S / max(request.every_s, _QUICKEST_S)
        rounds = Rounds(setup, baseline, promotions, checker, context, a_month)
        return _Watch(request, setup, rounds, ledger, promotions, context).keep()


def _has_other_weights(baseline: Baseline, promotion: Entry) -> bool:
    """A running server gives only their path, which says nothing of them."""
    if promotion.lane.attaches or baseline.manifest.definitions.lane.attaches:
        return False
    return len({each.fingerprint_parts.get("model") for each in (baseline.launch, promotion)}) > 1


class _Watch:
    def __init__(
        self,
        request: WatchRequest,
        setup: Setup,
        rounds: Rounds,
        ledger: Ledger,
        promotions: list[Entry],
        context: Context,
    ) -> None:
        self._request, self._setup, self._rounds, self._ledger = request, setup, rounds, ledger
        self._promotions, self._observer = promotions, context.observer
        self._lane = setup.definitions.lane
        self._metrics = (
            MetricsFile(self._lane.name, Path(request.metrics)) if request.metrics else None
        )
        self._now: Finding | None = None
        self._fault: Finding | None = None
        self._streak: Counter[State] = Counter()
        self._notes: dict[str, str] = {}
        self._tokens = 0

    def keep(self) -> Watched:
        request, is_interrupted = self._request, True
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                due = time.monotonic() + request.every_s
                self._round(is_last := self._rounds.count + 1 == request.rounds)
                if is_last or (self._fault and not request.keep_going):
                    break
                self._observer.doing(f"round {self._rounds.count}: {next(iter(self._streak))}")
                time.sleep(max(due - time.monotonic(), 0))
            is_interrupted = False
        found = self._fault or self._now or Finding("unsure")
        if found.state == "healthy" and not self._rounds.is_controlled:
            self._notes["no_control"] = (
                "the baseline has no control of this lane's precision, so only a gross fault "
                "would raise an alarm; make one of the promoted lane itself"
            )
        return Watched(
            passed=found.state == "healthy" and not is_interrupted,
            state=found.state,
            reasons=found.reasons,
            notes=[Note(code=code, message=message) for code, message in self._notes.items()],
            interrupted=is_interrupted and not self._fault,
            lane=self._lane.name,
            baseline=str(self._rounds.baseline.folder),
            rounds=self._rounds.count,
            tokens=self._tokens,
            worst_token=found.worst,
        )

    def _round(self, is_last: bool) -> None:
        found = self._rounds.next(thorough=set(self._streak) != {"healthy"})
        self._tokens += found.tokens
        self._streak = Counter({found.state: self._streak[found.state] + 1})
        is_confirmed = is_last or self._streak[found.state] >= _IN_A_ROW.get(found.state, 1)
        before = self._now.state if self._now else None
        if is_confirmed:
            self._now = found
            self._fault = found if found.state in FAULTS else self._fault
        if self._metrics:
            with self._going_on():
                self._metrics.count(found, self._now.state if self._now else None)
        if is_confirmed and found.state != before:
            self._changed(before, found)

    def _changed(self, before: State | None, found: Finding) -> None:
        said = "; ".join(reason.message for reason in found.reasons)
        when = time.strftime("%Y-%m-%d %H:%M:%S")
        self._observer.say(
            f"{when}  round {self._rounds.count}: {found.state}{f': {said}' * bool(said)}"
        )
        if found.state in ("corrupted", "changed"):
            with self._going_on():
                self._notes["ledger"] = self._record(found)
        if self._request.on_change and (before or found.state != "healthy"):
            self._run_command(self._request.on_change, before, found.state, said)

    @contextlib.contextmanager
    def _going_on(self) -> Iterator[None]:
        """A full disk must not end the watch."""
        try:
            yield
        except LaneproofError as error:
            self._notes[error.code] = str(error)
            self._observer.say(str(error))

    def _run_command(self, command: str, before: State | None, state: State, reason: str) -> None:
        """A reason may quote the model, so it goes in a variable and never in the command."""
        told = {"STATE": state, "PREVIOUS": before or "", "LANE": self._lane.name, "REASON": reason}
        env = os.environ | {f"LANEPROOF_WATCH_{k}": visible(value) for k, value in told.items()}
        try:
            subprocess.run(
                command,
                shell=True,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output is the result's
                timeout=_COMMAND_DEADLINE_S,
                check=True,
            )
        except subprocess.TimeoutExpired:
            self._observer.say(f"--on-change was stopped after {_COMMAND_DEADLINE_S} s")
        except subprocess.CalledProcessError as error:
            self._observer.say(f"--on-change exited with status {error.returncode}")

    def _record(self, found: Finding) -> str:
        """Once for each kind of finding since the lane's last promotion."""
        manifest, is_corrupted = self._rounds.manifest, found.state == "corrupted"
        launch, where = manifest.last_started(), shown(self._ledger.folder)
        with self._ledger.held() as entries:
            own = [entry for entry in entries if entry.lane.name == self._lane.name]
            since = itertools.takewhile(lambda e: e.kind not in ("promoted", "override"), own[::-1])
            kind: Kind = "refused" if is_corrupted else "changed"
            for known in (e for e in since if (e.found_by, e.kind) == ("watch", kind)):
                return f"{where} has this already, as entry {known.id}"
            archive, evidence = self._packed(found) if is_corrupted else (None, {})
            fallen = [e for e in holding(own) if e in self._promotions] if is_corrupted else []
            entry = Entry(
                kind=kind,
                found_by="watch",
                reasons=found.reasons,
                model=model_name(self._lane, Suite.at(self._setup.request.suite))
                or manifest.model_name(),
                lane=manifest.definitions.lane,
                fingerprint=launch.fingerprint if launch else None,
                fingerprint_parts=launch.fingerprint_parts if launch else {},
                campaign_id=manifest.run_id,
                revokes=[each.sha256 for each in fallen],
                corrupted_tasks=[FREE_TEXT] * is_corrupted,
                evidence=evidence,
            )
            entry = self._ledger.append(entry, entries, archive)
        withdraws = ", which withdraws the lane's promotion" * bool(fallen)
        return f"recorded in {where} as entry {entry.id}{withdraws}"

    def _packed(self, found: Finding) -> tuple[bytes, dict[str, str]]:
        manifest = self._rounds.manifest
        ended = {"ending": "finished", "attempts": len(found.attempts)}
        launches = [launch.model_copy(update=ended) for launch in manifest.launches]
        with tempfile.TemporaryDirectory() as scratch:
            ours, theirs = Path(scratch, "server"), Path(scratch, "baseline")
            write_run(ours, manifest.model_copy(update={"launches": launches}), found.attempts, [])
            self._rounds.baseline.copy_to(theirs)
            return pack(AuditedRuns([StoredRun(ours)], [StoredRun(theirs)]).files())
