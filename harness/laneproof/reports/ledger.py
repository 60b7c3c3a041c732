"""The reports of the ledger and of a revocation."""

from collections.abc import Iterator
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.printable import plural
from laneproof.promotion.records import NOT_CLEARED, Revocation
from laneproof.promotion.status import Event, PromotedLane, Status
from laneproof.reports.document import (
    NO_VERDICT,
    Badge,
    Dot,
    Plot,
    Report,
    Section,
    Table,
    TableRow,
    badge,
    facts_section,
    shell_path,
)

_NO_NAME = "a model with no name"


def revocation_report(done: Revocation) -> Report:
    tasks = [
        (each.task, f"now goes to {each.now}" if each.now else "has no promoted lane now")
        for each in done.tasks
    ]
    return Report(
        kind="revocation",
        subject=done.lane,
        verdict=Badge("revoked", "plain"),
        headline=f"{done.lane}  {done.reason}",
        summary=[facts_section(tasks)],
        places=[("ledger", shell_path(done.ledger_entry))],
    )


def status_report(status: Status) -> Report:
    """What verification found, the promoted lanes, and the history."""
    where = shown(Path(status.ledger))
    verdict, said = NO_VERDICT, "" if status.promoted else f"Nothing is promoted in {where}."
    notes = [note.message for note in status.notes]
    if status.problems or status.verified:
        notes += [said] if said else []
        verdict = badge("verified")
        said = f"{where}: all evidence is whole, and every promotion still follows from it"
    if status.problems:
        verdict = badge("not verified" if status.verified else "damaged")
        said = f"{where}: {plural(len(status.problems), 'problem')}"
    sections = [facts_section((each.entry or "", each.message) for each in status.problems)]
    for model in dict.fromkeys(grant.model for grant in status.promoted):
        rows = [_promoted_row(grant) for grant in status.promoted if grant.model == model]
        table = Table(["Task", "Lane", "Speed", "Since"], rows, needs_head=False)
        sections.append(Section(model or _NO_NAME, [table], heading=badge("promoted")))
    if rows := [*map(_history_row, status.history)]:
        table = Table(["When", "Entry", "Decision", "Lane", "Why"], rows, needs_head=False)
        sections.append(Section("", [table], heading=Badge("history", "plain")))
    pictures = [*_speeds_over_time(status.history)]
    return Report("status", said, verdict, notes=notes, summary=sections, details=pictures)


def _promoted_row(grant: PromotedLane) -> TableRow:
    covered = (
        grant.coverage or "what its policy asked for; it was promoted before scenarios were run"
    )
    limits = [*grant.doubts, f"covers {covered}"]
    if grant.lane_changes:
        limits.insert(0, f"not as its file stands, but with {', '.join(grant.lane_changes)}")
    if grant.scope == "narrow":
        limits.append(f"under {grant.grammar}; {NOT_CLEARED}")
    if grant.concessions:
        limits.append(f"by a lighter test than the default one: {', '.join(grant.concessions)}")
    speed = f"{grant.tok_s:6.1f} tok/s" if grant.tok_s else ""
    when = f"{grant.recorded_at:%Y-%m-%d}, entry {grant.entry}"
    return TableRow([grant.task, badge("promoted", grant.lane), speed, when], limits)


def _history_row(event: Event) -> TableRow:
    said = event.reasons[0].message if event.reasons else f"for {', '.join(event.tasks)}"
    said += " only" if (event.kind, event.scope) == ("promoted", "narrow") else ""
    said += f" (withdrawn by {event.withdrawn_by})" if event.withdrawn_by else ""
    said += f" (found by {event.found_by})" if event.found_by != "promote" else ""
    said += " (still bars the lane)" if event.stands else ""
    when = f"{event.recorded_at:%Y-%m-%d %H:%M}"
    return TableRow([when, event.entry, badge(event.kind), event.lane, said])


def _speeds_over_time(history: list[Event]) -> Iterator[Section]:
    for model in dict.fromkeys(event.model for event in history if event.tok_s):
        own = [event for event in history if event.model == model]
        tasks = dict.fromkeys(task for event in own for task in event.tok_s)
        yield Section(
            f"Speed over time: {model or _NO_NAME}",
            [_speeds_on(task, [event for event in own if task in event.tok_s]) for task in tasks],
            "A dot is a campaign: green if promoted, red if refused or withdrawn, amber if "
            "inconclusive. Each has its own measurement, so a small gap may be noise.",
        )


def _speeds_on(task: str, events: list[Event]) -> Plot:
    first, last = events[0].recorded_at, events[-1].recorded_at
    dots = [
        Dot(
            (event.recorded_at - first) / (last - first) if last > first else 0.5,
            event.tok_s[task],
            "bad" if event.withdrawn_by else badge(event.kind).tone,
            f"{event.lane}, {event.kind}: {event.tok_s[task]:.1f} tok/s, {_day(event)}",
        )
        for event in events
    ]
    ticks = {dots[at].x: _day(events[at]) for at in (0, -1)}
    best = max((dot for dot in dots if dot.tone == "good"), key=lambda dot: dot.y, default=None)
    said = f"The fastest that holds is {best.tip}" if best else "No promotion holds"
    return Plot(dots, [*ticks.items()], "effective tok/s", f"{task}. {said}.")


def _day(event: Event) -> str:
    return f"{event.recorded_at:%Y-%m-%d}"
