"""Some of a run's outputs: one for each way of failing, and one that each task delivered."""

from collections import Counter
from collections.abc import Container
from itertools import pairwise

from laneproof.printable import plural
from laneproof.records.attempt import Attempt, Problem
from laneproof.reports.content.excerpts import excerpt, some_of
from laneproof.reports.content.runs import OpenRun, is_reported
from laneproof.reports.document import Passage, Piece, Section

_MOST_REJECTS, _MOST_DELIVERED, _MOST_FAILURES = 8, 6, 6
_LONGEST_PAGE = 40_000


def problem_section(problem: Problem | None) -> Section:
    if problem is None or not problem.log:
        return Section("What stopped it", [])
    log = Passage("From the engine's log", excerpt([Piece("\n".join(problem.log))]))
    return Section("What stopped it", [log], f"{problem.code}: {problem.message}")


def rejects_section(run: OpenRun) -> Section:
    failed = {n: r for n, r in enumerate(run.rows) if r.outcome != "accepted" and is_reported(r)}
    first: dict[tuple[bool, str, str], int] = {}
    for place, row in failed.items():
        for failure in row.failures:
            first.setdefault((failure.class_ != "engine", failure.code, row.task), place)
    # Engine failures lead, and every code is shown once before any is shown for a second task.
    turns: Counter[str] = Counter()
    ranked = []
    for (mild, code, _), place in first.items():
        ranked.append((turns[code], mild, place))
        turns[code] += 1
    places = [*dict.fromkeys(place for *_, place in sorted(ranked))][:_MOST_REJECTS]
    attempts = run.whole(places)
    return Section(
        "Rejects",
        [_passage(run, attempts[place]) for place in places],
        f"{some_of(len(places), len(failed), 'failed attempt')}: the first to show each failure.",
    )


def delivered_section(run: OpenRun, tasks: Container[str] = ()) -> Section:
    first: dict[str, int] = {}
    for place, row in enumerate(run.rows):
        if row.measured and row.outcome == "accepted" and (not tasks or row.task in tasks):
            first.setdefault(row.task, place)
    attempts = run.whole([*first.values()][:_MOST_DELIVERED])
    return Section(
        "Accepted output",
        [_passage(run, attempt) for attempt in attempts.values()],
        f"The first that the checks accepted, for {some_of(len(attempts), len(first), 'task')}.",
    )


def _passage(run: OpenRun, attempt: Attempt) -> Passage:
    prefill, failures = attempt.prompt.prefill, attempt.validation.failures
    text = prefill + attempt.text
    faults = {f.position for f in failures[:_MOST_FAILURES] if 0 < f.position < len(text)}
    cuts = sorted({0, len(prefill), len(text), *faults, *(fault + 1 for fault in faults)})
    pieces = [
        Piece(text[a:b], "fault" if a in faults else "given" if a < len(prefill) else "plain")
        for a, b in pairwise(cuts)
    ]
    said = [*dict.fromkeys(f"{f.code} ({f.class_}): {f.message}" for f in failures)]
    remarks = said[:_MOST_FAILURES]
    if others := len(said) - len(remarks):
        remarks.append(f"and {plural(others, 'other failure')}")
    is_page = any(
        task.name == attempt.task and task.format == "html"
        for task in run.manifest.definitions.tasks
    )
    page = text[:_LONGEST_PAGE] if is_page and attempt.text else None
    return Passage(run.place(attempt), excerpt(pieces), remarks, page=page)
