"""A sweep's result, from its folder alone."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from laneproof.analysis.fidelity.evidence import Evidence
from laneproof.analysis.ranking.drift import assess_swept
from laneproof.analysis.ranking.jobs import (
    LANE_CHANGED,
    Progress,
    counts_raw_tokens,
    error_of,
    measure_of,
    progress_of,
)
from laneproof.analysis.ranking.order import ranked, undelivered
from laneproof.definitions.sweep import Cell, SweepPlan
from laneproof.records.fidelity import Fidelity
from laneproof.records.manifest import Manifest
from laneproof.records.result import Note
from laneproof.records.store import StoredRun
from laneproof.records.sweep import CellResult, Sweep
from laneproof.records.sweep_store import StoredLaunch, StoredSweep

# What a run's notes can say that makes a cell other than its name claims.
_ABOUT_THE_CELL = ("mode_differs", "option_not_honoured", "transport_retried", "cases_left_out")


def sweep_result(folder: Path) -> Sweep:
    stored = StoredSweep(folder)
    manifest, audit = stored.manifest(), stored.audit()
    plan = manifest.plan
    audits = audits_of(stored, plan)
    progress = [progress_of(stored, plan, lane) for lane in range(len(plan.lanes))]
    unranked = [_cell(plan, cell, progress[cell.lane], audits[cell.lane]) for cell in plan.cells]
    cells = ranked(unranked, plan.baseline, plan.noise)
    audited = audit and any(e.ending in ("finished", "failed") for e in audit.manifest().launches)
    owed = any(job.owes(plan.launches - 1) for jobs in progress for job in jobs.values())
    complete = not owed and bool(audited or not any(audits))
    best = next((c.name for c in cells if c.rank and c.clean and not undelivered(c)), None)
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
        notes=list(_about_the_sweep(plan, baseline)),
        error=error_of(audit) if audit else None,
    )


def launches_of(stored: StoredSweep, plan: SweepPlan, lane: int) -> list[StoredLaunch]:
    """Those that started the lane's engine, and found it to be still the same lane."""
    every = (launch for round_ in range(plan.launches) for launch in stored.launches(lane, round_))
    return [
        launch
        for launch in every
        if (started := launch.probes.manifest().last_started())
        and not (started.error and started.error.code == LANE_CHANGED)
    ]


def audits_of(stored: StoredSweep, plan: SweepPlan) -> list[Fidelity | None]:
    """By lane, not by cell: a fault that one cell's grammar hides is there all the same."""
    audit, unscored = stored.audit(), stored.unscored()
    references = (
        [Evidence.of(str(audit.folder), audit.manifest(), audit.attempts())] if audit else []
    )
    scores = {scored.key: scored for scored in audit.scores()} if audit else {}

    def fidelity(runs: list[StoredRun]) -> Fidelity:
        folder = str(runs[0].folder.parents[1])
        evidence = Evidence.joined(
            folder, [(_as_if_ended(r.manifest()), r.attempts()) for r in runs]
        )
        found = assess_swept(evidence, references, scores)
        causes = [unscored[place] for place in map(stored.place, runs) if place in unscored]
        if not causes or found.fidelity != "inconclusive":
            return found
        cause = Note(code=causes[0].code, message=f"the reference refused: {causes[0].message}")
        return found.model_copy(update={"reasons": [cause, *found.reasons]})

    lanes = (launches_of(stored, plan, lane) for lane in range(len(plan.lanes)))
    return [fidelity([r for each in own for r in each.runs()]) if own else None for own in lanes]


def _as_if_ended(manifest: Manifest) -> Manifest:
    """A job that was cut off is run again, or blocks its cell. Its siblings can still be clean."""
    ended = {"ending": "finished", "error": None}
    launches = [launch.model_copy(update=ended) for launch in manifest.launches]
    return manifest.model_copy(update={"launches": launches})


def _cell(
    plan: SweepPlan, cell: Cell, progress: Mapping[str, Progress], audit: Fidelity | None
) -> CellResult:
    jobs = [(plan.jobs[name], progress[name]) for name in cell.jobs]
    results = [done.result for job, own in jobs if job.workload for done in own.finished]
    notes = [note for result in results for note in result.notes if note.code in _ABOUT_THE_CELL]
    if any(map(counts_raw_tokens, results)):
        said = "its tokens are counted as generated, for the server does not lend its tokenizer"
        notes.append(Note(code="raw_tokens", message=said))
    return CellResult(
        name=cell.name,
        settings=cell.settings,
        lane=cell.lane,
        fidelity=audit.fidelity if audit else "inconclusive",
        measures=[measure_of(job, own, plan.launches) for job, own in jobs if job.workload],
        blocked=next((own.blocked for _, own in jobs if own.blocked), None),
        notes=list(dict.fromkeys(notes)),
    )


def _reference_name(plan: SweepPlan, audit: Manifest) -> str:
    lane = audit.definitions.lane
    swept = (cell.name for cell in plan.cells if plan.lanes[cell.lane] == lane)
    return lane.name if plan.reference else next(swept, lane.name)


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
    if not plan.reference:
        said = "with no reference named, a swept lane audits the rest, and is itself taken on trust"
        yield Note(code="no_reference", message=said)
    if any(job.task.fixed_shape for job in plan.workloads()):
        said = "fixed shapes are speed only: no validator reads them, and they cannot promote"
        yield Note(code="speed_only", message=said)
