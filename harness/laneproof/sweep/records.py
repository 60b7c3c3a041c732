"""A sweep's folder: its plan, a run for each launch and job, its audits and `result.json`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import JsonValue

from laneproof.engines.fingerprint import OWN_CACHES
from laneproof.fidelity.records import PASSING_VERDICTS, Fidelity, Verdict
from laneproof.records import disk
from laneproof.records.attempt import Problem
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Estimate, Metrics, Note
from laneproof.records.store import MANIFEST, StoredRun, read_versioned
from laneproof.sweep.plan import SweepPlan

SWEEP = "sweep.json"
UNSCORED = "unscored.json"


class SweepManifest(Record):
    format_version: int = FORMAT_VERSION
    sweep_id: str
    command: list[str]
    file: str
    request: dict[str, Any]
    """The suite and the lane's flags. Here and in the plan, secrets are masked."""
    plan: SweepPlan


class Unscored(Record):
    """Why a reference turned some runs away, by their folders within the sweep's."""

    format_version: int = FORMAT_VERSION
    runs: dict[str, Problem] = {}


@dataclass(frozen=True)
class StoredLaunch:
    probes: StoredRun
    """The run that started the engine."""
    jobs: dict[str, StoredRun]

    def runs(self) -> list[StoredRun]:
        return [self.probes, *self.jobs.values()]


class StoredSweep:
    """Lanes and rounds count from 0, and from 1 in the names of folders."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.caches = self.folder / OWN_CACHES

    def manifest(self) -> SweepManifest:
        return read_versioned(self.folder / SWEEP, SweepManifest, "a sweep")

    def save(self, manifest: SweepManifest) -> None:
        disk.replace(self.folder / SWEEP, manifest.model_dump_json(indent=2) + "\n")

    def launches(self, lane: int, round_: int) -> list[StoredLaunch]:
        """Oldest first. There are several after a crash or a resumption."""
        return [
            StoredLaunch(run, {job.folder.name: job for job in _runs(run.folder)})
            for run in _runs(self._round(lane, round_))
        ]

    def new_launch(self, lane: int, round_: int) -> Path:
        return _next(self._round(lane, round_))

    def audit(self) -> StoredRun | None:
        """Only the newest counts."""
        return next(reversed(_runs(self.folder / "audits")), None)

    def new_audit(self) -> Path:
        return _next(self.folder / "audits")

    def unscored(self) -> dict[str, Problem]:
        audit = self.audit()
        if audit is None or not (path := audit.folder / UNSCORED).exists():
            return {}
        return read_versioned(path, Unscored, "a sweep").runs

    def place(self, run: StoredRun) -> str:
        return str(run.folder.relative_to(self.folder))

    def _round(self, lane: int, round_: int) -> Path:
        return self.folder / f"lane-{lane + 1:02}" / f"round-{round_ + 1}"


def _runs(folder: Path) -> list[StoredRun]:
    return [StoredRun(path.parent) for path in sorted(folder.glob(f"*/{MANIFEST}"))]


def _next(folder: Path) -> Path:
    taken = (int(path.name) for path in folder.glob("[0-9][0-9][0-9]"))
    return folder / f"{max(taken, default=0) + 1:03}"


Mark = Literal["better", "neutral", "worse", "corrupted", "blocked", "pending"]
"""A cell is pending only in a sweep that has not finished."""


WARM, CRASHED = "warm", "crashed"


class Measure(Record):
    """One cell on one task or shape."""

    workload: str
    speed_only: bool = False
    """A fixed shape, which nothing validates and which cannot promote."""
    speeds: list[float] = []
    """Effective accepted speed in each launch that finished it, the relaunches last."""
    pending: bool = False
    blocked: Problem | None = None
    tok_s: float | None = None
    speedup: float | None = None
    """Over the baseline on the same workload."""
    metrics: Metrics | None = None
    peak_memory_bytes: int | None = None
    peak_gpu_memory_bytes: int | None = None
    run_dirs: list[str] = []


class Speedup(Record):
    """Over the workloads that both the cell and the baseline have."""

    mean: Estimate
    least: float
    greatest: float


class CellResult(Record):
    name: str
    settings: dict[str, JsonValue] = {}
    lane: int = 0
    """Its place in `Sweep.audits`."""
    fidelity: Verdict
    on_trust: bool = False
    """Its lane is the very one that audits, so that being clean shows only that it is steady."""
    objections: list[Note] = []
    """Why it cannot be the best, however clean and fast: it ran `warm`, or its lane `crashed`."""
    measures: list[Measure]
    blocked: Problem | None = None
    notes: list[Note] = []
    baseline: bool = False
    mark: Mark = "pending"
    rank: int | None = None
    """None for a cell that is corrupted, blocked or pending."""
    tok_s: float | None = None
    """The geometric mean over its workloads."""
    speedup: Speedup | None = None

    @property
    def clean(self) -> bool:
        return self.fidelity in PASSING_VERDICTS


class Sweep(Record):
    format_version: int = FORMAT_VERSION
    sweep_id: str
    run_dir: str
    passed: bool
    """It is complete, and `best` names a cell."""
    complete: bool
    best: str | None
    """The cell to use: clean, delivering on every workload, and with no objection to it.

    If the baseline is such a cell, it is the best until another is shown to be faster.
    """
    ties: list[str] = []
    """Other such cells, which the best was not shown to outrun."""
    best_lane: str | None = None
    """The lane file that the sweep wrote for `best`."""
    promote_command: list[str] = []
    baseline: str
    reference: str | None
    launches: int
    """Asked for, of each lane."""
    relaunches: int | None = None
    """Of each of the `leaders`. None in a sweep of the first release, which assumed its noise."""
    leaders: list[str] = []
    noise: float
    cells: list[CellResult]
    """Best first."""
    audits: list[Fidelity | None]
    """One a lane. None for a lane that has not been launched."""
    notes: list[Note]
    interrupted: bool = False
    error: Problem | None = None
    """What stopped the sweep itself, or its audit."""
