"""Whether the candidate is fast enough, over launches that took turns with its rivals'."""

from dataclasses import replace

from laneproof.analysis.gate.dossier import Dossier, Leg
from laneproof.analysis.gate.wording import PENDING, Finding, proven
from laneproof.analysis.metrics import metrics
from laneproof.analysis.speed import CONFIDENCE, estimate, speedup
from laneproof.definitions.policy import Speed
from laneproof.records.campaign import CANDIDATE, PROBES
from laneproof.records.promotion import SpeedFindings, Speedup
from laneproof.records.speed import Estimate


class _Unmeasured(Exception):
    """The launches were made, but do not give a speed that means anything."""


def judge_speed(dossier: Dossier, asked: Speed) -> tuple[SpeedFindings | None, list[Finding]]:
    if any(step.purpose == "speed" for step in dossier.pending()):
        return None, [PENDING]
    campaign = dossier.campaign
    try:
        ours = _rates(dossier, CANDIDATE)
        rivals = [(campaign.lanes[key].name, _rates(dossier, key)) for key in campaign.baselines]
    except _Unmeasured as reason:
        return None, [("unknown", "speed_unknown", str(reason))]
    over = [Speedup(lane=name, tok_s=own, ratio=speedup(ours, own)) for name, own in rivals]
    found = SpeedFindings(tok_s=ours, estimate=estimate(ours), over=over)
    bounds = [_against(found.estimate, asked.floor, ".1f", "tok/s")] if asked.floor else []
    for each in over:
        bounds.append(_against(each.ratio, asked.speedup or 1, ".3f", f"times {each.lane}'s speed"))
    return found, [proven("; ".join(detail for _, _, detail in bounds)), *bounds]


def _against(found: Estimate, bound: float, form: str, unit: str) -> Finding:
    said = (
        f"{found.value:{form}} {unit} ({found.low:{form}} to {found.high:{form}}, "
        f"{CONFIDENCE:.0%}), where {bound:g} is needed"
    )
    match found.at_least(bound):
        case "proven":
            return proven(said)
        case "failed":
            return "failed", "too_slow", said
    return "unknown", "speed_within_noise", f"inside the noise between launches: {said}"


def _rates(dossier: Dossier, lane: str) -> list[float]:
    steps = [s for s in dossier.campaign.steps if s.purpose == "speed" and s.lane == lane]
    legs = [next(leg for leg in dossier.tries(step) if leg.complete) for step in steps]
    return [_rate(leg, dossier.campaign.lanes[lane].name) for leg in legs]


def _rate(leg: Leg, name: str) -> float:
    # A probe that a weak model loops on is no failure to deliver.
    probes = {row.task for row in leg.rows if row.task.startswith(PROBES)}
    rows = [
        replace(r, outcome="accepted") if r.judged and r.task in probes else r for r in leg.rows
    ]
    if any(2 * (row.cached_tokens or 0) > (row.prompt_tokens or 0) for row in rows if row.measured):
        raise _Unmeasured(f"{name} answered from its prefix cache, though the prompts were cold")
    rate = metrics(rows, len(rows)).effective_accepted_normal_tok_s
    if not rate:
        raise _Unmeasured(f"{name} delivered no text that could be counted in {leg.name}")
    return rate
