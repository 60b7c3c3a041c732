"""A sweep's result, from its folder alone."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from laneproof.analysis.ranking.audits import (
    audits_of,
    has_a_judge,
    is_its_own_judge,
    same_but_for_its_cache,
)
from laneproof.analysis.ranking.jobs import (
    Progress,
    counts_raw_tokens,
    crash_of,
    error_of,
    measure_of,
    progress_of,
)
from laneproof.analysis.ranking.order import can_be_best, ranked
from laneproof.definitions.sweep import Cell, SweepPlan
from laneproof.records.attempt import Problem
from laneproof.records.fidelity import Fidelity
from laneproof.records.manifest import Manifest
from laneproof.records.result import Note
from laneproof.records.sweep import CRASHED, WARM, CellResult, Measure, Sweep
from laneproof.records.sweep_store import StoredSweep

# What a run's notes can say that makes a cell other than its name claims.
_ABOUT_THE_CELL = ("mode_differs", "option_not_honoured", "transport_retried", "cases_left_out")


def sweep_result(folder: Path) -> Sweep:
    stored = StoredSweep(folder)
    manifest, audit = stored.manifest(), stored.audit()
    plan = manifest.plan
    audits = audits_of(stored, plan)
    progress = [progress_of(stored, plan, lane) for lane in range(len(plan.lanes))]
    crashes = [crash_of(stored, plan, lane) for lane in range(len(plan.lanes))]
    unranked = [
        _cell(plan, cell, progress[cell.lane], audits[cell.lane], crashes[cell.lane])
        for cell in plan.cells
    ]
    cells = ranked(unranked, plan.baseline, plan.noise)
    audited = audit and any(e.ending in ("finished", "failed") for e in audit.manifest().launches)
    owed = any(job.owes(plan.launches - 1) for jobs in progress for job in jobs.values())
    unjudged = not (owed or has_a_judge(stored, plan))
    complete = not owed and bool(audited or unjudged or not any(audits))
    error = error_of(audit) if audit else None
    best = next((cell.name for cell in cells if can_be_best(cell)), None)
    baseline = next(cell for cell in cells if cell.baseline)
    return Sweep(
        sweep_id=manifest.sweep_id,
        run_dir=str(stored.folder),
        passed=complete and best is not None,
        complete=complete,
        best=best,
        baseline=baseline.name,
        reference=_reference_name(plan, audit.manifest()) if audit else None,
        launches=plan.launches,
        noise=plan.noise,
        cells=cells,
        audits=audits,
        notes=[*_about_the_judge(plan, unjudged or bool(error)), *_about_the_sweep(plan, baseline)],
        error=error,
    )


def _cell(
    plan: SweepPlan,
    cell: Cell,
    progress: Mapping[str, Progress],
    audit: Fidelity | None,
    crash: Problem | None,
) -> CellResult:
    jobs = [(plan.jobs[name], progress[name]) for name in cell.jobs]
    results = [done.result for job, own in jobs if job.workload for done in own.finished]
    notes = [note for result in results for note in result.notes if note.code in _ABOUT_THE_CELL]
    if any(map(counts_raw_tokens, results)):
        said = "its tokens are counted as generated, for the server does not lend its tokenizer"
        notes.append(Note(code="raw_tokens", message=said))
    measures = [measure_of(job, own, plan.launches) for job, own in jobs if job.workload]
    blocked = next((own.blocked for _, own in jobs if own.blocked), None)
    return CellResult(
        name=cell.name,
        settings=cell.settings,
        lane=cell.lane,
        fidelity=audit.fidelity if audit else "inconclusive",
        on_trust=bool(audit and is_its_own_judge(audit)),
        objections=[] if blocked else list(_objections(measures, crash)),
        measures=measures,
        blocked=blocked,
        notes=list(dict.fromkeys(notes)),
    )


def _objections(measures: list[Measure], crash: Problem | None) -> Iterator[Note]:
    if crash:
        said = f"its lane failed elsewhere in the sweep ({crash.code}: {crash.message})"
        yield Note(code=CRASHED, message=said)
    if warm := [m.workload for m in measures if m.metrics and m.metrics.cache == "warm"]:
        said = f"the engine answered {', '.join(warm)} from its prefix cache"
        yield Note(code=WARM, message=said)


def _reference_name(plan: SweepPlan, audit: Manifest) -> str:
    lane = audit.definitions.lane
    is_swept = not plan.reference and same_but_for_its_cache(lane, plan.lanes[plan.judge])
    return plan.name_of(plan.judge) if is_swept else lane.name


def _about_the_judge(plan: SweepPlan, has_failed: bool) -> Iterator[Note]:
    if plan.reference:
        return
    judge = f"the lane of {plan.name_of(plan.judge)}"
    if has_failed:
        said = f'{judge} could not audit the rest; name a "reference" in the file, and resume'
        yield Note(code="no_judge", message=said)
    else:
        said = f"with no reference named, {judge} audits the rest, and is itself taken on trust"
        yield Note(code="no_reference", message=said)


def _about_the_sweep(plan: SweepPlan, baseline: CellResult) -> Iterator[Note]:
    if (wanted := plan.cells[plan.baseline].name) != baseline.name:
        said = f"the baseline, {wanted}, has no speed, so {baseline.name} stands in for it"
        yield Note(code="baseline_replaced", message=said)
    if baseline.fidelity == "corrupted":
        said = "the baseline is corrupted, so a cell that is worse may yet be the one to use"
        yield Note(code="baseline_corrupted", message=said)
    lacking = [m.workload for m in baseline.measures if not (m.tok_s or m.pending)]
    if 0 < len(lacking) < len(baseline.measures):
        said = f"the speed-ups leave out {', '.join(lacking)}, where the baseline has no speed"
        yield Note(code="workloads_left_out", message=said)
    if any(job.task.fixed_shape for job in plan.workloads()):
        said = "fixed shapes are speed only: no validator reads them, and they cannot promote"
        yield Note(code="speed_only", message=said)
