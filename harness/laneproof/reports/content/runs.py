"""A stored run, opened for a report."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from laneproof.analysis.rows import Row
from laneproof.analysis.summary import result_of
from laneproof.records.attempt import Attempt
from laneproof.records.store import StoredRun


class OpenRun:
    """Every attempt in brief. Only the few that a report shows are read again whole."""

    def __init__(self, folder: Path) -> None:
        self.stored = StoredRun(folder)
        self.manifest = self.stored.manifest()
        self.rows = [*map(Row.of, self.stored.attempts())]
        self.result = result_of(self.manifest, self.rows, str(self.stored.folder))
        self.lane = self.manifest.definitions.lane.name

    def whole(self, places: Iterable[int]) -> dict[int, Attempt]:
        """By their places in `rows`."""
        wanted = set(places)
        return dict(zip(sorted(wanted), self.stored.attempts(wanted), strict=False))

    def records(self) -> Iterator[dict[str, str | float | None]]:
        for attempt in self.stored.attempts():
            codes = dict.fromkeys(failure.code for failure in attempt.validation.failures)
            yield {
                "run_id": self.manifest.run_id,
                "lane": self.lane,
                **{name: getattr(attempt, name) for name in _COLUMNS},
                "generated_tokens": attempt.tokens,
                "failures": " ".join(codes),
                "text": attempt.text,
            }


_COLUMNS = (
    *("task", "case", "phase", "launch", "request_number", "repeat_index", "attempt_index"),
    *("outcome", "finish_reason", "started_at", "elapsed_s", "first_token_s", "tok_s"),
    *("token_sha256", "prompt_tokens", "cached_tokens", "normal_tokens"),
)


def place_of(attempt: Attempt | Row) -> str:
    launch = f" of launch {attempt.launch}" if attempt.launch else ""
    return f"{attempt.task}, request {attempt.request_number}{launch}"
