"""The report of a run, with what its audits make of it, and that of a recheck."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.offline.recheck import RECHECKS, ChangedAttempt, ChangedFigure, Recheck
from laneproof.printable import plural, quote
from laneproof.records.result import Metrics, Result, TaskResult
from laneproof.reports.document import (
    Criterion,
    Fact,
    Facts,
    Report,
    Section,
    TableRow,
    badge,
    facts_section,
    shell_path,
    table_section,
)
from laneproof.reports.sections import account, lane_sections
from laneproof.reports.sections.attempts import (
    describe_lane,
    describe_requests,
    repeat_section,
    speed_section,
    what_ran,
)
from laneproof.reports.sections.fidelity import (
    AuditedTokens,
    fidelity_badge,
    fidelity_figures,
    reasons_for,
)
from laneproof.reports.stored import OpenRun, StoredAudit, attempt_records, audits_of

_NOT_AUDITED = "it was not audited, so a wrong word in valid output would not show"
_WORST_FIRST = ("bad", "unsure", "good")
_FIGURES = {
    "status": "verdict",
    "accepted_outputs": "delivered",
    "effective_accepted_output_tok_s": "effective tok/s",
    "first_attempt_passes": "first-try passes",
    "rejected_attempts": "rejects",
}


def run_report(result: Result) -> Report:
    runtime, folder, error = result.runtime, shell_path(result.run_dir), result.error
    lane: list[Fact] = [("lane", describe_lane(runtime))]
    if len(result.tasks) == 1:
        ((name, task),) = result.tasks.items()
        lane.append(("task", name))
        tasks = facts_section(_task_facts(task))
    else:
        tasks = table_section(["Outcome", "Task", "Delivery"], _task_rows(result))
    can_resume = result.status == "incomplete" and not (error and error.source == "definition")
    limits, notes = account.limits_and_notes(result.notes, result.passed)
    return Report(
        kind="run",
        subject=runtime.lane,
        verdict=badge(result.status),
        reasons=[*_reasons(result)],
        headline=f"{runtime.lane}  {_delivery(result.metrics, runtime.concurrency)}",
        limits=[_NOT_AUDITED] * result.passed + limits,
        figures=[*_figures(result)],
        criteria=[_task_criterion(result, *task) for task in result.tasks.items()],
        notes=notes,
        summary=[facts_section(lane), speed_section(result), tasks],
        places=[
            ("evidence", folder),
            *[("continue", f"laneproof run --resume {folder}")] * can_resume,
            *[("next", f"laneproof audit {folder} --reference LANE")] * result.passed,
        ],
        interrupted=result.interrupted,
        error=error,
        ending=error.source if error else None,
    )


def stored_run_report(folder: Path) -> Report:
    run, audits = OpenRun(folder), _audits_that_count([*map(StoredAudit.at, audits_of(folder))])
    report = run_report(run.result)
    criteria = [*map(_audit_criterion, ("audit", "later audit"), audits)]
    # An audit that does not pass decides, and one that does leaves the verdict to delivery.
    against = [each for each in criteria if each.outcome.tone != "good"]
    verdicts = [*(each.outcome for each in against), report.verdict]
    manifests = [reference.manifest for audit in audits for reference in audit.references[:1]]
    return replace(
        report,
        verdict=min(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict.tone)),
        reasons=[*(f"{each.name} {each.message}" for each in against), *report.reasons],
        limits=[limit for limit in report.limits if not (audits and limit == _NOT_AUDITED)],
        figures=[*report.figures, *(fidelity_figures(audits[0].found) if audits else ())],
        criteria=[*report.criteria, *criteria],
        notes=[*dict.fromkeys([*report.notes, *_stored_notes(folder, audits)])],
        details=[
            facts_section((each.outcome, f"{each.name} {each.message}") for each in criteria),
            *lane_sections(run, [*map(AuditedTokens.of, audits)]),
            *(what_ran(manifest, "the reference") for manifest in manifests),
            repeat_section(run.manifest.command, *(manifest.command for manifest in manifests)),
        ],
        records=lambda: attempt_records(folder),
    )


def _audits_that_count(audits: list[StoredAudit]) -> list[StoredAudit]:
    """The latest, and any finding of corruption: auditing again until lucky does not undo one."""
    corrupted = [audit for audit in audits if audit.found.fidelity == "corrupted"][-1:]
    return corrupted + [audit for audit in audits[-1:] if audit.found.fidelity != "corrupted"]


def _audit_criterion(name: str, audit: StoredAudit) -> Criterion:
    reference = audit.found.reference
    against = f"against {reference.runtime.lane}: " if reference else ""
    return Criterion(
        name, fidelity_badge(audit.found), against + "; ".join(reasons_for(audit.found))
    )


def _task_criterion(result: Result, name: str, task: TaskResult) -> Criterion:
    counts = {**task.metrics.failure_counts, **task.metrics.error_counts}
    said = [_delivery(task.metrics, result.runtime.concurrency)]
    said += [f"{code} x{count}" for code, count in counts.items()]
    return Criterion(name, badge(task.status), ", ".join(said))


def _reasons(result: Result) -> Iterator[str]:
    if result.error:
        yield f"{result.error.code}: {result.error.message}"
    elif result.status == "incomplete":
        yield "it was interrupted" if result.interrupted else "it was cut off, or is still going"
    yield _delivery(result.metrics, result.runtime.concurrency)
    for name, task in result.tasks.items():
        for example in task.examples[:1] if task.status == "failed" else ():
            yield f"{name}: {example.failure.code}: {example.failure.message}"


def _figures(result: Result) -> Iterator[tuple[str, str]]:
    m = result.metrics
    yield "delivered", f"{m.accepted_outputs:,}/{m.expected_outputs:,}"
    if result.runtime.concurrency > 1 and m.effective_wall_accepted_output_tok_s is not None:
        yield "effective tok/s, by the wall clock", f"{m.effective_wall_accepted_output_tok_s:.1f}"
    elif m.effective_accepted_output_tok_s is not None:
        yield "effective tok/s", f"{m.effective_accepted_output_tok_s:.1f}"
    if m.judged_repeats:
        yield "at the first attempt", f"{m.first_attempt_passes:,}/{m.judged_repeats:,}"


def _stored_notes(folder: Path, audits: list[StoredAudit]) -> Iterator[str]:
    yield from (note.message for audit in audits for note in audit.found.notes)
    if rechecks := len([*(folder / RECHECKS).glob("*.json")]):
        yield f"judged by the checks of its own day; see its {plural(rechecks, 'recheck')} too"


def _delivery(m: Metrics, concurrency: int) -> str:
    delivered = f"{m.accepted_outputs}/{m.expected_outputs} delivered"
    if m.effective_accepted_output_tok_s is None:
        return delivered
    if concurrency == 1:
        return f"{delivered}, {m.effective_accepted_output_tok_s:.1f} effective tok/s"
    return (
        f"{delivered}, {m.effective_wall_accepted_output_tok_s:.1f} effective tok/s by the wall "
        f"clock, up to {concurrency} in flight ({m.effective_accepted_output_tok_s:.1f} a request)"
    )


def _task_rows(result: Result) -> Iterator[TableRow]:
    for name, task in result.tasks.items() if result.metrics.all_attempt_decode_elapsed_s else ():
        facts = [fact for fact in _task_facts(task) if fact[0] != "hashes" or _varied(task)]
        delivery = _delivery(task.metrics, result.runtime.concurrency)
        yield TableRow([badge(task.status), name, delivery], facts)


def _varied(task: TaskResult) -> bool:
    return any(level.stable is False for level in task.stability.values())


def _task_facts(task: TaskResult) -> Iterator[Fact]:
    if task.first_output is not None:
        yield "output", quote(task.first_output, 72)
    compared = {name: level for name, level in task.stability.items() if level.compared}
    if _varied(task):
        yield (
            "hashes",
            ", ".join(
                f"{name} stable"
                if level.stable
                else f"{name} {level.distinct} variants (commonest {level.commonest_share:.0%})"
                for name, level in compared.items()
            ),
        )
    elif compared:
        yield "hashes", f"stable: {', '.join(compared)}"
    m = task.metrics
    if m.rejected_attempts or m.engine_errors:
        counts = [plural(m.rejected_attempts, "reject"), plural(m.engine_errors, "engine error")]
        said = " and ".join(count for count in counts if not count.startswith("0"))
        yield "failing", f"{said}, at {describe_requests(m.failing_requests)}"
    for example in task.examples:
        failure = example.failure
        yield "", f"{failure.code} x{m.failure_counts[failure.code]}: {failure.message}"


def recheck_report(recheck: Recheck) -> Report:
    """Today's verdict on a stored run, then what has changed since it was made."""
    report, changes = run_report(recheck), recheck.changes
    judged = plural(changes.attempts_judged, "attempt")
    section = Section(
        f"{judged} judged again, {len(changes.attempts)} flipped",
        [Facts([*_changes(recheck)])],
        heading=badge("changed" if changes.attempts or changes.figures else "unchanged"),
    )
    return replace(
        report,
        kind="recheck",
        summary=[*report.summary, section],
        # If anything was interrupted, it was the run and not the recheck.
        ending=report.ending or report.verdict.tone,
    )


def _changes(recheck: Recheck) -> Iterator[Fact]:
    kinds: defaultdict[tuple[object, ...], list[ChangedAttempt]] = defaultdict(list)
    for flip in recheck.changes.attempts:
        codes = frozenset(f.code for f in flip.failures_after or flip.failures_before)
        kinds[flip.task, flip.phase, flip.launch, flip.before, flip.after, codes].append(flip)
    for flips in kinds.values():
        yield from _flips(flips)
    # A run of one task has the same figures twice over.
    figures = [f for f in recheck.changes.figures if f.task is None or len(recheck.tasks) > 1]
    named = [figure for figure in figures if figure.name in _FIGURES]
    yield from (("figure", _changed_figure(figure)) for figure in named)
    if others := len(figures) - len(named):
        yield "", f"{plural(others, 'other figure')} changed; --json lists all"
    for task in recheck.judged_by.values():
        yield "judged by", shown(Path(str(task["file"])))
    if recheck.saved_as:
        yield "saved as", shown(Path(recheck.saved_as))


def _flips(flips: list[ChangedAttempt]) -> Iterator[Fact]:
    first = flips[0]
    where = describe_requests({first.launch: [flip.request_number for flip in flips]})
    count = plural(len(flips), "warm-up" if first.phase == "warmup" else "attempt")
    yield "flipped", f"{first.task}: {count} {first.before} -> {first.after}, at {where}"
    reasons = {f.code: f.message for f in reversed(first.failures_after or first.failures_before)}
    for code, message in reversed(reasons.items()):
        yield "", f"{'now' if first.failures_after else 'no longer'} {code}: {message}"


def _changed_figure(figure: ChangedFigure) -> str:
    before, after = (
        f"{v:.1f}" if isinstance(v, float) else v for v in (figure.before, figure.after)
    )
    return f"{f'{figure.task}: ' if figure.task else ''}{_FIGURES[figure.name]} {before} -> {after}"
