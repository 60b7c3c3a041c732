"""The report of an audit or a comparison."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from laneproof.fidelity.records import Fidelity
from laneproof.metrics.statistics import CONFIDENCE
from laneproof.reports.document import (
    Bars,
    Fact,
    Report,
    Section,
    badge,
    facts_section,
    shell_path,
    verbose,
)
from laneproof.reports.sections import account, lane_sections
from laneproof.reports.sections.attempts import repeat_section, speed_bar, what_ran
from laneproof.reports.sections.fidelity import (
    AuditedTokens,
    fidelity_badge,
    fidelity_figures,
    fidelity_section,
    reasons_for,
    token_facts,
    tokens_over_the_floor,
)
from laneproof.reports.stored import OpenRun, StoredAudit, attempt_records

_MOST_TOKENS = 3


def audit_report(found: Fidelity) -> Report:
    failing = [] if found.passed else tokens_over_the_floor(found, _MOST_TOKENS)
    closest = [] if failing else found.worst_tokens[:1]
    first = [t for t in [found.first_divergence] if t and t not in [*failing, *closest]]
    lane, reference = _names(found)
    limits, notes = account.limits_and_notes(found.notes, found.passed)
    return Report(
        kind="audit",
        subject=f"{lane} against {reference}" if found.reference else lane,
        verdict=fidelity_badge(found),
        reasons=reasons_for(found),
        headline=f"{lane}  {_outcome(found, reference)}",
        limits=limits,
        compared=account.compared(found, lane, reference),
        scope=[*account.scope(found)],
        advice=_then_promote(found) if found.passed else account.advice(found),
        figures=[*fidelity_figures(found)],
        notes=notes,
        summary=[
            facts_section(token_facts("worst", failing)),
            verbose(facts_section([*token_facts("first", first), *token_facts("worst", closest)])),
            facts_section(_speed(found, reference)),
            fidelity_section(found),
            facts_section([("ledger", found.ledger.message)] if found.ledger else []),
        ],
        places=[("evidence", shell_path(Path(found.saved_as).parent))] if found.saved_as else [],
        interrupted=found.interrupted,
        error=found.error,
    )


def stored_audit_report(folder: Path) -> Report:
    audit = StoredAudit.at(folder)
    found, run = audit.found, OpenRun(Path(audit.candidate.run_dir))
    report = audit_report(found)
    references = [OpenRun(Path(reference.run_dir)) for reference in audit.references]
    # The short run in which a reference only scores has no speed to show.
    beside = [reference for reference in references if reference.result.metrics.judged_repeats]
    lanes = [speed_bar(run.lane, run.result.metrics, report.verdict)]
    if (speed := found.speed_ratio) and speed.low and speed.high and lanes[0].effective:
        scale = lanes[0].effective / speed.ratio
        lanes = [replace(lanes[0], interval=(speed.low * scale, speed.high * scale))]
    lanes += [speed_bar(r.lane, r.result.metrics, badge("reference")) for r in beside]
    return replace(
        report,
        kind="audit" if references and not beside else "comparison",
        reasons=[_outcome(found, _names(found)[1])] * found.passed + [*report.reasons],
        details=[
            Section("Lanes by speed and fidelity", [Bars("Lane", lanes)] if beside else []),
            *lane_sections(run, [AuditedTokens.of(audit)], role="the candidate", beside=beside),
            *(what_ran(reference.manifest, "the reference") for reference in references[:1]),
            repeat_section(run.manifest.command, *(r.manifest.command for r in references[::-1])),
        ],
        records=lambda: attempt_records(*(each.folder for each in [run, *beside])),
    )


def _then_promote(found: Fidelity) -> str:
    said = "before you serve it, `laneproof promote` tests it at full load and length"
    needs_a_file = "base_url" in found.settings_differences
    return said + ". That takes a lane file, with the server's command" * needs_a_file


def _outcome(found: Fidelity, reference: str) -> str:
    if found.passed:
        return account.matched(found, reference)
    return account.OUTCOMES.get(found.fidelity, "did not give the very tokens of {}").format(
        reference
    )


def _speed(found: Fidelity, reference: str) -> Iterator[Fact]:
    if speed := found.speed_ratio:
        within = f" ({speed.low:.2f} to {speed.high:.2f}, {CONFIDENCE:.0%})" if speed.low else ""
        is_unclear = speed.low and speed.high and speed.low < 1 < speed.high
        said = f"{speed.ratio:.2f} times that of {reference}{within}"
        yield "speed", said + ", so no clear difference" * bool(is_unclear)


def _names(found: Fidelity) -> tuple[str, str]:
    ours, theirs = found.candidate.runtime, found.reference.runtime if found.reference else None
    if theirs is None:
        return ours.lane, "its reference"
    if ours.lane == theirs.lane and ours.resolved_mode != theirs.resolved_mode:
        return f"{ours.lane} ({ours.resolved_mode})", f"{theirs.lane} ({theirs.resolved_mode})"
    return ours.lane, theirs.lane
