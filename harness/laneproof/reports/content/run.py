"""The report of a run, with what its audits make of it."""

from collections.abc import Iterator
from pathlib import Path

from laneproof.offline.recheck import RECHECKS
from laneproof.printable import plural
from laneproof.records.result import Result, Status, TaskResult
from laneproof.reports.console import Fact
from laneproof.reports.content.attempts import attempts_in_order, speed_section
from laneproof.reports.content.audits import Audit, audits_of
from laneproof.reports.content.fidelity import (
    fidelity_badge,
    fidelity_figures,
    signals_section,
    suspects_of,
)
from laneproof.reports.content.outputs import delivered_section, problem_section, rejects_section
from laneproof.reports.content.provenance import repeat_section, what_ran
from laneproof.reports.content.runs import OpenRun, attempt_records
from laneproof.reports.content.variants import variants_section
from laneproof.reports.document import Badge, Check, Report, Section, Tone
from laneproof.reports.fidelity_summary import reasons_for
from laneproof.reports.run_summary import describe_delivery

_TONES: dict[Status, Tone] = {
    "passed": "good",
    "failed": "bad",
    "refused": "bad",
    "incomplete": "unsure",
}
_WORST_FIRST = ("bad", "unsure", "good")


def run_report(folder: Path) -> Report:
    run, audits = OpenRun(folder), _standing([*map(Audit.at, audits_of(folder))])
    result = run.result
    verdicts = [fidelity_badge(audit.found) for audit in audits]
    delivery = Badge(result.status, _TONES[result.status])
    # An audit that does not pass speaks first, and one that does leaves the word to delivery.
    speakers = [*(badge for badge in verdicts if badge.tone != "good"), delivery]
    audit_checks = [*map(_audit_check, ("audit", "later audit"), audits)]
    accusations = [f"{c.name} {c.message}" for c in audit_checks if c.outcome.tone != "good"]
    suspects = [*map(suspects_of, audits)]
    manifests = [reference.manifest for audit in audits for reference in audit.references[:1]]
    return Report(
        kind="run",
        subject=run.lane,
        verdict=min(speakers, key=lambda badge: _WORST_FIRST.index(badge.tone)),
        reasons=[*accusations, *_reasons(result)],
        figures=[*_figures(result), *(fidelity_figures(audits[0].found) if audits else ())],
        checks=[*(_task_check(result, *task) for task in result.tasks.items()), *audit_checks],
        notes=[*dict.fromkeys(_notes(run, audits))],
        sections=[
            problem_section(result.error),
            Section(
                "Attempts in order",
                attempts_in_order(run, {one for each in suspects for one in each.accused()}),
            ),
            *(each.section(run) for each in suspects),
            *(signals_section(audit.found) for audit in audits),
            speed_section(run),
            variants_section(run),
            rejects_section(run),
            delivered_section(run),
            what_ran(run.manifest),
            *(what_ran(manifest, "the reference") for manifest in manifests),
            repeat_section(run.manifest.command, *(manifest.command for manifest in manifests)),
        ],
        records=lambda: attempt_records(folder),
    )


def _standing(audits: list[Audit]) -> list[Audit]:
    """The latest, and any finding of corruption: auditing again until lucky does not undo one."""
    corrupted = [audit for audit in audits if audit.found.fidelity == "corrupted"][-1:]
    return corrupted + [audit for audit in audits[-1:] if audit.found.fidelity != "corrupted"]


def _audit_check(name: str, audit: Audit) -> Check:
    reference = audit.found.reference
    against = f"against {reference.runtime.lane}: " if reference else ""
    return Check(name, fidelity_badge(audit.found), against + "; ".join(reasons_for(audit.found)))


def _task_check(result: Result, name: str, task: TaskResult) -> Check:
    counts = {**task.metrics.failure_counts, **task.metrics.error_counts}
    said = [describe_delivery(task.metrics, result.runtime.concurrency)]
    said += [f"{code} x{count}" for code, count in counts.items()]
    return Check(name, Badge(task.status, _TONES[task.status]), ", ".join(said))


def _reasons(result: Result) -> Iterator[str]:
    if result.error:
        yield f"{result.error.code}: {result.error.message}"
    elif result.status == "incomplete":
        yield "it was interrupted" if result.interrupted else "it was cut off, or is still going"
    yield describe_delivery(result.metrics, result.runtime.concurrency)
    for name, task in result.tasks.items():
        for example in task.examples[:1] if task.status == "failed" else ():
            yield f"{name}: {example.failure.code}: {example.failure.message}"


def _figures(result: Result) -> Iterator[Fact]:
    m = result.metrics
    yield "delivered", f"{m.accepted_outputs:,}/{m.expected_outputs:,}"
    if result.runtime.concurrency > 1 and m.effective_wall_accepted_output_tok_s is not None:
        yield "effective tok/s, by the wall clock", f"{m.effective_wall_accepted_output_tok_s:.1f}"
    elif m.effective_accepted_output_tok_s is not None:
        yield "effective tok/s", f"{m.effective_accepted_output_tok_s:.1f}"
    if m.judged_repeats:
        yield "at the first attempt", f"{m.first_attempt_passes:,}/{m.judged_repeats:,}"


def _notes(run: OpenRun, audits: list[Audit]) -> Iterator[str]:
    yield from (note.message for note in run.result.notes)
    yield from (note.message for audit in audits for note in audit.found.notes)
    if not audits:
        yield "this run holds no audit, and without one a wrong word in valid output does not show"
    if rechecks := len([*(run.folder / RECHECKS).glob("*.json")]):
        yield f"judged by the checks of its own day; see its {plural(rechecks, 'recheck')} too"
