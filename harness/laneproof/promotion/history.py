"""What the ledger says of a campaign's lanes."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from laneproof.differences import differences, first_few
from laneproof.fidelity.records import BROKEN, CANDIDATE
from laneproof.masking.seals import withholds
from laneproof.printable import plural
from laneproof.promotion.identity import Identity
from laneproof.promotion.ledger import (
    Entry,
    active_refusals,
    blocking,
    discrediting,
    promoted,
    withdrawn_by,
)
from laneproof.promotion.records import Promotion
from laneproof.promotion.state import PENDING, CampaignState, Finding, proven
from laneproof.records.result import Note


def of_the_candidate(state: CampaignState, ledger: Sequence[Entry]) -> Iterator[Finding]:
    campaign, lane = state.campaign, state.lane(CANDIDATE)
    for entry in blocking(ledger, lane, campaign.only) if lane else ():
        way_out = "change the lane, or record why that was wrong with --override"
        said = f"this configuration was {entry.told()}{_apart(entry, lane)}"
        yield "failed", "refusal_stands", f"{said}; {way_out}"
    for own in (e for e in ledger if e.is_decision_of(campaign.campaign_id)):
        if own.kind == "promoted" and (fall := withdrawn_by(ledger, own)):
            said = f"after this campaign promoted it, the lane was {fall.told()}"
            yield "failed", "withdrawn", f"{said}; start a new campaign"
    yield proven("this configuration has not been refused for corruption") if lane else PENDING


def _apart(entry: Entry, lane: Identity | None) -> str:
    changed = differences(entry.fingerprint_parts, lane.parts) if lane else {}
    if entry.found_by == "watch":  # whose fingerprint is that of a running server
        return ""
    if "program" in changed and "program" not in entry.fingerprint_parts:
        return (
            ", by a version that did not record the server's program, so a new one looks the same"
        )
    if withholds(changed):
        return f", and a change to {first_few(changed)} counts only if the lane lists it as public"
    return f", and its change to {first_few(changed)} cannot mend that" if changed else ""


def of_a_reference(state: CampaignState, lane: str, ledger: Sequence[Entry]) -> Iterator[Finding]:
    reference, name = state.lane(lane), state.campaign.lanes[lane].name
    for entry in discrediting(ledger, reference) if reference else ():
        yield "unknown", BROKEN, f"the reference {name} cannot judge: it was {entry.told()}"


def notes(state: CampaignState, ledger: Sequence[Entry]) -> Iterator[Note]:
    campaign, lane = state.campaign, state.lane(CANDIDATE)
    if lane is None:
        return
    same = [entry for entry in ledger if entry.concerns(lane)]
    for entry in (entry for entry in same if entry.kind == "override"):
        said = f"a refusal for corruption was overridden: {entry.reasons[0].message}"
        yield Note(code="overridden", message=said)
    for entry in [entry for entry in same if entry.kind == "revoked"][-1:]:
        said = f"a promotion of this lane was {entry.told()}: {entry.reasons[0].message}"
        yield Note(code="revoked_before", message=said)
    # An entry gives way to a later one of its campaign.
    endings = {entry.campaign_id: entry for entry in same if entry.is_decision}
    endings.pop(campaign.campaign_id, None)
    if failed := [entry for entry in endings.values() if entry.kind != "promoted"]:
        said = f"{plural(len(failed), 'earlier campaign')} did not promote this configuration"
        yield Note(code="tried_before", message=f"{said}: {failed[-1].reasons[0].message}")
    namesakes = [e for e in active_refusals(ledger) if e.lane.name == lane.lane.name]
    for entry in [entry for entry in namesakes if entry not in same][-1:]:
        changed = first_few(differences(entry.fingerprint_parts, lane.parts))
        said = f"a lane of this name was {entry.told()}; this one differs in {changed}"
        yield Note(code="changed_since_refusal", message=said)


def replacements(promotion: Promotion, ledger: Sequence[Entry]) -> Iterator[Note]:
    """The speeds are each campaign's own. Only `[speed]` in a policy times both together."""
    before = takewhile(
        lambda e: not (e.kind == "promoted" and e.is_decision_of(promotion.campaign_id)), ledger
    )
    holders = promoted([*before]) if promotion.passed else {}
    for task, result in promotion.tasks.items():
        if old := holders.get((promotion.model, task)):
            then, now = old.tasks[task].tok_s, result.metrics.effective_accepted_output_tok_s
            said = f"for {task} it replaces {old.lane.name} (entry {old.id}): {_speed(now)} now"
            when = f"{_speed(then)} on {old.recorded_at:%Y-%m-%d}"
            yield Note(code="replaces", message=f"{said}, against {when}")


def _speed(tok_s: float | None) -> str:
    return "an unknown speed" if tok_s is None else f"{tok_s:.1f} tok/s"
