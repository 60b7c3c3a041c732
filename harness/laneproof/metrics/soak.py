"""A run that lasts for a time instead of a count: how long it has lasted, and how it went."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from laneproof.definitions.request import Plan
from laneproof.definitions.task import Task
from laneproof.metrics.rows import Row
from laneproof.records.result import Window

_WINDOWS = 10


def expected_repeats(plan: Plan, task: Task, rows: Iterable[Row]) -> int:
    """A soak run owes every repeat up to the last that it began."""
    if plan.duration_s is None:
        return plan.repeats(task)
    begun = (row.repeat_index + 1 for row in rows if row.measured and row.task == task.name)
    return max(plan.repeats(task), max(begun, default=0))


def time_left_s(plan: Plan, rows: Iterable[Row]) -> float:
    if plan.duration_s is None:
        return 0.0
    answered = (row for row in rows if row.outcome != "engine_error")  # a hang is no soak
    return max(plan.duration_s - max((end for _, end in _on_one_clock(answered)), default=0), 0)


def _on_one_clock(rows: Iterable[Row]) -> Iterator[tuple[Row, float]]:
    """Each measured attempt with the time at which it ended, the launches laid end to end."""
    launches: defaultdict[int, list[Row]] = defaultdict(list)
    for row in rows:
        if row.measured:
            launches[row.launch].append(row)
    before = 0.0
    for own in launches.values():
        first = min(row.started_at for row in own)
        ends = [before + (row.started_at + row.elapsed_s - first) for row in own]
        yield from zip(own, ends, strict=True)
        before = max(ends)


def timeline(rows: Sequence[Row]) -> list[Window]:
    """Equal stretches of the run. An attempt belongs to the one in which it ended."""
    timed = list(_on_one_clock(rows))
    width = max((end for _, end in timed), default=0.0) / _WINDOWS
    if not width:
        return []
    windows: list[list[Row]] = [[] for _ in range(_WINDOWS)]
    for row, end in timed:
        windows[min(int(end / width), _WINDOWS - 1)].append(row)
    return [_window(index * width, width, own) for index, own in enumerate(windows)]


def _window(start_s: float, width_s: float, rows: list[Row]) -> Window:
    tokens = [row.tokens for row in rows if row.outcome == "accepted"]
    return Window(
        start_s=start_s,
        attempts=len(rows),
        rejected_attempts=sum(row.outcome == "rejected" for row in rows),
        engine_errors=sum(row.outcome == "engine_error" for row in rows),
        effective_wall_accepted_output_tok_s=(
            None if None in tokens else sum(filter(None, tokens)) / width_s
        ),
    )
