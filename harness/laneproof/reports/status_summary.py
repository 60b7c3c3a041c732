"""A ledger in the terminal: what is promoted, the history, and what verification found."""

from pathlib import Path

from rich.console import Console

from laneproof.definitions.files import shown
from laneproof.printable import plural, visible
from laneproof.promotion.records import NOT_CLEARED
from laneproof.promotion.status import Event, Grant, Status
from laneproof.reports.console import line
from laneproof.reports.promotion_summary import DECISION_STYLES, with_changes

_STYLES = {**DECISION_STYLES, "override": "bold"}


def show_status(out: Console, status: Status) -> None:
    where = shown(Path(status.ledger))
    if status.problems:
        word = "NOT VERIFIED" if status.verified else "DAMAGED"
        out.print(line((word, "bold red"), f"  {where}: {plural(len(status.problems), 'problem')}"))
        for problem in status.problems:
            out.print(line((f"  {problem.entry or '':<8}  ", "dim"), problem.message))
        out.print()
    elif status.verified:
        said = f"  {where}: all evidence is whole, and every promotion follows from its rows today"
        out.print(line(("VERIFIED", "bold green"), said, "\n"))
    for note in status.notes:
        out.print(line(("note  ", "yellow"), note.message))
    if not status.promoted:
        out.print(line(f"Nothing is promoted in {where}."))
    for model in dict.fromkeys(grant.model for grant in status.promoted):
        out.print(line(("PROMOTED", "bold"), f"  {visible(model or 'a model with no name')}"))
        _show_grants(out, [grant for grant in status.promoted if grant.model == model])
    if status.history:
        out.print(line(("\nHISTORY", "bold")))
        _show_history(out, status.history)


def _show_grants(out: Console, grants: list[Grant]) -> None:
    tasks, lanes = (max(len(getattr(g, name)) for g in grants) for name in ("task", "lane"))
    for grant in grants:
        speed = f"{grant.tok_s:6.1f} tok/s  " if grant.tok_s else ""
        when = f"{grant.recorded_at:%Y-%m-%d}, entry {grant.entry}"
        lane = (f"{grant.lane:<{lanes}}  ", "green")
        out.print(line(f"  {grant.task:<{tasks}}  ", lane, speed, (when, "dim")))
        if grant.lane_changes:
            out.print(
                line(
                    (
                        f"    not as its file stands, but{with_changes(grant.lane_changes)[1:]}",
                        "yellow",
                    )
                )
            )
        for doubt in grant.doubts:
            out.print(line((f"    {doubt}", "yellow")))
        if grant.scope == "narrow":
            out.print(line((f"    under {grant.grammar}; {NOT_CLEARED}", "yellow")))
        if grant.concessions:
            said = f"    under a weaker policy than the default: {', '.join(grant.concessions)}"
            out.print(line((said, "yellow")))


def _show_history(out: Console, history: list[Event]) -> None:
    width = max(len(event.lane) for event in history)
    for event in history:
        said = event.reasons[0].message if event.reasons else f"for {', '.join(event.tasks)}"
        said += " only" if (event.kind, event.scope) == ("promoted", "narrow") else ""
        said += f" (withdrawn by {event.withdrawn_by})" if event.withdrawn_by else ""
        said += " (stands)" if event.stands else ""
        when = (f"  {event.recorded_at:%Y-%m-%d %H:%M}  {event.entry}  ", "dim")
        kind = (f"{event.kind:<12}  ", _STYLES[event.kind])
        out.print(line(when, kind, f"{event.lane:<{width}}  {visible(said)}"))
