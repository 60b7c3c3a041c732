"""A run's attempts in order, and what its rejects cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from laneproof.metrics.rows import Row
from laneproof.printable import plural
from laneproof.records.result import Metrics
from laneproof.reports.console import Fact
from laneproof.reports.content.runs import OpenRun, is_reported
from laneproof.reports.content.suspects import Suspect
from laneproof.reports.document import Badge, Bar, Bars, Column, Facts, Mark, Section, Strip
from laneproof.reports.run_summary import (
    describe_requests,
    figure_facts,
    memory_facts,
    timeline_facts,
)

_MOST_COLUMNS, _MOST_LAUNCHES = 120, 4
_SOUND: set[Mark] = {"accepted", "unmeasured"}


def attempts_in_order(run: OpenRun, suspect: Container[Suspect] = ()) -> list[Strip]:
    rows = [*filter(is_reported, run.rows)]
    if not rows:
        return []
    each = math.ceil(len(rows) / _MOST_COLUMNS)
    columns, failing = [], defaultdict(list)
    for start in range(0, len(rows), each):
        group = [(row, _marks(row, suspect)) for row in rows[start : start + each]]
        columns.append(_column(run, group, rows[max(start - 1, 0)].launch))
        for row in (row for row, marks in group if not marks <= _SOUND):
            failing[row.launch].append(row.request_number)
    caption = f"{run.lane}: {plural(len(rows), 'attempt')}"
    caption += f", {each} to a column" if each > 1 else ""
    listed = [describe_requests({0: sorted(own)}) + run.of_launch(n) for n, own in failing.items()]
    if listed:
        caption += f"; marked: {'; '.join(listed[:_MOST_LAUNCHES])}"
        caption += "; and more" if listed[_MOST_LAUNCHES:] else ""
    return [Strip(columns, caption)]


def _marks(row: Row, suspect: Container[Suspect]) -> set[Mark]:
    if not row.judged:
        return {"error"}
    marks: set[Mark] = {"rejected"} if row.outcome == "rejected" else set()
    if (row.task, row.case, row.hashes["tokens"]) in suspect:
        marks.add("suspect")
    return marks or {"accepted" if row.measured else "unmeasured"}


def _column(run: OpenRun, group: Sequence[tuple[Row, set[Mark]]], launch_before: int) -> Column:
    first, last = group[0][0], group[-1][0]
    marks = Counter(mark for _, own in group for mark in own)
    tokens, seconds = sum(r.tokens or 0 for r, _ in group), sum(r.elapsed_s for r, _ in group)
    tok_s = tokens / seconds if tokens and seconds else None
    if first is last:
        said = [*sorted(marks), *dict.fromkeys(failure.code for failure in first.failures)]
    else:
        said = [f"{marks[mark]} {mark}" for mark in sorted(marks)]
    said += [f"{tok_s:.1f} tok/s"] if tok_s else []
    return Column(
        marks=sorted(marks),
        failed_share=sum(not own <= _SOUND for _, own in group) / len(group),
        tok_s=tok_s,
        tip=f"{'' if first is last else 'from '}{run.place(first)}: {', '.join(said)}",
        starts_launch=last.launch != launch_before,
    )


def speed_bar(label: str, metrics: Metrics, badge: Badge | None = None) -> Bar:
    return Bar(label, metrics.effective_accepted_output_tok_s, metrics.all_output_tok_s, badge)


def speed_section(run: OpenRun) -> Section:
    result = run.result
    bars = [speed_bar(name, task.metrics) for name, task in result.tasks.items()]
    facts = [
        *figure_facts(result.metrics),
        *memory_facts(result.runtime),
        *timeline_facts(result.timeline),
    ]
    return speeds_section(bars if result.metrics.judged_repeats else [], facts)


def speeds_section(bars: list[Bar], facts: Sequence[Fact] = ()) -> Section:
    return Section(
        "Raw against effective speed",
        [Bars("Task", bars), *([Facts(facts)] if facts else [])] if bars else [],
        "Raw speed counts every token. Effective speed counts only accepted output, over the time "
        "of all attempts. Both are of one request at a time.",
    )
