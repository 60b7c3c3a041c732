"""The decision: every requirement of the policy, and what a reader should know besides."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime

from laneproof.analysis.gate import delivery, launches, reference
from laneproof.analysis.gate.auditing import Audit
from laneproof.analysis.gate.dossier import Dossier, Leg
from laneproof.analysis.gate.speed import judge_speed
from laneproof.analysis.gate.wording import PENDING, Finding, proven, requirement
from laneproof.analysis.standing import standing_refusals
from laneproof.analysis.summary import result_of, runtime_of
from laneproof.definitions.derived import varied
from laneproof.printable import plural
from laneproof.records.campaign import CANDIDATE, DRIFT, PROBES, REFERENCE
from laneproof.records.ledger import Entry
from laneproof.records.promotion import NOT_CLEARED, Decision, Promotion, Requirement
from laneproof.records.result import Note

# The rest of an audit's notes are about single runs, or are requirements here.
_OF_THE_AUDIT = {"option_not_honoured", "precision_assumed", "sampled_tokens", "unscored"}
_OF_THE_AUDIT |= {"unjudged_tokens"}
_UNJUDGED = ("own_reference", "shared_compile_cache", "reference_broken")


def decide(dossier: Dossier, ledger: Sequence[Entry] = ()) -> Promotion:
    campaign, audit = dossier.campaign, Audit(dossier)
    policy, ours, theirs = campaign.policy, *map(dossier.identity, (CANDIDATE, REFERENCE))
    ledger = [e for e in ledger if e.campaign_id != campaign.campaign_id or e.kind == "override"]
    requirements = list(_requirements(dossier, audit, ledger))
    speed = None
    if policy.speed:
        speed, findings = judge_speed(dossier, policy.speed)
        requirements.append(requirement("speed", findings))
    decision, reasons = _verdict(dossier, requirements)
    last = dossier.legs[-1].launch if dossier.legs else None
    started = [leg for leg in dossier.ours if leg.launch.engine]
    hopeless = decision == "refused" or is_unjudgeable(requirements)
    shared = reference.shared_settings(ours, theirs) if ours and theirs else {}
    return Promotion(
        campaign_id=campaign.campaign_id,
        run_dir=dossier.folder,
        decision=decision,
        passed=decision == "promoted",
        reasons=reasons,
        notes=list(_notes(dossier, audit, ledger)),
        interrupted=decision == "inconclusive" and bool(last and last.ending == "interrupted"),
        error=last.error if last else None,
        resumable=not hopeless and bool(dossier.pending()),
        lane=campaign.lanes[CANDIDATE].name,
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
        corrupted_tasks=audit.corrupted_tasks(),
        speed=speed,
        untested={name: value for name, value in shared.items() if value not in (None, [], "")},
        launches=len(dossier.legs),
        elapsed_s=math.fsum(map(_elapsed_s, dossier.legs)),
    )


def is_unjudgeable(requirements: Sequence[Requirement]) -> bool:
    """Whether the reference has shown itself of no use."""
    return any(each.code in _UNJUDGED for each in requirements)


def _requirements(dossier: Dossier, audit: Audit, ledger: Sequence[Entry]) -> Iterator[Requirement]:
    campaign, policy = dossier.campaign, dossier.campaign.policy
    yield requirement("ledger", _history(dossier, ledger))
    yield requirement("preflight", launches.preflight(dossier.ours))
    yield requirement("mode", launches.mode(dossier.ours))
    fit = [*reference.independent(dossier), *reference.sound(dossier, audit.fidelity)]
    yield requirement("reference", fit)
    yield requirement("engine", launches.faults(dossier.ours))
    yield requirement("fidelity", audit.findings())
    for task in campaign.promoted_for:
        yield requirement(f"task {task}", delivery.first_attempts(dossier, task))
    if campaign.narrow_task:
        task = varied(campaign.tasks[campaign.narrow_task]).name
        the_lanes_doing = delivery.first_attempts(dossier, task, only=audit.suspects)
        yield requirement("varied", [*the_lanes_doing, *delivery.varied_requests(dossier, task)])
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
        fit = [*reference.independent(dossier, DRIFT), *reference.sound(dossier, None, DRIFT)]
        yield requirement("drift", [*audit.drift(policy.drift), *fit])


def _history(dossier: Dossier, ledger: Sequence[Entry]) -> Iterator[Finding]:
    launch, only_task = dossier.identity(CANDIDATE), dossier.campaign.narrow_task
    for entry in standing_refusals(ledger, launch.fingerprint if launch else None, only_task):
        yield (
            "failed",
            "refusal_stands",
            f"this very lane was refused for corruption on {entry.recorded_at:%Y-%m-%d} (entry "
            f"{entry.id}); change the lane, or record why that was wrong with --override",
        )
    yield proven("no refusal stands against its fingerprint") if launch else PENDING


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


def _notes(dossier: Dossier, audit: Audit, ledger: Sequence[Entry]) -> Iterator[Note]:
    campaign = dossier.campaign
    if campaign.policy.narrow:
        yield Note(code="narrow", message=NOT_CLEARED)
    yield from audit.about_suspects()
    if less := ", ".join(campaign.policy.concessions()):
        yield Note(code="weak_policy", message=f"the policy asks for less than the default: {less}")
    yield from delivery.about_hashes(dossier)
    if audit.fidelity and not (dossier.pending() or audit.fidelity.coverage.tokens_with_logprobs):
        said = "without the lane's own log-probabilities, only a fault that changes a token shows"
        yield Note(code="no_logprobs", message=said)
    yield from (
        n for n in (audit.fidelity.notes if audit.fidelity else ()) if n.code in _OF_THE_AUDIT
    )
    ours, theirs = dossier.identity(CANDIDATE), dossier.identity(REFERENCE)
    if ours and theirs and "model" not in reference.shared_settings(ours, theirs):
        yield Note(
            code="weights_differ",
            message="the reference has other weights; gate a quantized lane against a plain lane "
            "with the same ones, and bound its distance from full precision with [drift]",
        )
    for leg in dossier.ours:
        if leg.launch.ending in (None, "interrupted") and leg is not dossier.legs[-1]:
            said = f"{leg.name} was cut short, and all that it generated counts"
            yield Note(code="resumed", message=said)
    earlier = [e for e in ledger if ours and e.fingerprint == ours.fingerprint]
    if refusals := [entry for entry in earlier if entry.kind == "refused"]:
        said = f"{plural(len(refusals), 'earlier campaign')} refused this very lane"
        yield Note(code="refused_before", message=f"{said}: {refusals[-1].reasons[0].message}")
    for entry in (entry for entry in earlier if entry.kind == "override"):
        said = f"a refusal for corruption was overridden: {entry.reasons[0].message}"
        yield Note(code="overridden", message=said)


def _elapsed_s(leg: Leg) -> float:
    start, end = datetime.fromisoformat(leg.launch.started_at), leg.launch.ended_at
    last = max((attempt.ended_at for attempt in leg.attempts), default=start.timestamp())
    return (datetime.fromisoformat(end).timestamp() if end else last) - start.timestamp()
