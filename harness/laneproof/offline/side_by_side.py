"""Two stored runs of the same tasks, for judging a change of grammar on a live lane."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.task import Task
from laneproof.errors import DefinitionError
from laneproof.metrics.rows import Row
from laneproof.metrics.statistics import pass_rate_interval
from laneproof.metrics.summary import result_of
from laneproof.records.base import Record
from laneproof.records.result import Metrics, Status
from laneproof.records.store import StoredRun


class RunFigures(Record):
    run: str
    status: Status
    grammar: str | None
    grammar_sha256: str | None
    metrics: Metrics
    first_attempt_pass_interval: tuple[float, float] | None
    text_sha256: dict[str, int]
    token_sha256: dict[str, int]
    """Measured attempts by hash, commonest first."""


class SideBySide(Record):
    passed: bool
    """Whether the second run did."""
    status: Status
    tasks: dict[str, tuple[RunFigures, RunFigures]]
    notes: list[str]


class _Run:
    def __init__(self, folder: Path) -> None:
        stored = StoredRun(folder)
        self.name, self.manifest = shown(stored.folder), stored.manifest()
        self.rows = [*map(Row.of, stored.attempts())]
        self.result = result_of(self.manifest, self.rows, self.name)
        self.tasks = {task.name: task for task in self.manifest.definitions.tasks}

    def side(self, name: str) -> RunFigures:
        grammar, result = self.tasks[name].grammar, self.result.tasks[name]
        rows = [row for row in self.rows if row.task == name and row.measured and row.judged]
        texts, tokens = (
            dict(Counter(filter(None, (row.hashes[level] for row in rows))).most_common())
            for level in ("text", "tokens")
        )
        counts = result.metrics.first_attempt_passes, result.metrics.judged_repeats
        return RunFigures(
            run=self.name,
            status=result.status,
            grammar=grammar.name if grammar else None,
            grammar_sha256=grammar.sha256 if grammar else None,
            metrics=result.metrics,
            first_attempt_pass_interval=pass_rate_interval(*counts),
            text_sha256=texts,
            token_sha256=tokens,
        )


def side_by_side(old_folder: Path, new_folder: Path) -> SideBySide:
    old, new = _Run(old_folder), _Run(new_folder)
    tasks = {name: (old.side(name), new.side(name)) for name in old.tasks if name in new.tasks}
    if not tasks:
        raise DefinitionError(f"{old.name} and {new.name} have no task in common")
    status = "incomplete" if old.result.status == "incomplete" else new.result.status
    notes = [*_about_runs(old, new)]
    for name, sides in tasks.items():
        notes += [
            f"{name}: {note}" for note in _about_a_task(old.tasks[name], new.tasks[name], sides)
        ]
    return SideBySide(passed=status == "passed", status=status, tasks=tasks, notes=notes)


def _about_runs(old: _Run, new: _Run) -> Iterator[str]:
    before, after = old.result.runtime, new.result.runtime
    if before.fingerprint is None or before.fingerprint != after.fingerprint:
        yield "the lanes are not known to be the same, so a difference need not be the grammar's"
    if before.concurrency != after.concurrency:
        yield "the runs differ in concurrency, so their speeds cannot be compared"
    if alone := sorted(old.tasks.keys() ^ new.tasks.keys()):
        yield f"left out, as only one run has them: {', '.join(alone)}"


def _about_a_task(old: Task, new: Task, sides: tuple[RunFigures, RunFigures]) -> Iterator[str]:
    others = (key for key in Task.model_fields if key not in ("grammar", "waivers"))
    if changed := [key for key in others if getattr(old, key) != getattr(new, key)]:
        yield f"besides the grammar, the runs differ in {', '.join(changed)}"
    before, after = (side.first_attempt_pass_interval for side in sides)
    if any(side.metrics.repeats_one_greedy_request for side in sides):
        yield "the repeats are one greedy request, so the intervals speak only of repeatability"
    elif before and after and max(before[0], after[0]) <= min(before[1], after[1]):
        yield "the intervals overlap; more repeats may tell the pass rates apart"
