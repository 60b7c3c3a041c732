"""The decision: every requirement of the policy, and what follows from them."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime

from laneproof.definitions.derived import varied
from laneproof.engines.fingerprint import has_fingerprint
from laneproof.fidelity.records import BROKEN, CANDIDATE, REFERENCE, Fidelity
from laneproof.fidelity.suspects import IN_COMMON
from laneproof.metrics.summary import result_of, runtime_of
from laneproof.promotion import delivery, history, launches, paired, reference
from laneproof.promotion.audit import CampaignAudit, FaultLocations
from laneproof.promotion.delivery import about_hashes
from laneproof.promotion.earlier import UNSCORED, EarlierAudit
from laneproof.promotion.launches import judge_speed
from laneproof.promotion.ledger import Entry
from laneproof.promotion.records import (
    DRIFT,
    NOT_CLEARED,
    PROBES,
    Decision,
    Promotion,
    Requirement,
    Step,
)
from laneproof.promotion.reference import has_other_weights
from laneproof.promotion.state import CampaignState, Finding, StepRun, requirement
from laneproof.records.result import Note

_UNJUDGEABLE = ("own_reference", "shared_compile_cache", BROKEN, "check_error", UNSCORED)


def decide(state: CampaignState, ledger: Sequence[Entry] = ()) -> Promotion:
    campaign, audit = state.campaign, CampaignAudit.of(state)
    policy, ours, theirs = campaign.policy, *map(state.identity, (CANDIDATE, REFERENCE))
    located = FaultLocations(state, audit)
    requirements = list(_requirements(state, audit, located, ledger))
    speed = None
    if policy.speed:
        speed, findings = judge_speed(state, policy.speed)
        requirements.append(requirement("speed", findings))
    undelivered = any(each.code in delivery.CAUSES for each in requirements)
    earlier = EarlierAudit(state)
    if findings := list(earlier.findings(ledger)):
        requirements.insert(0, requirement("earlier", findings))
    corrupted = sorted({*located.corrupted_tasks(undelivered), *earlier.corrupted_tasks()})
    if corrupted:  # so its own entry need not be cited
        ledger = [entry for entry in ledger if not entry.is_decision_of(campaign.campaign_id)]
    requirements.insert(0, requirement("ledger", history.of_the_candidate(state, ledger)))
    decision, reasons = _verdict(state, requirements)
    last = state.runs[-1].launch if state.runs else None
    started = [run for run in state.candidate_runs if run.launch.engine]
    shared = reference.shared_settings(ours, theirs) if ours and theirs else {}
    step = None if is_unjudgeable(requirements) else _next_step(state, decision, audit)
    promotion = Promotion(
        campaign_id=campaign.campaign_id,
        run_dir=state.folder,
        decision=decision,
        passed=decision == "promoted",
        reasons=reasons,
        notes=[
            *located.notes(),
            *about_the_campaign(state, audit.fidelity),
            *history.notes(state, ledger),
        ],
        interrupted=bool(step and last and last.ending == "interrupted"),
        error=last.error if last else None,
        next_step=step.name if step else None,
        lane=campaign.lanes[CANDIDATE].name,
        lane_changes=campaign.lane_changes,
        reference=campaign.lanes[REFERENCE].name,
        model=ours.engine.model_for(campaign.model) if ours and ours.engine else campaign.model,
        runtime=runtime_of(started[0].manifest) if started else None,
        scope="narrow" if policy.narrow else "general",
        free_form_cleared=decision == "promoted" and not policy.narrow,
        policy=policy,
        requirements=requirements,
        promoted_for=campaign.promoted_for,
        tasks={
            task: result_of(run.manifest, run.rows, run.name).tasks[task]
            for task in campaign.promoted_for
            if (run := state.fullest(task))
        },
        fidelity=audit.failure or audit.fidelity,
        coverage=audit.fidelity.coverage.line()
        if decision == "promoted" and audit.fidelity
        else None,
        corrupted_tasks=corrupted,
        speed=speed,
        untested={name: value for name, value in shared.items() if value not in (None, [], "")},
        launches=sum(run.is_a_start for run in state.runs),
        elapsed_s=math.fsum(
            _elapsed_s(run) for run in state.runs if run.step.purpose != "baseline"
        ),
    )
    notes = [*history.replacements(promotion, ledger), *promotion.notes]
    return promotion.model_copy(update={"notes": notes})


def is_unjudgeable(requirements: Sequence[Requirement]) -> bool:
    """Whether no further launch could tell anything, as when the reference is of no use."""
    return any(each.code in _UNJUDGEABLE for each in requirements)


def _next_step(state: CampaignState, decision: Decision, audit: CampaignAudit) -> Step | None:
    pending = state.pending()
    if decision != "refused":
        return pending[0] if pending else None
    # A lane that crashed, or failed to deliver, may also be corrupted, and then its refusal stands.
    if audit.failure or not state.has_unscored_output(state.scores()):
        return None
    return next((s for s in pending if s.is_audit_by(REFERENCE) or s.purpose == "baseline"), None)


def _requirements(
    state: CampaignState, audit: CampaignAudit, located: FaultLocations, ledger: Sequence[Entry]
) -> Iterator[Requirement]:
    campaign, policy = state.campaign, state.campaign.policy

    def fitness(lane: str, fidelity: Fidelity | None) -> Iterator[Finding]:
        yield from reference.independent(state, lane)
        yield from history.of_a_reference(state, lane, ledger)
        yield from reference.sound(state, fidelity, lane)

    yield requirement("preflight", launches.preflight(state.candidate_runs))
    yield requirement("mode", launches.mode(state.candidate_runs))
    yield requirement("reference", fitness(REFERENCE, audit.fidelity))
    yield requirement(
        "engine",
        [*launches.faults(state.candidate_runs), *launches.unchecked(state.candidate_runs)],
    )
    yield requirement("fidelity", audit.findings())
    for task in campaign.promoted_for:
        yield requirement(f"task {task}", delivery.first_attempts(state, task))
    if campaign.narrow_task:
        task = varied(campaign.tasks[campaign.narrow_task]).name
        spoiled = delivery.spoiled(state, task, located.requests)
        yield requirement("varied", [*spoiled, *delivery.varied_requests(state, task)])
    else:
        yield requirement("probes", delivery.varied_requests(state, PROBES))
    yield requirement("launches", launches.fresh(state))
    if policy.stable_hashes:
        yield requirement("hashes", delivery.stable_hashes(state, policy.stable_hashes))
    if policy.contexts:
        yield requirement("contexts", delivery.contexts(state))
    if any(step.purpose == "concurrency" for step in campaign.steps):
        yield requirement("concurrency", launches.concurrency(state))
    if policy.drift:
        yield requirement("drift", [*audit.drift(policy.drift), *fitness(DRIFT, None)])


def _verdict(state: CampaignState, requirements: list[Requirement]) -> tuple[Decision, list[Note]]:
    def those(status: str) -> list[Note]:
        return [Note(code=r.code, message=r.detail) for r in requirements if r.status == status]

    if failed := those("failed"):
        return "refused", failed
    reasons, pending = those("unknown"), state.pending()
    if not reasons and (pending or those("pending")):
        error = state.runs[-1].launch.error if state.runs else None
        said = f"the campaign is unfinished, with {len(pending)} of its launches still to make"
        cause = f": {state.runs[-1].title} stopped with an error: {error.message}" if error else ""
        reasons = [Note(code="unfinished", message=said + cause)]
    return ("inconclusive" if reasons else "promoted"), reasons


def _elapsed_s(run: StepRun) -> float:
    start, end = datetime.fromisoformat(run.launch.started_at), run.launch.ended_at
    last = max((attempt.ended_at for attempt in run.attempts), default=start.timestamp())
    return (datetime.fromisoformat(end).timestamp() if end else last) - start.timestamp()


# The rest of an audit's notes are about single runs, or are requirements here.
_OF_THE_AUDIT = ("unscored",)


def about_the_campaign(state: CampaignState, fidelity: Fidelity | None) -> Iterator[Note]:
    campaign = state.campaign
    if campaign.policy.narrow:
        yield Note(code="narrow", message=NOT_CLEARED)
    if less := ", ".join(campaign.policy.concessions()):
        said = f"this was a lighter test than the default one: {less}"
        yield Note(code="weak_policy", message=said)
    if flags := ", ".join(
        f"{name}={value}" for name, value in campaign.task_flags.sampling.items()
    ):
        yield Note(code="sampling_changed", message=f"the tasks were run with {flags}")
    yield from paired.notes(state)
    yield from about_hashes(state)
    yield from _about_the_audit(fidelity, is_whole=not state.pending()) if fidelity else ()
    if has_other_weights(state):
        yield Note(
            code="weights_differ",
            message="the reference has other weights; gate a quantized lane against a plain lane "
            "with the same ones, and bound its distance from full precision with [drift]",
        )
    for key, then in campaign.baselines.items():
        launch = state.identity(key)
        if then and launch and not has_fingerprint(launch.fingerprint_parts, then):
            said = "has changed since it was promoted, and was timed as it is today"
            yield Note(code="rival_changed", message=f"{campaign.lanes[key].name} {said}")
    for run in state.candidate_runs:
        if run.launch.ending in (None, "interrupted") and run is not state.runs[-1]:
            said = f"{run.title} was cut short, and all that it generated counts"
            yield Note(code="resumed", message=said)


def _about_the_audit(fidelity: Fidelity, is_whole: bool) -> Iterator[Note]:
    for note in fidelity.notes:
        if note.code in ("option_not_honoured", IN_COMMON) or (
            is_whole and note.code in _OF_THE_AUDIT
        ):
            yield note
    if is_whole and not fidelity.coverage.tokens_with_logprobs:
        said = "without the lane's own log-probabilities, only a fault that changes a token shows"
        yield Note(code="no_logprobs", message=said)
