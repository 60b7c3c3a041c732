"""A sweep's plan, and its table: a line a cell, best first, with its workloads beneath."""

import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from laneproof.definitions.files import shown
from laneproof.fidelity.records import FAILING_VERDICTS, Fidelity
from laneproof.metrics.statistics import SPEED_CONFIDENCE
from laneproof.printable import plural, visible
from laneproof.records.attempt import Problem
from laneproof.records.result import Metrics
from laneproof.reports.console import line, show_facts
from laneproof.reports.fidelity_summary import token_facts
from laneproof.sweep.plan import SweepPlan
from laneproof.sweep.ranking import LAUNCHES_FOR_AN_INTERVAL, noise_band, undelivered
from laneproof.sweep.records import CellResult, Mark, Measure, Sweep

_STYLES: dict[Mark, str] = {
    "better": "green",
    "neutral": "",
    "worse": "yellow",
    "corrupted": "bold red",
    "blocked": "red",
    "pending": "dim",
}
_FIGURES = "{:>7} {:>7} {:>6} {:>8}  "
_WIDTH, _TO_THE_SPEED, _INDENT = 100, 27, " " * 5
_GIB = 1 << 30


def show_plan(out: Console, plan: SweepPlan) -> None:
    size = f"{plural(len(plan.cells), 'cell')} on {plural(len(plan.lanes), 'lane')}"
    each = "once" if plan.launches == 1 else f"{plan.launches} times"
    reference = visible(plan.reference.name) if plan.reference else f"lane {plan.judge + 1}"
    out.print(line(("PLAN", "bold"), f"  {size}, each launched {each}; {reference} audits them"))
    for job in plan.workloads():
        label = "shape" if job.task.fixed_shape else "task"
        said = f"{job.workload}: {plural(job.repeat, 'request')}"
        show_facts(out, [(label, said + ", speed only" * job.task.fixed_shape)])
    probes = plural(sum(job.repeat for job in plan.probes), "request")
    show_facts(out, [("probes", f"{probes} a launch")])
    for lane in range(len(plan.lanes)):
        cells = [(at, cell) for at, cell in enumerate(plan.cells) if cell.lane == lane]
        names = [cell.name + " (baseline)" * (at == plan.baseline) for at, cell in cells]
        show_facts(out, zip([f"lane {lane + 1}", *[""] * len(names)], names, strict=False))


def show_sweep(out: Console, sweep: Sweep) -> None:
    word, style, said = headline(sweep)
    out.print(line((word, style), f"  {said}"), "\n", sep="")
    figures = _FIGURES.format("tok/s", "mean", "least", "greatest")
    out.print(line((f"{'#':>3}  {'mark':<10}{'audit':<10}{figures}cell", "bold")))
    for cell in sweep.cells:
        _show_cell(out, cell, sweep)
    out.print()
    facts = [("speed", describe_method(sweep)), *(("note", note.message) for note in sweep.notes)]
    for label, text in facts:
        first, *rest = textwrap.wrap(text, _WIDTH - 13)
        show_facts(out, [(label, first), *(("", more) for more in rest)])
    folder = shlex.quote(shown(Path(sweep.run_dir)))
    show_facts(out, [("evidence", folder)])
    if sweep.error or not sweep.complete:
        show_facts(out, [("next", f"laneproof sweep --resume {folder}")])


def headline(sweep: Sweep) -> tuple[str, str, str]:
    if not sweep.complete:
        pending = plural(sum(cell.mark == "pending" for cell in sweep.cells), "cell")
        word = "INTERRUPTED" if sweep.interrupted else "INCOMPLETE"
        return word, "bold yellow", f"{pending} still to run, and then the audit"
    if not (best := next((cell for cell in sweep.cells if cell.name == sweep.best), None)):
        said = "no cell both delivered and was found clean"
        objected = any(cell.clean and cell.objections for cell in sweep.cells)
        return "NONE", "bold red", said + ", on cold prompts and without a crash" * objected
    against = "the baseline"
    if best.speedup and not best.baseline:
        against = f"{best.speedup.mean.value:.2f} times the baseline"
        against += ", which is within the noise" * (best.mark == "neutral")
    against += "; taken on trust" * best.on_trust
    return "BEST", "bold green", f"{best.name}: {best.tok_s:.1f} tok/s, {against}"


def describe_method(sweep: Sweep) -> str:
    said = "accepted tok/s in normally tokenized text, then the speed-up over the baseline; "
    if sweep.launches >= LAUNCHES_FOR_AN_INTERVAL:
        return said + f"neutral where its {SPEED_CONFIDENCE:.0%} interval over the launches holds 1"
    band = noise_band(sweep.noise, sweep.launches)
    return said + f"from {1 / band:.2f} to {band:.2f} it is within the noise between launches"


def describe_audit(cell: CellResult) -> str:
    if cell.on_trust:
        return "on trust"
    return "unaudited" if cell.fidelity == "inconclusive" else cell.fidelity


def _show_cell(out: Console, cell: CellResult, sweep: Sweep) -> None:
    gain = cell.speedup
    ratios = (gain.mean.value, gain.least, gain.greatest) if gain else (None, None, None)
    style = "yellow" if cell.rank and (cell.objections or not cell.clean) else _STYLES[cell.mark]
    audit = describe_audit(cell) if sweep.audits[cell.lane] else "-"
    figures = _FIGURES.format(_speed(cell.tok_s), *map(_ratio, ratios))
    labels = f"{cell.rank or '-':>3}  ", (f"{cell.mark:<10}{audit:<10}", style)
    out.print(line(*labels, figures, (visible(cell.name), "bold"), " (baseline)" * cell.baseline))
    for measure in cell.measures:
        if measure.metrics:
            label, speed = visible(measure.workload), _speed(measure.tok_s)
            aligned = f"{label} {speed.rjust(_TO_THE_SPEED - len(label) - 1)}"
            details = _details(measure, measure.metrics)
            out.print(line((f"{_INDENT}{aligned} {_ratio(measure.speedup):>7}  {details}", "dim")))
    for remark in remarks(cell, sweep):
        lines = textwrap.wrap(visible(remark), _WIDTH - len(_INDENT), subsequent_indent="  ")
        out.print(line("\n".join(_INDENT + each for each in lines)))


def _speed(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def _details(measure: Measure, m: Metrics) -> str:
    gpu, host = measure.peak_gpu_memory_bytes, measure.peak_memory_bytes
    known = [
        (
            m.all_total_tok_s_counting_prompt_per_candidate if measure.speed_only else 0,
            "total {:.0f}",
        ),
        (m.prefill_tok_s, "prefill {:.0f}"),
        (m.decode_tok_s, "decode {:.1f}"),
        (m.draft_acceptance_rate, "drafts {:.0%}"),
        ((gpu or host or 0) / _GIB, "{:.1f} GiB" + " GPU" * bool(gpu)),
    ]
    first = "speed only" if measure.speed_only else f"{m.accepted_outputs}/{m.expected_outputs}"
    return ", ".join([first, *(template.format(value) for value, template in known if value)])


def remarks(cell: CellResult, sweep: Sweep) -> Iterator[str]:
    """Why a cell stands where it does, if its figures do not say."""
    audit = sweep.audits[cell.lane]
    if audit and (cell.fidelity in FAILING_VERDICTS or (cell.rank and sweep.complete)):
        yield from _about_the_audit(cell, audit)
    if cell.on_trust and cell.rank:
        yield "taken on trust: its lane is the judge, so a fault that is steady would not show"
    yield from (f"cannot be best: {note.message}" for note in cell.objections)
    if cell.blocked:
        blocked = [m.workload for m in cell.measures if m.blocked == cell.blocked]
        where = f" at {', '.join(blocked)}" if 0 < len(blocked) < len(cell.measures) else ""
        yield f"blocked{where}: {_cause(cell.blocked)}"
    for measure in undelivered(cell):
        codes = ", ".join(measure.metrics.failure_counts) if measure.metrics else ""
        yield f"delivered nothing on {measure.workload}: {codes}"
    yield from (note.message for note in cell.notes)


def _about_the_audit(cell: CellResult, audit: Fidelity) -> Iterator[str]:
    for reason in audit.reasons[:1]:
        yield f"{describe_audit(cell)}: {reason.message}"
        if reason.code == "margin" and cell.fidelity == "corrupted":
            yield from (text.strip() for _, text in token_facts("", audit.worst_tokens[0]))


def _cause(problem: Problem) -> str:
    named = f"{problem.code}: " if problem.source == "engine" else ""
    return named + "; ".join([problem.message, *problem.log[:1]])
