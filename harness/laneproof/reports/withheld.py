"""A report with no prompt and no output in it, for those whose traffic is private.

It keeps only what is known to hold neither, so that a new section cannot leak.
"""

from dataclasses import replace

from laneproof.reports.document import (
    Bars,
    Criterion,
    Levels,
    Records,
    Report,
    Section,
    Strip,
    facts_section,
)

_SAID = "prompts, outputs and the messages that may quote them are left out"


def withheld(report: Report) -> Report:
    # What passed has only figures to show. A note quotes, if at all, between quotation marks.
    criteria = [
        each if each.outcome.tone == "good" else Criterion(each.name, each.outcome, "withheld")
        for each in report.criteria
    ]
    pictures = [
        Section(section.title, [b for b in section.blocks if isinstance(b, Bars | Levels | Strip)])
        for section in report.sections()
    ]

    def records() -> Records:
        return ({k: v for k, v in row.items() if k != "text"} for row in report.records())

    return replace(
        report,
        reasons=[f"{c.name}: {c.outcome.word}" for c in criteria if c.outcome.tone != "good"],
        headline=None,
        limits=[limit for limit in report.limits if '"' not in limit],
        criteria=criteria,
        notes=[*(note for note in report.notes if '"' not in note), _SAID],
        summary=[facts_section((c.outcome, f"{c.name}: {c.message}") for c in criteria)],
        details=pictures,
        records=records,
        error=None,
    )
