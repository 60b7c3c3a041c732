"""The requirements on the candidate's launches: preflight, mode, faults, load and speed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from laneproof.errors import LANE_CHANGED, RATE_LIMITED
from laneproof.fidelity.records import CANDIDATE
from laneproof.fidelity.verdict import is_the_engines
from laneproof.metrics.rates import metrics
from laneproof.metrics.statistics import SPEED_CONFIDENCE, estimate, speedup
from laneproof.printable import plural
from laneproof.promotion.policy import Speed
from laneproof.promotion.records import PROBES, SpeedFindings, Speedup
from laneproof.promotion.state import PENDING, CampaignState, Finding, StepRun, proven
from laneproof.records.manifest import Launch
from laneproof.records.result import Estimate


def preflight(runs: Sequence[StepRun]) -> Iterator[Finding]:
    for found in filter(None, (run.launch.preflight for run in runs)):
        checks = [finding for finding in found.findings if finding.check != "mode"]
        for each in checks:
            if each.status != "proven":
                yield each.status, f"preflight_{each.status}", f"{each.check}: {each.detail}"
        yield proven(f"proved {', '.join(each.check.replace('_', ' ') for each in checks)}")


def mode(runs: Sequence[StepRun]) -> Iterator[Finding]:
    for run in runs:
        info, asked = run.launch.engine, run.manifest.definitions.lane.mode
        if info is None:
            continue
        if info.mode == "not_applicable":
            yield proven("this engine has no modes")
        elif asked is None:
            yield proven(f"none was requested, and it is {info.mode}")
        elif info.mode == asked:
            uncounted = ", by its settings: replays could not be counted" * info.graphs_assumed
            yield proven(f"{asked}, as requested{uncounted}")
        elif info.mode == "unknown":
            said = f"{asked} was requested, but what ran is unknown: {info.mode_evidence}"
            yield "unknown", "mode_unknown", said
        else:
            said = f"{asked} mode was requested, but it ran {info.mode}: {info.mode_evidence}"
            yield "failed", "mode_differs", said


def faults(runs: Sequence[StepRun]) -> Iterator[Finding]:
    """In any phase of any launch, even if a retry or a resumed launch got past it.

    A rate limit is no fault: what it turned away is asked again, or is still to do.
    """
    for run in runs:
        error, found = run.launch.error, run.launch.preflight
        if error and error.source == "engine" and error.code != RATE_LIMITED:
            going = [each.scenario.name for each in run.launch.scenarios if not each.is_over]
            where = f"the scenario {going[0]} of {run.title}" if going else run.title
            yield "failed", error.code, f"the engine failed in {where}: {error.message}"
        for fault in found.retried_faults if found else ():
            if fault.code != RATE_LIMITED:
                yield "failed", fault.code, f"{fault.message} (preflight of {run.title})"
        for row in run.rows:
            for failure in row.failures:
                if is_the_engines(failure) and failure.code != RATE_LIMITED:
                    yield "failed", failure.code, f"{failure.message} ({run.place(row)})"
    if made := sum(len(run.rows) for run in runs):
        yield proven(f"no crash, hang, NaN or broken grammar in {plural(made, 'request')}")


def unchecked(runs: Sequence[StepRun]) -> Iterator[Finding]:
    """Asking again until a validator no longer raises would not make that output a pass."""
    for run in runs:
        for row in (row for row in run.rows if row.outcome == "check_error"):
            said = f"an output could not be checked ({run.place(row)}): {row.failures[0].message}"
            yield "unknown", "check_error", said


def fresh(state: CampaignState) -> Iterator[Finding]:
    wanted, attached = state.campaign.policy.launches, state.campaign.lanes[CANDIDATE].attaches
    used = [run for run in state.candidate_runs if run.repeats]
    if len({run.launch.fingerprint for run in used}) > 1:
        yield "unknown", LANE_CHANGED, "the lane's configuration changed between its launches"
    elif attached and wanted > 1:
        yield (
            "unknown",
            "not_relaunched",
            f"{wanted} fresh launches are needed, and a running server cannot be relaunched; give "
            "the lane a command, or set launches = 1 in a policy",
        )
    elif len(used) < wanted:
        yield PENDING
    else:
        yield proven(
            "a running server" if attached else f"{len(used)} fresh ones, of the same configuration"
        )


def concurrency(state: CampaignState) -> Iterator[Finding]:
    steps = [step for step in state.campaign.steps if step.purpose == "concurrency"]
    for step in steps:
        wanted, done = step.plan.concurrency, [run for run in state.tries(step) if run.complete]
        if not done:
            yield PENDING
        elif (most := _most_at_once(done[-1].launch)) < wanted:
            said = f"{wanted} in flight were asked for, but this lane runs {most} at a time"
            yield "unknown", "concurrency_not_covered", said
    yield proven(f"covered {', '.join(str(step.plan.concurrency) for step in steps)} in flight")


def _most_at_once(launch: Launch) -> int:
    return launch.engine.most_at_once(launch.concurrency) if launch.engine else launch.concurrency


class _Unmeasured(Exception):
    """The launches were made, but do not give a speed that means anything."""


def judge_speed(state: CampaignState, asked: Speed) -> tuple[SpeedFindings | None, list[Finding]]:
    if any(step.purpose == "speed" for step in state.pending()):
        return None, [PENDING]
    campaign = state.campaign
    try:
        ours = _rates(state, CANDIDATE)
        baselines = [(campaign.lanes[key].name, _rates(state, key)) for key in campaign.baselines]
    except _Unmeasured as reason:
        return None, [("unknown", "speed_unknown", str(reason))]
    over = [Speedup(lane=name, tok_s=own, ratio=speedup(ours, own)) for name, own in baselines]
    found = SpeedFindings(tok_s=ours, estimate=estimate(ours), over=over)
    bounds = [_against(found.estimate, asked.floor, ".1f", "tok/s")] if asked.floor else []
    for each in over:
        bounds.append(_against(each.ratio, asked.speedup or 1, ".3f", f"times {each.lane}'s speed"))
    return found, [proven("; ".join(detail for _, _, detail in bounds)), *bounds]


def _against(found: Estimate, bound: float, form: str, unit: str) -> Finding:
    said = (
        f"{found.value:{form}} {unit} ({found.low:{form}} to {found.high:{form}}, "
        f"{SPEED_CONFIDENCE:.0%}), where {bound:g} is needed"
    )
    match found.at_least(bound):
        case "proven":
            return proven(said)
        case "failed":
            return "failed", "too_slow", said
    return "unknown", "speed_within_noise", f"inside the noise between launches: {said}"


def _rates(state: CampaignState, lane: str) -> list[float]:
    steps = [s for s in state.campaign.steps if s.purpose == "speed" and s.lane == lane]
    runs = [next(run for run in state.tries(step) if run.complete) for step in steps]
    return [_rate(run, state.campaign.lanes[lane].name) for run in runs]


def _rate(run: StepRun, name: str) -> float:
    # A probe that a weak model loops on is no failure to deliver.
    probes = {row.task for row in run.rows if row.task.startswith(PROBES)}
    rows = [
        replace(r, outcome="accepted") if r.judged and r.task in probes else r
        for r in run.rows
        if not (r.retried and r.failures[0].code == RATE_LIMITED)
    ]
    if any(2 * (row.cached_tokens or 0) > (row.prompt_tokens or 0) for row in rows if row.measured):
        raise _Unmeasured(f"{name} answered from its prefix cache, though the prompts were cold")
    rate = metrics(rows, len(rows)).effective_accepted_normal_tok_s
    if not rate:
        raise _Unmeasured(f"{name} delivered no text that could be counted in {run.title}")
    return rate
