"""The decision: every requirement of the policy, and what follows from them."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime

from laneproof.analysis.gate import delivery, history, launches, reference
from laneproof.analysis.gate.auditing import Audit
from laneproof.analysis.gate.dossier import Dossier, Leg
from laneproof.analysis.gate.notes import about_the_campaign
from laneproof.analysis.gate.speed import judge_speed
from laneproof.analysis.gate.suspects import Suspects
from laneproof.analysis.gate.wording import Finding, requirement
from laneproof.analysis.summary import result_of, runtime_of
from laneproof.definitions.derived import varied
from laneproof.records.campaign import CANDIDATE, DRIFT, PROBES, REFERENCE, Step
from laneproof.records.fidelity import Fidelity
from laneproof.records.ledger import Entry
from laneproof.records.promotion import Decision, Promotion, Requirement
from laneproof.records.result import Note

_UNJUDGEABLE = ("own_reference", "shared_compile_cache", reference.BROKEN, "check_error")


def decide(dossier: Dossier, ledger: Sequence[Entry] = ()) -> Promotion:
    campaign, audit = dossier.campaign, Audit(dossier)
    policy, ours, theirs = campaign.policy, *map(dossier.identity, (CANDIDATE, REFERENCE))
    suspects = Suspects(dossier, audit)
    requirements = list(_requirements(dossier, audit, suspects, ledger))
    speed = None
    if policy.speed:
        speed, findings = judge_speed(dossier, policy.speed)
        requirements.append(requirement("speed", findings))
    undelivered = any(each.code in delivery.CAUSES for each in requirements)
    if corrupted := suspects.corrupted_tasks(undelivered):  # so its own entry need not be cited
        ledger = [entry for entry in ledger if not entry.is_decision_of(campaign.campaign_id)]
    requirements.insert(0, requirement("ledger", history.of_the_candidate(dossier, ledger)))
    decision, reasons = _verdict(dossier, requirements)
    last = dossier.legs[-1].launch if dossier.legs else None
    started = [leg for leg in dossier.ours if leg.launch.engine]
    shared = reference.shared_settings(ours, theirs) if ours and theirs else {}
    step = None if is_unjudgeable(requirements) else _next_step(dossier, decision, audit)
    return Promotion(
        campaign_id=campaign.campaign_id,
        run_dir=dossier.folder,
        decision=decision,
        passed=decision == "promoted",
        reasons=reasons,
        notes=[
            *suspects.notes(),
            *about_the_campaign(dossier, audit.fidelity),
            *history.notes(dossier, ledger),
        ],
        interrupted=bool(step and last and last.ending == "interrupted"),
        error=last.error if last else None,
        next_step=step.name if step else None,
        lane=campaign.lanes[CANDIDATE].name,
        lane_changes=campaign.lane_changes,
        reference=campaign.lanes[REFERENCE].name,
        model=campaign.model or (ours.engine.model if ours and ours.engine else None),
        runtime=runtime_of(started[0].manifest) if started else None,
        scope="narrow" if policy.narrow else "general",
        free_form_cleared=decision == "promoted" and not policy.narrow,
        policy=policy,
        requirements=requirements,
        promoted_for=campaign.promoted_for,
        tasks={
            task: result_of(leg.manifest, leg.rows, leg.name).tasks[task]
            for task in campaign.promoted_for
            if (leg := dossier.fullest(task))
        },
        fidelity=audit.accusation or audit.fidelity,
        corrupted_tasks=corrupted,
        speed=speed,
        untested={name: value for name, value in shared.items() if value not in (None, [], "")},
        launches=len(dossier.legs),
        elapsed_s=math.fsum(map(_elapsed_s, dossier.legs)),
    )


def is_unjudgeable(requirements: Sequence[Requirement]) -> bool:
    """Whether no further launch could tell anything, as when the reference is of no use."""
    return any(each.code in _UNJUDGEABLE for each in requirements)


def _next_step(dossier: Dossier, decision: Decision, audit: Audit) -> Step | None:
    pending = dossier.pending()
    if decision != "refused":
        return pending[0] if pending else None
    # A lane that crashed, or failed to deliver, may also be corrupted, and then its refusal stands.
    if audit.accusation or not dossier.has_unscored_output():
        return None
    return next((s for s in pending if (s.purpose, s.lane) == ("audit", REFERENCE)), None)


def _requirements(
    dossier: Dossier, audit: Audit, suspects: Suspects, ledger: Sequence[Entry]
) -> Iterator[Requirement]:
    campaign, policy = dossier.campaign, dossier.campaign.policy

    def fitness(lane: str, fidelity: Fidelity | None) -> Iterator[Finding]:
        yield from reference.independent(dossier, lane)
        yield from history.of_a_reference(dossier, lane, ledger)
        yield from reference.sound(dossier, fidelity, lane)

    yield requirement("preflight", launches.preflight(dossier.ours))
    yield requirement("mode", launches.mode(dossier.ours))
    yield requirement("reference", fitness(REFERENCE, audit.fidelity))
    yield requirement("engine", [*launches.faults(dossier.ours), *launches.unchecked(dossier.ours)])
    yield requirement("fidelity", audit.findings())
    for task in campaign.promoted_for:
        yield requirement(f"task {task}", delivery.first_attempts(dossier, task))
    if campaign.narrow_task:
        task = varied(campaign.tasks[campaign.narrow_task]).name
        spoiled = delivery.spoiled(dossier, task, suspects.requests)
        yield requirement("varied", [*spoiled, *delivery.varied_requests(dossier, task)])
    else:
        yield requirement("probes", delivery.varied_requests(dossier, PROBES))
    yield requirement("launches", launches.fresh(dossier))
    if policy.stable_hashes:
        yield requirement("hashes", delivery.stable_hashes(dossier, policy.stable_hashes))
    if policy.contexts:
        yield requirement("contexts", delivery.contexts(dossier))
    if any(step.purpose == "concurrency" for step in campaign.steps):
        yield requirement("concurrency", launches.concurrency(dossier))
    if policy.drift:
        yield requirement("drift", [*audit.drift(policy.drift), *fitness(DRIFT, None)])


def _verdict(dossier: Dossier, requirements: list[Requirement]) -> tuple[Decision, list[Note]]:
    def those(status: str) -> list[Note]:
        return [Note(code=r.code, message=r.detail) for r in requirements if r.status == status]

    if failed := those("failed"):
        return "refused", failed
    reasons, pending = those("unknown"), dossier.pending()
    if not reasons and (pending or those("pending")):
        error = dossier.legs[-1].launch.error if dossier.legs else None
        said = f"the campaign is unfinished, with {len(pending)} of its launches still to make"
        cause = f": {dossier.legs[-1].name} stopped, for {error.message}" if error else ""
        reasons = [Note(code="unfinished", message=said + cause)]
    return ("inconclusive" if reasons else "promoted"), reasons


def _elapsed_s(leg: Leg) -> float:
    start, end = datetime.fromisoformat(leg.launch.started_at), leg.launch.ended_at
    last = max((attempt.ended_at for attempt in leg.attempts), default=start.timestamp())
    return (datetime.fromisoformat(end).timestamp() if end else last) - start.timestamp()
