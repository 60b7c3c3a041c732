"""A sweep's folder: its plan, a run for each launch with a run for each job inside, and audits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from laneproof.definitions.sweep import SweepPlan
from laneproof.records.attempt import Problem
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.store import MANIFEST, StoredRun, read_versioned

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
        self.caches = self.folder / "compile-caches"

    def manifest(self) -> SweepManifest:
        return read_versioned(self.folder / SWEEP, SweepManifest, "a sweep")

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
