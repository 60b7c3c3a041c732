"""Stored runs and audits, opened for a report. An audit is judged again from its scores."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError
from laneproof.fidelity.assessment import assess
from laneproof.fidelity.audit import AUDITS, FIDELITY, evidence_of
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import CANDIDATE, REFERENCE, Fidelity, Strictness
from laneproof.metrics.rows import Row, launch_in_words, place_of
from laneproof.metrics.summary import result_of
from laneproof.records.attempt import Attempt
from laneproof.records.base import Record
from laneproof.records.result import Note, Result
from laneproof.records.scores import Scores
from laneproof.records.store import MANIFEST, StoredRun, read_versioned, scores_of

_COLUMNS = (
    *("task", "case", "phase", "launch", "request_number", "repeat_index", "attempt_index"),
    *("outcome", "finish_reason", "started_at", "elapsed_s", "first_token_s", "tok_s"),
    *("token_sha256", "prompt_tokens", "cached_tokens", "normal_tokens", "scenario"),
)


class OpenRun:
    """Every attempt in brief. Only the few that a report shows are read again whole.

    Several runs of one lane `within` a campaign's folder are opened as the launches of one.
    """

    def __init__(self, *folders: Path, within: Path | None = None) -> None:
        self.folder = (within or folders[0]).absolute()
        self.rows: list[Row] = []
        self.launches: list[str] = []
        """What to call each."""
        self._parts: list[tuple[StoredRun, int, range]] = []
        manifests = []
        for run in map(StoredRun, folders):
            manifests.append(run.manifest())
            first_launch, start = len(self.launches), len(self.rows)
            self.rows += (Row.of(_later(attempt, first_launch)) for attempt in run.attempts())
            self._parts.append((run, first_launch, range(start, len(self.rows))))
            name = launch_in_words(str(run.folder.relative_to(self.folder))) if within else None
            self.launches += (name or f"launch {each.index}" for each in manifests[-1].launches)
        self.manifest = Evidence.joined("", [(manifest, ()) for manifest in manifests]).manifest
        self.lane = self.manifest.definitions.lane.name

    @cached_property
    def result(self) -> Result:
        return result_of(self.manifest, self.rows, str(self.folder))

    def whole(self, places: Iterable[int]) -> dict[int, Attempt]:
        """By their places in `rows`."""
        found, wanted = {}, sorted(set(places))
        for run, first_launch, span in self._parts:
            if own := [place for place in wanted if place in span]:
                attempts = run.attempts({place - span.start for place in own})
                for place, attempt in zip(own, attempts, strict=False):
                    found[place] = _later(attempt, first_launch)
        return found

    def of_launch(self, launch: int) -> str:
        """What follows a request's number, if anything needs to."""
        return f" of {self.launches[launch]}" if launch < len(self.launches) != 1 else ""

    def place(self, attempt: Attempt | Row) -> str:
        return place_of(attempt) + self.of_launch(attempt.launch)


def is_reported(row: Row) -> bool:
    """Only the engine can fail at the pass for log-probabilities, which has no grammar."""
    grave = not row.judged or any(failure.class_ == "engine" for failure in row.failures)
    return row.phase != "logprobs" or grave


def _later(attempt: Attempt, by: int) -> Attempt:
    return attempt.model_copy(update={"launch": attempt.launch + by}) if by else attempt


def attempt_records(*folders: Path) -> Iterator[dict[str, str | float | None]]:
    for run in map(StoredRun, folders):
        manifest = run.manifest()
        for attempt in run.attempts():
            codes = dict.fromkeys(failure.code for failure in attempt.validation.failures)
            yield {
                "run_id": manifest.run_id,
                "lane": manifest.definitions.lane.name,
                **{name: getattr(attempt, name) for name in _COLUMNS},
                "generated_tokens": attempt.tokens,
                "failures": " ".join(codes),
                "text": attempt.text,
            }


class _Side(Record):
    run_dir: Path


class _AuditFile(Record):
    """All that is read of a `fidelity.json`: which runs were judged, and how strictly."""

    strictness: Strictness
    candidate: _Side
    reference: _Side | None
    saved_as: Path


@dataclass(frozen=True)
class StoredAudit:
    folder: Path
    candidate: Evidence
    references: list[Evidence]
    scores: Scores
    strictness: Strictness | None
    """Unknown if the audit never ended."""

    @classmethod
    def at(cls, folder: Path) -> Self:
        path = folder / FIDELITY
        asked = read_versioned(path, _AuditFile, "an audit") if path.exists() else None
        candidate, *references = map(StoredRun, _runs_of(folder, asked))
        scores = scores_of(*references[:1])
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


def _runs_of(folder: Path, asked: _AuditFile | None) -> list[Path]:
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
