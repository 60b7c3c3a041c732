"""What a sweep comes to: its `result.json`. It is derived from the evidence and never read back."""

from typing import Literal

from pydantic import JsonValue

from laneproof.records.attempt import Problem
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.fidelity import Fidelity, Verdict
from laneproof.records.result import Metrics, Note
from laneproof.records.speed import Estimate

Mark = Literal["better", "neutral", "worse", "corrupted", "blocked", "pending"]
"""A cell is pending only in a sweep that has not finished."""


WARM, CRASHED = "warm", "crashed"


class Measure(Record):
    """One cell on one task or shape."""

    workload: str
    speed_only: bool = False
    """A fixed shape, which nothing validates and which cannot promote."""
    speeds: list[float] = []
    """Effective accepted speed in each launch that finished it."""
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
        return self.fidelity in ("identical", "faithful")


class Sweep(Record):
    format_version: int = FORMAT_VERSION
    sweep_id: str
    run_dir: str
    passed: bool
    """It is complete, and `best` names a cell."""
    complete: bool
    best: str | None
    """The fastest cell that is clean, delivered on every workload, and has no objection to it."""
    baseline: str
    reference: str | None
    launches: int
    """Asked for, of each lane."""
    noise: float
    cells: list[CellResult]
    """Best first."""
    audits: list[Fidelity | None]
    """One a lane. None for a lane that has not been launched."""
    notes: list[Note]
    interrupted: bool = False
    error: Problem | None = None
    """What stopped the sweep itself, or its audit."""
