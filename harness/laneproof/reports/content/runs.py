"""Stored runs, opened for a report."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from laneproof.fidelity.evidence import Evidence
from laneproof.metrics.rows import Row
from laneproof.metrics.summary import result_of
from laneproof.records.attempt import Attempt
from laneproof.records.result import Result
from laneproof.records.store import StoredRun

_COLUMNS = (
    *("task", "case", "phase", "launch", "request_number", "repeat_index", "attempt_index"),
    *("outcome", "finish_reason", "started_at", "elapsed_s", "first_token_s", "tok_s"),
    *("token_sha256", "prompt_tokens", "cached_tokens", "normal_tokens"),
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
            name = str(run.folder.relative_to(self.folder)) if within else None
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
        return f"{attempt.task}, request {attempt.request_number}{self.of_launch(attempt.launch)}"


def is_reported(row: Row) -> bool:
    """The pass for log-probabilities has no grammar, so only the engine can fail at it."""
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
