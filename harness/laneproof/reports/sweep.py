"""The reports of a sweep and of its plan: a line a cell, best first."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from laneproof.definitions.files import shown
from laneproof.differences import first_few, flat
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import FAILING_VERDICTS, Fidelity
from laneproof.metrics.statistics import SPEED_CONFIDENCE
from laneproof.printable import plural
from laneproof.records.attempt import Problem
from laneproof.records.result import Estimate, Metrics
from laneproof.records.store import scores_of
from laneproof.reports.document import (
    VERDICT_COLUMN,
    Badge,
    Bar,
    Bars,
    Criterion,
    Ending,
    Fact,
    Report,
    Section,
    Strip,
    Table,
    TableRow,
    badge,
    facts_section,
    shell_path,
    table_section,
    verbose,
)
from laneproof.reports.formats.text import rate, shell_line
from laneproof.reports.sections.account import listed
from laneproof.reports.sections.attempts import (
    attempt_strips,
    estimate_bar,
    known_figures,
    repeat_section,
    what_ran,
)
from laneproof.reports.sections.fidelity import (
    AuditedTokens,
    fidelity_section,
    noise_section,
    token_facts,
)
from laneproof.reports.sections.outputs import rejects_section
from laneproof.reports.stored import OpenRun
from laneproof.sweep.file import LAUNCHES_FOR_AN_INTERVAL
from laneproof.sweep.plan import SweepPlan
from laneproof.sweep.ranking import MOST_LEADERS, noise_band, undelivered
from laneproof.sweep.records import CellResult, Measure, StoredSweep, Sweep
from laneproof.sweep.result import launches_of, sweep_result

_MOST_FAILING_LANES = 4
_GIB = 1 << 30
_SELF_AUDITED = "it is the reference too, so a fault that it always has would not show"
_STANDINGS = {
    "better": "clean and faster",
    "neutral": "clean at the baseline's speed",
    "worse": "clean but slower",
    "blocked": "could not run",
    "pending": "still to run",
    "undelivered": "failed a task's checks",
}
_GRAVEST_FIRST = ("engine", "check", "store", "definition", "preflight", "gate")
_METRICS = (
    *("accepted_outputs", "expected_outputs", "all_output_tok_s"),
    *("prefill_tok_s", "decode_tok_s", "draft_acceptance_rate"),
)


def plan_report(plan: SweepPlan) -> Report:
    size = f"{plural(len(plan.cells), 'cell')} on {plural(len(plan.lanes), 'lane')}"
    each = "once" if plan.launches == 1 else f"{plan.launches} times"
    reference = plan.reference.name if plan.reference else f"lane {plan.judge + 1}"
    said = f"{size}, each launched {each}; {reference} audits them"
    return Report("plan", said, badge("plan"), summary=[facts_section(_planned(plan))])


def _planned(plan: SweepPlan) -> Iterator[Fact]:
    for job in plan.workloads():
        said = f"{job.workload}: {plural(job.repeat, 'request')}"
        yield ("shape", f"{said}, speed only") if job.task.fixed_shape else ("task", said)
    yield "probes", f"{plural(sum(job.repeat for job in plan.probes), 'request')} a launch"
    if plan.relaunches and plan.cells[1:]:
        leaders = f"up to {MOST_LEADERS} cells that seem to beat the baseline"
        yield "relaunch", f"{leaders}, and the baseline, {plan.relaunches} times each"
    for lane in range(len(plan.lanes)):
        cells = [(at, cell) for at, cell in enumerate(plan.cells) if cell.lane == lane]
        names = [cell.name + " (baseline)" * (at == plan.baseline) for at, cell in cells]
        yield from (("" if n else f"lane {lane + 1}", name) for n, name in enumerate(names))


def sweep_report(sweep: Sweep) -> Report:
    (word, said), folder, error = _outcome(sweep), shell_path(sweep.run_dir), sweep.error
    is_unsure = not sweep.passed and any(_badge(cell).tone == "unsure" for cell in sweep.cells)
    can_resume = bool(error or not sweep.complete)
    return Report(
        kind="sweep",
        subject=sweep.sweep_id,
        verdict=Badge(word, "unsure") if can_resume or is_unsure else badge(word),
        reasons=[said, *_found(sweep), *([f"{error.code}: {error.message}"] if error else ())],
        headline=said,
        limits=[_SELF_AUDITED for cell in sweep.cells if cell.name == sweep.best and cell.on_trust],
        compared=_compared(sweep),
        scope=[*_scope(sweep)],
        advice=None if can_resume else _advice(sweep),
        figures=[*_figures(sweep)],
        criteria=[Criterion(_name(c), _badge(c), _standing(c, sweep)) for c in sweep.cells],
        notes=[note.message for note in sweep.notes],
        summary=[_ranking(sweep), *_in_detail(sweep)],
        places=[
            ("evidence", folder),
            *[("continue", f"laneproof sweep --resume {folder}")] * can_resume,
            *_adopting(sweep),
        ],
        records=lambda: _records(sweep),
        interrupted=sweep.interrupted and not sweep.complete,
        error=error,
        ending=_ending(sweep),
    )


def _advice(sweep: Sweep) -> str:
    if not sweep.passed:
        return "use none of these. Each row says why"
    if any(cell.name == sweep.best and cell.baseline for cell in sweep.cells):
        return "keep the baseline, or look for a smaller gain with more launches"
    return "a sweep only ranks: test the winner in full, by `laneproof promote`, before use"


def _adopting(sweep: Sweep) -> Iterator[Fact]:
    if sweep.best_lane:
        yield "lane", shell_path(sweep.best_lane)
    if sweep.promote_command:
        yield "promote", shell_line([shown(Path(word)) for word in sweep.promote_command])


def _ending(sweep: Sweep) -> Ending:
    if sweep.interrupted:
        return "interrupted"
    if sweep.error:
        return sweep.error.source
    if sweep.passed:
        return "good"
    if all(cell.mark == "blocked" for cell in sweep.cells):
        sources = [cell.blocked.source for cell in sweep.cells if cell.blocked]
        return min(sources, key=_GRAVEST_FIRST.index)
    unknown = any(c.rank and c.tok_s and c.fidelity == "inconclusive" for c in sweep.cells)
    return "unsure" if unknown else "bad"


def stored_sweep_report(folder: Path) -> Report:
    stored, sweep = StoredSweep(folder), sweep_result(folder)
    manifest = stored.manifest()
    file = Path(manifest.file).name
    bars = [_bar(cell, cell.tok_s) for cell in sweep.cells if cell.tok_s]
    return replace(
        sweep_report(sweep),
        subject=f"{sweep.best}, of {file}" if sweep.passed else file,
        summary=[_ranking(sweep), *_in_detail(sweep)[1:]],
        details=[
            Section("Cells by speed and fidelity", [Bars("Cell", bars)] if bars else []),
            Section("Raw against effective speed, by workload", _workloads(sweep)),
            *_about_the_lanes(stored, sweep),
            repeat_section(manifest.command),
        ],
    )


def _bar(cell: CellResult, tok_s: float) -> Bar:
    """The interval is that of its speed-up."""
    if gain := cell.speedup:
        return estimate_bar(_name(cell), gain.mean, _badge(cell), tok_s / gain.mean.value)
    return Bar(_name(cell), tok_s, badge=_badge(cell))


def _outcome(sweep: Sweep) -> tuple[str, str]:
    if not sweep.complete:
        pending = plural(sum(cell.mark == "pending" for cell in sweep.cells), "cell")
        return "incomplete", f"{pending} still to run, and then the audit and any relaunches"
    if not (best := next((cell for cell in sweep.cells if cell.name == sweep.best), None)):
        said = "no cell both delivered and was found clean"
        objected = any(cell.clean and cell.objections for cell in sweep.cells)
        return "none", said + ", on cold prompts and without a crash" * objected
    against = "the baseline"
    if best.speedup and not best.baseline:
        against = f"{best.speedup.mean.value:.2f} times the baseline"
        against += ", which may be luck" * (best.mark == "neutral")
    word = "best" if not sweep.ties else "kept" if best.baseline else "tied"
    against += "; no clean cell was shown to be faster" * (word == "kept")
    against += f"; cannot tell it from {first_few(sweep.ties)}" * (word == "tied")
    return word, f"{best.name}: {best.tok_s:.1f} tok/s, {against}"


def _method(sweep: Sweep) -> str:
    said = "accepted tok/s in normally tokenized text, then the speed-up over the baseline; "
    if sweep.leaders:
        leaders = listed(sweep.leaders)
        return (
            said + f"{leaders} were timed again, and only those {sweep.relaunches} launches count"
        )
    if sweep.launches >= LAUNCHES_FOR_AN_INTERVAL:
        return said + f"neutral where its {SPEED_CONFIDENCE:.0%} interval over the launches holds 1"
    band = noise_band(sweep.noise, sweep.launches)
    said += "the noise between launches was not measured, "
    if sweep.relaunches is None:
        return said + f"but assumed to reach from {1 / band:.2f} to {band:.2f}"
    return said + f"so no cell is better, and one below {1 / band:.2f} is taken to be worse"


def _audit(cell: CellResult) -> str:
    if cell.on_trust:
        return "reference"
    return "unaudited" if cell.fidelity == "inconclusive" else cell.fidelity


def _name(cell: CellResult) -> str:
    return cell.name + " (baseline)" * cell.baseline


def _badge(cell: CellResult) -> Badge:
    """Its mark, unless there is something against it that speed cannot make up for."""
    if cell.fidelity in FAILING_VERDICTS:
        return badge(cell.fidelity)
    if cell.mark in ("blocked", "pending"):
        return badge(cell.mark)
    if undelivered(cell):
        return badge("undelivered")
    if cell.objections:
        return Badge(cell.objections[0].code, "bad")
    return badge(cell.mark if cell.clean else _audit(cell))


def _standing(cell: CellResult, sweep: Sweep) -> str:
    said = [f"rank {cell.rank}, {_audit(cell)}"] if cell.rank else []
    if (gain := cell.speedup) and not cell.baseline:
        spread = f" ({gain.least:.2f} to {gain.greatest:.2f})" * (gain.least != gain.greatest)
        said.append(f"{gain.mean.value:.2f} times the baseline{spread}")
    return "; ".join([*said, *remarks(cell, sweep)])


def _figures(sweep: Sweep) -> Iterator[tuple[str, str]]:
    for best in (cell for cell in sweep.cells if sweep.passed and cell.name == sweep.best):
        yield "effective tok/s at best", f"{best.tok_s:.1f}"
        if best.speedup and best.mark != "neutral" and not best.baseline:
            yield "the baseline's speed", f"{best.speedup.mean.value:.2f}×"
    for word, count in Counter(_badge(cell).word for cell in sweep.cells).items():
        yield word, str(count)


def _compared(sweep: Sweep) -> str:
    workloads = [*dict.fromkeys(each.workload for cell in sweep.cells for each in cell.measures)]
    audited = f". The lane {sweep.reference} audited their tokens" if sweep.reference else ""
    count = plural(len(sweep.cells), "combination")
    said = f"the speed of {count} of settings, on {plural(len(workloads), 'workload')}"
    said += f" ({listed(workloads)})"
    return f"{said}, against the baseline {sweep.baseline}{audited}"


def _found(sweep: Sweep) -> Iterator[str]:
    counts = Counter(_badge(cell).word for cell in sweep.cells)
    yield listed([f"{count} {_STANDINGS.get(word, word)}" for word, count in counts.items()])


def _scope(sweep: Sweep) -> Iterator[Fact]:
    for best in (cell for cell in sweep.cells if sweep.passed and cell.name == sweep.best):
        if found := sweep.audits[best.lane]:
            yield "covers", found.coverage.line()
            yield "not covered", "anything beyond that, since a sweep's audit is brief"


def _in_detail(sweep: Sweep) -> list[Section]:
    rows = [
        TableRow([_name(cell)], [_workload(m, m.metrics) for m in cell.measures if m.metrics])
        for cell in sweep.cells
    ]
    method = facts_section([("method", f"speed is {_method(sweep)}")])
    return [verbose(table_section(["cell"], rows)), verbose(method)]


def _ranking(sweep: Sweep) -> Section:
    rows = []
    for cell in sweep.cells:
        gain, tone = cell.speedup, _badge(cell).tone
        audit = Badge(_audit(cell), tone) if sweep.audits[cell.lane] else "-"
        standing: list[str | Badge] = [str(cell.rank or "-"), Badge(cell.mark, tone), audit]
        figures = [rate(cell.tok_s), _ratio(gain.mean.value if gain else None)]
        rows.append(TableRow([*standing, *figures, _name(cell)], [*remarks(cell, sweep)]))
    head = ["#", "on speed", "audit", "tok/s", "speed-up", "settings"]
    return Section("", [Table(head, rows)])


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def _delivered(measure: Measure, m: Metrics) -> str:
    return "speed only" if measure.speed_only else f"{m.accepted_outputs}/{m.expected_outputs}"


def _workload(measure: Measure, m: Metrics) -> Fact:
    gpu, host = measure.peak_gpu_memory_bytes, measure.peak_memory_bytes
    total = m.all_total_tok_s_counting_prompt_per_candidate if measure.speed_only else None
    known = known_figures(
        (total, "total {:.0f}"),
        (m.prefill_tok_s, "prefill {:.0f}"),
        (m.decode_tok_s, "decode {:.1f}"),
        (m.draft_acceptance_rate, "drafts {:.0%}"),
        ((gpu or host or 0) / _GIB, "{:.1f} GiB" + " GPU" * bool(gpu)),
    )
    said = ", ".join([_delivered(measure, m), *known])
    return (
        measure.workload,
        f"{rate(measure.tok_s):>6} tok/s {_ratio(measure.speedup):>6}  {said}",
    )


def _workloads(sweep: Sweep) -> list[Table]:
    head = ["Cell", "Workload", "Delivered", "Effective", "Speed-up", "Raw", "Prefill", "Decode"]
    rows = [
        TableRow(
            [
                *(cell.name, each.workload, _delivered(each, m)),
                *(rate(each.tok_s), _ratio(each.speedup)),
                *map(rate, (m.all_output_tok_s, m.prefill_tok_s, m.decode_tok_s)),
            ]
        )
        for cell in sweep.cells
        for each in cell.measures
        if (m := each.metrics)
    ]
    return [Table(head, rows)] if rows else []


def remarks(cell: CellResult, sweep: Sweep) -> Iterator[str]:
    """Why a cell stands where it does, if its figures do not say."""
    audit = sweep.audits[cell.lane]
    if audit and (cell.fidelity in FAILING_VERDICTS or (cell.rank and sweep.complete)):
        yield from _about_the_audit(cell, audit)
    if cell.on_trust and cell.rank:
        yield "it is the reference, so nothing else audited it"
    if cell.mark == "neutral" and (gain := cell.speedup) and gain.mean.value > 1 + sweep.noise:
        yield from _about_a_lead(gain.mean)
    yield from (f"cannot be best: {note.message}" for note in cell.objections)
    if cell.blocked:
        blocked = [m.workload for m in cell.measures if m.blocked == cell.blocked]
        where = f" at {', '.join(blocked)}" if 0 < len(blocked) < len(cell.measures) else ""
        yield f"blocked{where}: {_cause(cell.blocked)}"
    for measure in undelivered(cell):
        codes = ", ".join(measure.metrics.failure_counts) if measure.metrics else ""
        yield f"delivered nothing on {measure.workload}: {codes}"
    yield from (note.message for note in cell.notes)


def _about_a_lead(gain: Estimate) -> Iterator[str]:
    launches = plural(gain.launches, "launch")
    if gain.low is None:
        yield f"cannot tell its lead from luck in {launches}"
    elif gain.low <= 1:
        yield f"cannot tell its lead from luck: {gain.low:.2f}x to {gain.high:.2f}x in {launches}"


def _about_the_audit(cell: CellResult, audit: Fidelity) -> Iterator[str]:
    for reason in audit.reasons[:1]:
        yield f"{_audit(cell)}: {reason.message}"
        if reason.code == "margin" and cell.fidelity == "corrupted":
            yield from (text.strip() for _, text in token_facts("", audit.worst_tokens[:1]))
    if audit.ledger:
        yield f"ledger: {audit.ledger.message}"


def _cause(problem: Problem) -> str:
    named = f"{problem.code}: " if problem.source == "engine" else ""
    return named + "; ".join([problem.message, *problem.log[:1]])


def _about_the_lanes(stored: StoredSweep, sweep: Sweep) -> Iterator[Section]:
    plan, audit = stored.manifest().plan, stored.audit()
    scores = scores_of(audit) if audit else {}
    strips: list[Strip] = []
    failing: list[list[Section]] = []
    first: list[Section] = []
    for lane in dict.fromkeys(cell.lane for cell in sweep.cells):
        runs = [run for launch in launches_of(stored, plan, lane) for run in launch.runs()]
        if not (runs and (found := sweep.audits[lane])):
            continue
        run = OpenRun(*(each.folder for each in runs), within=stored.folder)
        run.lane = " / ".join(cell.name for cell in sweep.cells if cell.lane == lane)
        suspect = set()
        if found.fidelity in FAILING_VERDICTS:
            evidence = Evidence.joined("", [(each.manifest(), each.attempts()) for each in runs])
            tokens = AuditedTokens(evidence, [], scores, found)
            suspect = tokens.failing()
            own = [
                tokens.section(run),
                fidelity_section(found),
                noise_section(found),
                rejects_section(run),
            ]
            failing.append([replace(each, title=f"{each.title}: {run.lane}") for each in own])
        strips += attempt_strips(run, suspect)
        first = first or [what_ran(run.manifest, run.lane, run.launches)]
    yield Section("Attempts in order", strips)
    yield from (section for own in failing[:_MOST_FAILING_LANES] for section in own)
    yield from first
    if audit:
        yield what_ran(audit.manifest(), "the reference")


def _records(sweep: Sweep) -> Iterator[dict[str, str | float | None]]:
    settings = [dict(flat(cell.settings, "setting.")) for cell in sweep.cells]
    names = dict.fromkeys(name for own in settings for name in own)
    for cell, own in zip(sweep.cells, settings, strict=True):
        is_best = sweep.passed and cell.name == sweep.best
        verdict = _outcome(sweep)[0] if is_best else _badge(cell).word
        for each in cell.measures:
            yield {
                VERDICT_COLUMN: verdict,
                "rank": cell.rank,
                "cell": cell.name,
                **{name: _plain(own.get(name)) for name in names},
                "mark": cell.mark,
                "fidelity": cell.fidelity,
                "on_trust": _plain(cell.on_trust),
                "workload": each.workload,
                "speed_only": _plain(each.speed_only),
                "tok_s": each.tok_s,
                "speedup": each.speedup,
                **{name: getattr(each.metrics, name, None) for name in _METRICS},
                "peak_memory_bytes": each.peak_memory_bytes,
                "peak_gpu_memory_bytes": each.peak_gpu_memory_bytes,
                "blocked": each.blocked.code if each.blocked else None,
            }


def _plain(value: JsonValue) -> str | float | None:
    return json.dumps(value) if isinstance(value, bool | list | dict) else value
