"""The report of a sweep."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from laneproof.engines.fingerprint import flat
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import FAILING_VERDICTS
from laneproof.reports.console import Fact
from laneproof.reports.content.attempts import attempts_in_order
from laneproof.reports.content.outputs import problem_section, rejects_section
from laneproof.reports.content.provenance import repeat_section, what_ran
from laneproof.reports.content.runs import OpenRun
from laneproof.reports.content.suspects import Suspects
from laneproof.reports.document import (
    VERDICT_COLUMN,
    Badge,
    Bar,
    Bars,
    Check,
    Report,
    Section,
    Strip,
    Table,
    Tone,
)
from laneproof.reports.sweep_summary import describe_audit, describe_method, headline, remarks
from laneproof.sweep.ranking import undelivered
from laneproof.sweep.records import CellResult, StoredSweep, Sweep
from laneproof.sweep.result import launches_of, sweep_result

_MOST_ACCUSATIONS = 8
_METRICS = (
    *("accepted_outputs", "expected_outputs", "all_output_tok_s"),
    *("prefill_tok_s", "decode_tok_s", "draft_acceptance_rate"),
)


def sweep_report(folder: Path) -> Report:
    stored, sweep = StoredSweep(folder), sweep_result(folder)
    manifest, (word, _, said) = stored.manifest(), headline(sweep)
    file = Path(manifest.file).name
    bars = [Bar(_name(cell), cell.tok_s, badge=_badge(cell)) for cell in sweep.cells if cell.tok_s]
    return Report(
        kind="sweep",
        subject=f"{sweep.best}, of {file}" if sweep.passed else file,
        verdict=Badge(word.lower(), _tone(sweep)),
        reasons=[said, *([f"{sweep.error.code}: {sweep.error.message}"] if sweep.error else ())],
        figures=[*_figures(sweep)],
        checks=[Check(_name(c), _badge(c), _standing(c, sweep)) for c in sweep.cells],
        notes=[note.message for note in sweep.notes],
        sections=[
            problem_section(sweep.error),
            Section("Cells by speed and fidelity", [Bars("Cell", bars)] if bars else []),
            Section("Raw against effective speed, by workload", _workloads(sweep), _method(sweep)),
            *_about_the_lanes(stored, sweep),
            repeat_section(manifest.command),
        ],
        records=lambda: _records(sweep),
    )


def _tone(sweep: Sweep) -> Tone:
    if sweep.error or not sweep.complete:
        return "unsure"
    if sweep.passed:
        return "good"
    return "unsure" if any(_badge(cell).tone == "unsure" for cell in sweep.cells) else "bad"


def _name(cell: CellResult) -> str:
    return cell.name + " (baseline)" * cell.baseline


def _badge(cell: CellResult) -> Badge:
    """Its mark, unless there is something against it that speed cannot make up for."""
    if cell.fidelity in FAILING_VERDICTS:
        return Badge(cell.fidelity, "bad")
    if cell.mark in ("blocked", "pending"):
        return Badge(cell.mark, "unsure")
    if undelivered(cell):
        return Badge("undelivered", "bad")
    if cell.objections:
        return Badge(cell.objections[0].code, "bad")
    return Badge(cell.mark, "good") if cell.clean else Badge(describe_audit(cell), "unsure")


def _standing(cell: CellResult, sweep: Sweep) -> str:
    said = [f"rank {cell.rank}, {describe_audit(cell)}"] if cell.rank else []
    if (gain := cell.speedup) and not cell.baseline:
        spread = f" ({gain.least:.2f} to {gain.greatest:.2f})" * (gain.least != gain.greatest)
        said.append(f"{gain.mean.value:.2f} times the baseline{spread}")
    return "; ".join([*said, *remarks(cell, sweep)])


def _method(sweep: Sweep) -> str:
    return f"Effective speed is {describe_method(sweep)}."


def _figures(sweep: Sweep) -> Iterator[Fact]:
    for best in (cell for cell in sweep.cells if sweep.passed and cell.name == sweep.best):
        yield "effective tok/s at best", f"{best.tok_s:.1f}"
        if best.speedup and not best.baseline:
            yield "the baseline's speed", f"{best.speedup.mean.value:.2f}×"
    for word, count in Counter(_badge(cell).word for cell in sweep.cells).items():
        yield word, str(count)


def _workloads(sweep: Sweep) -> list[Table]:
    def figure(value: float | None, form: str = "{:.1f}") -> str:
        return "-" if value is None else form.format(value)

    head = ["Cell", "Workload", "Delivered", "Effective", "Speed-up", "Raw", "Prefill", "Decode"]
    rows = [
        [
            cell.name,
            each.workload,
            "speed only" if each.speed_only else f"{m.accepted_outputs}/{m.expected_outputs}",
            figure(each.tok_s),
            figure(each.speedup, "{:.2f}×"),
            *map(figure, (m.all_output_tok_s, m.prefill_tok_s, m.decode_tok_s)),
        ]
        for cell in sweep.cells
        for each in cell.measures
        if (m := each.metrics)
    ]
    return [Table(head, rows)] if rows else []


def _about_the_lanes(stored: StoredSweep, sweep: Sweep) -> Iterator[Section]:
    plan, audit = stored.manifest().plan, stored.audit()
    scores = {scored.key: scored for scored in audit.scores()} if audit else {}
    strips: list[Strip] = []
    accusations: list[Section] = []
    first: list[Section] = []
    for lane in dict.fromkeys(cell.lane for cell in sweep.cells):
        runs = [run for launch in launches_of(stored, plan, lane) for run in launch.runs()]
        if not (runs and (found := sweep.audits[lane])):
            continue
        run = OpenRun(*(each.folder for each in runs), within=stored.folder)
        run.lane = " / ".join(cell.name for cell in sweep.cells if cell.lane == lane)
        accused = set()
        if found.fidelity in FAILING_VERDICTS:
            evidence = Evidence.joined("", [(each.manifest(), each.attempts()) for each in runs])
            suspects = Suspects(evidence, [], scores, found)
            accused, own = suspects.accused(), (suspects.section(run), rejects_section(run))
            accusations += (replace(each, title=f"{each.title}: {run.lane}") for each in own)
        strips += attempts_in_order(run, accused)
        first = first or [what_ran(run.manifest, run.lane, run.launches)]
    yield Section("Attempts in order", strips)
    yield from accusations[:_MOST_ACCUSATIONS]
    yield from first
    if audit:
        yield what_ran(audit.manifest(), "the reference")


def _records(sweep: Sweep) -> Iterator[dict[str, str | float | None]]:
    settings = [dict(flat(cell.settings, "setting.")) for cell in sweep.cells]
    names = dict.fromkeys(name for own in settings for name in own)
    for cell, own in zip(sweep.cells, settings, strict=True):
        verdict = "best" if sweep.passed and cell.name == sweep.best else _badge(cell).word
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
