"""A stored audit or comparison, judged again."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError
from laneproof.fidelity.assessment import assess
from laneproof.fidelity.audit import AUDITS, FIDELITY, evidence_of
from laneproof.fidelity.compare import CANDIDATE, REFERENCE
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import Fidelity, Strictness
from laneproof.records.base import Record
from laneproof.records.result import Note
from laneproof.records.scores import Scores
from laneproof.records.store import MANIFEST, StoredRun, read_versioned


class _Side(Record):
    run_dir: Path


class _Asked(Record):
    """All that is read of a `fidelity.json`: which runs were judged, and how strictly."""

    strictness: Strictness
    candidate: _Side
    reference: _Side | None
    saved_as: Path


@dataclass(frozen=True)
class Audit:
    folder: Path
    candidate: Evidence
    references: list[Evidence]
    scores: Scores
    strictness: Strictness | None
    """Unknown if the audit never ended."""

    @classmethod
    def at(cls, folder: Path) -> Self:
        path = folder / FIDELITY
        asked = read_versioned(path, _Asked, "an audit") if path.exists() else None
        candidate, *references = map(StoredRun, _runs_of(folder, asked))
        scores = {scored.key: scored for run in references[:1] for scored in run.scores()}
        theirs = [*map(evidence_of, references)]
        strictness = asked.strictness if asked else None
        return cls(folder, evidence_of(candidate), theirs, scores, strictness)

    @cached_property
    def found(self) -> Fidelity:
        found = assess(
            self.candidate, self.references, self.scores, self.strictness or Strictness()
        )
        if self.strictness or not found.passed:
            return found
        said = f"there is no {FIDELITY}: the audit was cut off, or is still going"
        reasons = [Note(code="unfinished", message=said)]
        return found.model_copy(
            update={"fidelity": "inconclusive", "passed": False, "reasons": reasons}
        )


def _is_a_run(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def is_within_its_run(folder: Path) -> bool:
    return folder.parent.name == AUDITS and _is_a_run(folder.parent.parent)


def is_comparison(folder: Path) -> bool:
    return _is_a_run(folder / CANDIDATE) or ((folder / FIDELITY).exists() and not _is_a_run(folder))


def is_audit(folder: Path) -> bool:
    return _is_a_run(folder) and (is_within_its_run(folder) or (folder / FIDELITY).exists())


def audits_of(run: Path) -> list[Path]:
    """Oldest first. The comparison of which a run is the candidate is an audit of it."""
    manifests = sorted((run / AUDITS).glob(f"*/{MANIFEST}"), key=_when)
    compared = [run.parent] if run.name == CANDIDATE and _is_a_run(run.parent / REFERENCE) else []
    return compared + [manifest.parent for manifest in manifests]


def _when(manifest: Path) -> tuple[str, float]:
    """An id begins with its time, but only to the second."""
    return StoredRun(manifest.parent).manifest().run_id.partition("-")[0], manifest.stat().st_mtime


def _runs_of(folder: Path, asked: _Asked | None) -> list[Path]:
    """The candidate, then the references, of which the first holds the scores."""
    if _is_a_run(folder / CANDIDATE):
        return [folder / CANDIDATE, *filter(_is_a_run, [folder / REFERENCE])]
    if asked is None:
        return [folder.parent.parent, folder]
    then = asked.saved_as.parent
    within = is_within_its_run(folder)
    runs = [folder.parent.parent if within else _found(asked.candidate.run_dir, then, folder)]
    runs += filter(_is_a_run, [folder])
    if asked.reference and asked.reference.run_dir != then:
        runs.append(_found(asked.reference.run_dir, then, folder))
    return runs


def _found(run: Path, then: Path, now: Path) -> Path:
    """Runs that were moved or copied together are still found."""
    moved = Path(os.path.normpath(now / os.path.relpath(run, then)))
    if found := next(filter(_is_a_run, [moved, run]), None):
        return found
    raise DefinitionError(f"{shown(now)}: rests on the run {run}, which is no longer there")
