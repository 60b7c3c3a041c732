"""The report of a watch."""

from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.printable import plural
from laneproof.reports.document import Badge, Ending, Report, Tone, facts_section
from laneproof.reports.sections.account import limits_and_notes
from laneproof.reports.sections.fidelity import token_facts
from laneproof.watch.driver import Watched
from laneproof.watch.rounds import State

_ENDINGS: dict[State, tuple[Tone, Ending]] = {
    "healthy": ("good", "good"),
    "unsure": ("unsure", "unsure"),
    "corrupted": ("bad", "bad"),
    "changed": ("bad", "bad"),
    "unreachable": ("bad", "engine"),
}
_NOT_COVERED = "sampling, grammars and long contexts"
_NO_FAULT = {True: "it writes what the baseline expects", False: "nothing has been confirmed"}
_ADVICE: dict[State, str] = {
    "corrupted": "take this server out of service, and keep its log for a bug report",
    "changed": "restore what was promoted, or promote what now runs",
    "unsure": "go on watching, or audit it in full with `laneproof compare`",
}


def watch_report(done: Watched) -> Report:
    tone, ending = _ENDINGS[done.state]
    checked = f"{done.tokens:,} tokens in {plural(done.rounds, 'round')}"
    risk = f"a healthy server raises an alarm in about {done.false_alarms_a_month:.0%} of months"
    facts = [
        *token_facts("worst", filter(None, [done.worst_token])),
        ("checked", f"{checked}, against the baseline {shown(Path(done.baseline))}"),
        ("risk", risk),
    ]
    limits, notes = limits_and_notes(done.notes, done.passed)
    return Report(
        kind="watch",
        subject=done.lane,
        verdict=Badge(done.state, tone),
        reasons=[each.message for each in done.reasons] or [_NO_FAULT[done.state == "healthy"]],
        limits=limits,
        scope=[("covers", "short greedy answers in free text"), ("not covered", _NOT_COVERED)],
        advice=_ADVICE.get(done.state),
        notes=notes,
        summary=[facts_section(facts)],
        interrupted=done.interrupted,
        ending="interrupted" if done.interrupted else ending,
    )
