"""What the audit of a sweep makes of each lane."""

from laneproof.analysis.fidelity.evidence import Evidence
from laneproof.analysis.ranking.drift import assess_swept
from laneproof.analysis.rows import Row, by_repeat
from laneproof.analysis.standing import CACHE_SETTINGS
from laneproof.definitions.lane import Lane
from laneproof.definitions.sweep import SweepPlan
from laneproof.errors import LANE_CHANGED
from laneproof.records.fidelity import Fidelity
from laneproof.records.result import Note
from laneproof.records.sweep_store import StoredLaunch, StoredSweep


def launches_of(stored: StoredSweep, plan: SweepPlan, lane: int) -> list[StoredLaunch]:
    """Those that started the lane's engine, and found it to be still the same lane."""
    every = (launch for round_ in range(plan.launches) for launch in stored.launches(lane, round_))
    return [
        launch
        for launch in every
        if (started := launch.probes.manifest().last_started())
        and not (started.error and started.error.code == LANE_CHANGED)
    ]


def has_a_judge(stored: StoredSweep, plan: SweepPlan) -> bool:
    """No lane stands in for one that did not run: were it corrupted, it would condemn the sound."""
    return bool(plan.reference) or any(each.jobs for each in launches_of(stored, plan, plan.judge))


def is_its_own_judge(audit: Fidelity) -> bool:
    return audit.passed and audit.settings_differences.keys() <= CACHE_SETTINGS


def same_but_for_its_cache(one: Lane, other: Lane) -> bool:
    return one.model_dump(exclude={"cache_root"}) == other.model_dump(exclude={"cache_root"})


def audits_of(stored: StoredSweep, plan: SweepPlan) -> list[Fidelity | None]:
    """By lane, not by cell: a fault that one cell's grammar hides is there all the same."""
    audit, unscored = stored.audit(), stored.unscored()
    references = (
        [Evidence.of(str(audit.folder), audit.manifest(), audit.attempts())] if audit else []
    )
    scores = {scored.key: scored for scored in audit.scores()} if audit else {}

    def fidelity(launches: list[StoredLaunch]) -> Fidelity:
        runs = [run for launch in launches for run in launch.runs()]
        # A job that was cut off is run again, or blocks its cell. Its siblings can still be clean.
        whole = [(run.manifest().as_finished(), run.attempts()) for run in runs]
        evidence = Evidence.joined(str(runs[0].folder.parents[1]), whole)
        found = assess_swept(evidence, references, scores)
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
