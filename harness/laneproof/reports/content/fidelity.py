"""The report of an audit or a comparison."""

from collections.abc import Iterator
from pathlib import Path

from laneproof.fidelity.records import Fidelity
from laneproof.reports.console import Fact
from laneproof.reports.content.attempts import attempts_in_order, speed_bar, speed_section
from laneproof.reports.content.audits import Audit
from laneproof.reports.content.outputs import delivered_section, problem_section, rejects_section
from laneproof.reports.content.provenance import repeat_section, what_ran
from laneproof.reports.content.runs import OpenRun, attempt_records
from laneproof.reports.content.suspects import Suspects
from laneproof.reports.content.variants import variants_section
from laneproof.reports.document import Badge, Bars, Facts, Report, Section, Table
from laneproof.reports.fidelity_summary import audit_facts, describe_pair, nats, reasons_for


def fidelity_report(folder: Path) -> Report:
    audit = Audit.at(folder)
    found, suspects = audit.found, suspects_of(audit)
    run = OpenRun(Path(audit.candidate.run_dir))
    references = [OpenRun(Path(reference.run_dir)) for reference in audit.references]
    # The short run in which a reference only scores has no speed to show.
    beside = [reference for reference in references if reference.result.metrics.judged_repeats]
    lanes = [speed_bar(run.lane, run.result.metrics, fidelity_badge(found))]
    lanes += [speed_bar(r.lane, r.result.metrics, Badge("reference", "plain")) for r in beside]
    strips = attempts_in_order(run, suspects.accused())
    strips += [strip for reference in beside for strip in attempts_in_order(reference)]
    return Report(
        kind="audit" if references and not beside else "comparison",
        subject=describe_pair(found),
        verdict=fidelity_badge(found),
        reasons=reasons_for(found),
        figures=[*fidelity_figures(found)],
        notes=[note.message for note in found.notes],
        sections=[
            problem_section(found.error),
            Section("Lanes by speed and fidelity", [Bars("Lane", lanes)] if beside else []),
            Section("Attempts in order", strips),
            suspects.section(run),
            signals_section(found),
            speed_section(run),
            variants_section(run),
            rejects_section(run),
            delivered_section(run),
            what_ran(run.manifest, "the candidate"),
            *(what_ran(reference.manifest, "the reference") for reference in references[:1]),
            repeat_section(run.manifest.command, *(r.manifest.command for r in references[::-1])),
        ],
        records=lambda: attempt_records(*(each.folder for each in [run, *beside])),
    )


def suspects_of(audit: Audit) -> Suspects:
    return Suspects(audit.candidate, audit.references, audit.scores, audit.found)


def fidelity_badge(found: Fidelity) -> Badge:
    if found.fidelity == "inconclusive":
        return Badge(found.fidelity, "unsure")
    if found.passed:
        return Badge(found.fidelity, "good")
    return Badge("not identical" if found.fidelity == "faithful" else found.fidelity, "bad")


def fidelity_figures(found: Fidelity) -> Iterator[Fact]:
    yield "free tokens audited", f"{found.coverage.free_tokens:,}"
    if (margin := found.signals["margin"]) is not None:
        yield (
            f"nats, the worst margin (floor {nats(found.noise_floor.limits['margin'])})",
            nats(margin),
        )
    if found.speed_ratio:
        yield "the reference's speed", f"{found.speed_ratio.ratio:.2f}×"


def signals_section(found: Fidelity) -> Section:
    floor, causes = found.noise_floor, {reason.code for reason in found.reasons}
    rows: list[list[str | Badge]] = [
        [
            signal.replace("_", " "),
            Badge(nats(level), "bad") if signal in causes else nats(level),
            nats(floor.reference_signals[signal]),
            nats(floor.limits[signal]),
        ]
        for signal, level in found.signals.items()
    ]
    table = Table(["In nats", "Lane", "Reference", "Floor"], rows)
    is_scored = any(level is not None for level in found.signals.values())
    return Section(
        "Signals against the noise floor",
        [table, Facts([*audit_facts(found)])] if is_scored else [],
        f"The floor is for {floor.precision}. A fault below it cannot be seen.",
    )
