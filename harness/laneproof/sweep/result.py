"""A sweep's result, from its folder alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from laneproof.definitions.lane import Lane
from laneproof.engines.fingerprint import CACHE_SETTINGS
from laneproof.errors import LANE_CHANGED
from laneproof.fidelity.assessment import assess
from laneproof.fidelity.audit import evidence_of
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import Fidelity, Strictness
from laneproof.metrics.rows import Row, by_repeat
from laneproof.records.attempt import Problem
from laneproof.records.manifest import Manifest
from laneproof.records.result import Note
from laneproof.records.store import scores_of
from laneproof.sweep.plan import Cell, SweepPlan
from laneproof.sweep.progress import (
    Progress,
    counts_raw_tokens,
    crash_of,
    error_of,
    measure_of,
    progress_of,
)
from laneproof.sweep.ranking import Ranking, can_be_best
from laneproof.sweep.records import (
    CRASHED,
    WARM,
    CellResult,
    Measure,
    StoredLaunch,
    StoredSweep,
    Sweep,
)

# What a run's notes can say that makes a cell other than its name claims.
_ABOUT_THE_CELL = ("mode_differs", "option_not_honoured", "transport_retried", "cases_left_out")
_SPECULATES = re.compile(r"^-*(?:speculative|spec[_-]|draft|model[_-]draft|md$)")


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
    ranking = _ranking(plan, unranked)
    cells = ranking.ranked()
    audited = audit and any(e.ending in ("finished", "failed") for e in audit.manifest().launches)
    is_pending = any(job.pending for jobs in progress for job in jobs.values())
    remaining = is_pending or bool(leaders_to_choose(plan, unranked))
    unjudged = not (remaining or has_a_reference(stored, plan))
    complete = not remaining and bool(audited or unjudged or not any(audits))
    error = error_of(audit) if audit else None
    best = next((cell.name for cell in cells if can_be_best(cell)), None)
    baseline = next(cell for cell in cells if cell.baseline)
    return Sweep(
        sweep_id=manifest.sweep_id,
        run_dir=str(stored.folder),
        passed=complete and best is not None,
        complete=complete,
        best=best,
        ties=ranking.ties(),
        baseline=baseline.name,
        reference=_reference_name(plan, audit.manifest()) if audit else None,
        launches=plan.launches,
        relaunches=plan.relaunches,
        leaders=plan.leaders,
        noise=plan.noise,
        cells=cells,
        audits=audits,
        notes=[
            *_about_the_reference(plan, unjudged or bool(error)),
            *_about_the_sweep(plan, baseline),
        ],
        error=error,
    )


def _ranking(plan: SweepPlan, cells: Sequence[CellResult]) -> Ranking:
    by_name = {cell.name: cell for cell in cells}
    in_order = [by_name[cell.name] for cell in plan.cells]
    return Ranking(in_order, plan.baseline, plan.launches, plan.noise, plan.relaunches is None)


def leaders_to_choose(plan: SweepPlan, cells: Sequence[CellResult]) -> list[str]:
    return _ranking(plan, cells).leaders() if plan.relaunches and not plan.leaders else []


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
        said = "its tokens are counted as generated, because the server cannot tokenize text"
        notes.append(Note(code="raw_tokens", message=said))
    measures = [measure_of(job, own) for job, own in jobs if job.workload]
    if _never_drafted(plan.lanes[cell.lane], measures):
        said = "it asks for speculation, but was never seen to draft, so no gain comes from that"
        notes.append(Note(code="never_drafted", message=said))
    blocked = next((own.blocked for _, own in jobs if own.blocked), None)
    return CellResult(
        name=cell.name,
        settings=cell.settings,
        lane=cell.lane,
        fidelity=audit.fidelity if audit else "inconclusive",
        on_trust=bool(audit and is_its_own_reference(audit)),
        objections=[] if blocked else list(_objections(measures, crash)),
        measures=measures,
        blocked=blocked,
        notes=list(dict.fromkeys(notes)),
    )


def _never_drafted(lane: Lane, measures: list[Measure]) -> bool:
    """Only a server counts its drafts."""
    options = [name for name, value in lane.options.items() if value and value != "none"]
    asks = lane.traits.is_server and any(map(_SPECULATES.search, [*options, *lane.command]))
    rates = [measure.metrics.draft_acceptance_rate for measure in measures if measure.metrics]
    return asks and set(rates) == {None}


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


def _about_the_reference(plan: SweepPlan, has_failed: bool) -> Iterator[Note]:
    if plan.reference:
        return
    judge = f"the lane of {plan.name_of(plan.judge)}"
    if has_failed:
        said = f'{judge} could not audit the rest; name a "reference" in the file, and resume'
        yield Note(code="no_judge", message=said)
    else:
        said = f"with no reference named, {judge} audits the rest, and nothing audits it"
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
        said = "shapes (prompt x answer tokens) are speed only: no validator reads their output"
        yield Note(code="speed_only", message=said)


def launches_of(stored: StoredSweep, plan: SweepPlan, lane: int) -> list[StoredLaunch]:
    """Those that started the lane's engine, and found it to be still the same lane."""
    every = (launch for round_ in range(plan.rounds) for launch in stored.launches(lane, round_))
    return [
        launch
        for launch in every
        if (started := launch.probes.manifest().last_started())
        and not (started.error and started.error.code == LANE_CHANGED)
    ]


def has_a_reference(stored: StoredSweep, plan: SweepPlan) -> bool:
    """No lane stands in for one that did not run: were it corrupted, it would condemn the sound."""
    return bool(plan.reference) or any(each.jobs for each in launches_of(stored, plan, plan.judge))


def is_its_own_reference(audit: Fidelity) -> bool:
    return audit.passed and audit.settings_differences.keys() <= CACHE_SETTINGS


def same_but_for_its_cache(one: Lane, other: Lane) -> bool:
    return one.model_dump(exclude={"cache_root"}) == other.model_dump(exclude={"cache_root"})


def audits_of(stored: StoredSweep, plan: SweepPlan) -> list[Fidelity | None]:
    """By lane, not by cell: a fault that one cell's grammar hides is there all the same."""
    audit, unscored = stored.audit(), stored.unscored()
    references, scores = ([evidence_of(audit)], scores_of(audit)) if audit else ([], {})

    def fidelity(launches: list[StoredLaunch]) -> Fidelity:
        runs = [run for launch in launches for run in launch.runs()]
        # A job that was cut off is run again, or blocks its cell. Its siblings can still be clean.
        whole = [(run.manifest().as_finished(), run.attempts()) for run in runs]
        evidence = Evidence.joined(str(runs[0].folder.parents[1]), whole)
        found = assess(evidence, references, scores, Strictness())
        if found.fidelity == "corrupted":
            return found
        if lost := [stored.place(each.probes) for each in launches if _lost_probes(each, plan)]:
            said = f"probes are missing from {lost[0]}; delete the lane's folder, and resume"
            return _unaudited(found, "probes_missing", said)
        if found.fidelity != "inconclusive":
            return found
        if not audit:
            return _unaudited(found, "no_audit", "no lane has audited it")
        for cause in (unscored[place] for place in map(stored.place, runs) if place in unscored):
            return _unaudited(found, cause.code, f"the reference refused: {cause.message}")
        return found

    lanes = (launches_of(stored, plan, lane) for lane in range(len(plan.lanes)))
    return [fidelity(own) if own else None for own in lanes]


def _lost_probes(launch: StoredLaunch, plan: SweepPlan) -> bool:
    """A launch begins its jobs only once it has answered every probe."""
    asked = {(job.task.name, index) for job in plan.probes for index in range(job.repeat)}
    return bool(launch.jobs and asked - by_repeat(map(Row.of, launch.probes.attempts())).keys())


def _unaudited(found: Fidelity, code: str, message: str) -> Fidelity:
    reasons = [Note(code=code, message=message), *found.reasons]
    changes = {"fidelity": "inconclusive", "passed": False, "reasons": reasons}
    return found.model_copy(update=changes)
