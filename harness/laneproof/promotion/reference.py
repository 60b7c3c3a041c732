"""Whether the reference is fit to judge the candidate."""

from collections.abc import Iterator, Sequence
from typing import Any

from laneproof.definitions.lane import Lane
from laneproof.differences import differences, flat
from laneproof.engines.fingerprint import CACHE_SETTINGS, configuration
from laneproof.fidelity.records import BROKEN, CANDIDATE, REFERENCE, Fidelity
from laneproof.masking.seals import unsealed
from laneproof.printable import quote
from laneproof.promotion import launches
from laneproof.promotion.paired import is_the_references
from laneproof.promotion.state import PENDING, CampaignState, Finding, StepRun, proven
from laneproof.records.manifest import Launch

_SAME = "the lane is its own reference, so a fault would be in both; name one that you trust"


def independent(state: CampaignState, lane: str) -> Iterator[Finding]:
    """As far as can be, this is known from the files before anything starts."""
    ours, theirs = state.campaign.lanes[CANDIDATE], state.campaign.lanes[lane]
    if _setting(ours) == _setting(theirs) or ours.shares_a_server_with(theirs):
        yield "failed", "own_reference", _SAME
    own, other = state.identity(CANDIDATE), state.identity(lane)
    started: list[Launch | None] = [
        run.launch for run in state.of_lane(lane) if run.launch.fingerprint
    ]
    if any(_share_a_cache(ours, theirs, own, each) for each in started or [None]):
        said = "the lane and its reference share a compile cache; give each its own cache_root"
        yield "failed", "shared_compile_cache", said
    if not (own and other and other.engine):
        return
    apart = differences(own.fingerprint_parts, other.fingerprint_parts).keys() - CACHE_SETTINGS
    if not apart:
        yield "failed", "own_reference", f"both ran with the same configuration: {_SAME}"
    elif apart == {"base_url"}:
        said = "the two servers report the same settings, so they may be one lane"
        way_out = "let laneproof start one of them, from a lane file with its command"
        yield "unknown", "reference_indistinct", f"{said}; {way_out}"
    compiles = theirs.traits.compiles and other.engine.mode != "eager"
    if compiles and theirs.attaches and state.campaign.policy.reference.own_cache:
        yield (
            "unknown",
            "reference_cache_unknown",
            "the reference is a running server that may compile, and its cache cannot be seen; "
            "if it has its own, set reference.own_cache = false in a policy",
        )


def _setting(lane: Lane) -> dict[str, Any]:
    return lane.model_dump(exclude={"name", "deadlines", "cache_root", "public", "controls"})


def _share_a_cache(ours: Lane, theirs: Lane, own: Launch | None, other: Launch | None) -> bool:
    variable = ours.traits.cache_variable
    if ours.attaches or theirs.attaches or not variable:
        return False
    if own and other and variable == theirs.traits.cache_variable:
        return own.environment.get(variable) == other.environment.get(variable)
    return ours.cache_root is not None and ours.cache_root == theirs.cache_root


def shared_settings(ours: Launch, theirs: Launch) -> dict[str, Any]:
    apart = differences(ours.fingerprint_parts, theirs.fingerprint_parts)
    changed = {path.partition("[")[0] for path in apart}
    return {name: value for name, value in flat(ours.fingerprint_parts) if name not in changed}


def has_other_weights(state: CampaignState) -> bool:
    ours, theirs = state.identity(CANDIDATE), state.identity(REFERENCE)
    return bool(ours and theirs and "model" not in shared_settings(ours, theirs))


def sound(state: CampaignState, fidelity: Fidelity | None, lane: str) -> Iterator[Finding]:
    """What is wrong with a reference says nothing of the candidate, so it is never "failed"."""
    runs = [run for run in state.of_lane(lane) if run.launch.engine]
    said = f"the reference {state.campaign.lanes[lane].name} cannot judge"
    causes = [*objections(runs)]
    causes += (r.message for r in (fidelity.reasons if fidelity else ()) if r.code == BROKEN)
    if len({configuration(unsealed(run.launch.fingerprint_parts)) for run in runs}) > 1:
        causes.append("its configuration changed between its launches")
    yield from (("unknown", BROKEN, f"{said}: {cause}") for cause in causes)
    if not any(run.complete for run in runs if run.step.purpose != "baseline"):
        yield PENDING
    each = (run.repeats.items() for run in runs if run.step.purpose == "audit")
    known = max(
        (sum(n for task, n in own if not is_the_references(task)) for own in each), default=0
    )
    yield proven(f"another lane, with no failure, and {known} of {known} known answers right")


def is_unfit(state: CampaignState, lane: str) -> bool:
    return any(status == "unknown" for status, _, _ in sound(state, None, lane))


def objections(runs: Sequence[StepRun]) -> Iterator[str]:
    """What these launches of a reference show to be wrong with it."""
    faults = [*launches.preflight(runs), *launches.mode(runs), *launches.faults(runs)]
    yield from (detail for status, _, detail in faults if status != "proven")
    yield from (cause for run in runs for cause in _shortcomings(run))


def _shortcomings(run: StepRun) -> Iterator[str]:
    if run.launch.engine and not run.launch.engine.capabilities.score:
        yield "its engine cannot score tokens"
    for attempt in run.attempts if run.step.purpose == "audit" else ():
        # A model that goes on after the right answer has still given it.
        wrong = [f for f in attempt.validation.failures if f.code != "truncated"]
        is_known = attempt.task in run.step.plan.repeats_of and not is_the_references(attempt.task)
        if wrong and is_known and attempt.phase == "measured" and not attempt.error:
            asked = quote(attempt.prompt.user or attempt.prompt.text())
            yield f"to {asked} it answered {quote(attempt.text)} ({wrong[0].message})"
