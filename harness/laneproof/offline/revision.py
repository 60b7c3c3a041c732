"""What a run comes to when its attempts are judged again, and how that differs from before."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pydantic import JsonValue

from laneproof.metrics.rows import Row
from laneproof.metrics.soak import time_left_s
from laneproof.metrics.summary import Repeat, result_of
from laneproof.printable import plural
from laneproof.records.attempt import Attempt, Outcome, Phase
from laneproof.records.base import Record
from laneproof.records.manifest import Manifest
from laneproof.records.result import Note, Result, TaskResult
from laneproof.records.validation import Failure


class Flip(Record):
    task: str
    case: str | None
    phase: Phase
    repeat_index: int
    attempt_index: int
    launch: int
    request_number: int
    before: Outcome
    after: Outcome
    failures_before: list[Failure]
    failures_after: list[Failure]


class ChangedFigure(Record):
    task: str | None
    """None for the run as a whole."""
    name: str
    before: JsonValue
    after: JsonValue


class Changes(Record):
    attempts_judged: int
    attempts: list[Flip]
    figures: list[ChangedFigure]


def revise(
    manifest: Manifest, today: Manifest, pairs: Iterable[tuple[Attempt, Attempt]], run_dir: str
) -> tuple[Result, Changes]:
    """Each pair is an attempt as it was stored and as it is judged `today`."""
    old_rows, new_rows, flips = [], [], []
    for old, new in pairs:
        old_rows.append(Row.of(old))
        new_rows.append(old_rows[-1] if new is old else Row.of(new))
        if old.outcome != new.outcome:
            flips.append(_flip(old, new))
    counted, surplus = _as_if_run_today(new_rows, manifest.definitions.plan.retry_until_pass)
    # A repeat stopped at its accepted attempt. If that falls, there is no retry to wait for.
    closed = {(r.task, r.repeat_index) for r in old_rows if r.measured and r.outcome == "accepted"}
    before = result_of(manifest, old_rows, run_dir)
    after = result_of(_with_time_served(today, new_rows), counted, run_dir, closed)
    changes = Changes(
        attempts_judged=sum(row.judged for row in new_rows),
        attempts=flips,
        figures=list(_changed_figures(before, after)),
    )
    notes = [*_about(surplus), *after.notes]
    return after.model_copy(update={"runtime": before.runtime, "notes": notes}), changes


def _with_time_served(manifest: Manifest, rows: list[Row]) -> Manifest:
    """A soak run that lasted its time owes none, even if its last retry is now left out."""
    plan = manifest.definitions.plan
    if plan.duration_s is None or time_left_s(plan, rows):
        return manifest
    served = plan.model_copy(update={"duration_s": math.ulp(0)})  # at 0 it would be no soak run
    definitions = manifest.definitions.model_copy(update={"plan": served})
    return manifest.model_copy(update={"definitions": definitions})


def _flip(old: Attempt, new: Attempt) -> Flip:
    return Flip(
        **old.model_dump(include=set(Flip.model_fields)),
        before=old.outcome,
        after=new.outcome,
        failures_before=old.validation.failures,
        failures_after=new.validation.failures,
    )


def _as_if_run_today(rows: list[Row], cap: int) -> tuple[list[Row], list[Row]]:
    """The attempts that today's verdicts would have led to, and the retries that they would not."""
    counted, surplus = [], []
    used: Counter[Repeat] = Counter()
    for row in rows:
        repeat = row.task, row.repeat_index
        if not (row.measured and row.judged):
            counted.append(row)
        elif used[repeat] >= cap:
            surplus.append(row)
        else:
            # An attempt that a check error left unjudged shares its index with the next one.
            counted.append(replace(row, attempt_index=used[repeat]))
            used[repeat] = cap if row.outcome == "accepted" else used[repeat] + 1
    return counted, surplus


def _about(surplus: list[Row]) -> Iterator[Note]:
    if surplus:
        codes = sorted({failure.code for row in surplus for failure in row.failures})
        yield Note(
            code="retries_left_out",
            message=f"left out of the figures: {plural(len(surplus), 'attempt')} that today's "
            "verdicts would not have called for" + (f", with {', '.join(codes)}" if codes else ""),
        )


def _changed_figures(before: Result, after: Result) -> Iterator[ChangedFigure]:
    for task in [None, *before.tasks]:
        old, new = (_figures(r if task is None else r.tasks[task]) for r in (before, after))
        for name, value in old.items():
            if value != new[name]:
                yield ChangedFigure(task=task, name=name, before=value, after=new[name])


def _figures(result: Result | TaskResult) -> dict[str, JsonValue]:
    figures = {"status": result.status, **result.metrics.model_dump(mode="json")}
    if isinstance(result, TaskResult):
        for level, stability in result.stability.items():
            figures |= {f"stability.{level}.{name}": value for name, value in stability}
    return figures
