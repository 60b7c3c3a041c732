"""What the ledger says of a campaign's lanes."""

from collections.abc import Iterator, Sequence

from laneproof.differences import differences
from laneproof.engines.fingerprint import configuration
from laneproof.printable import plural
from laneproof.promotion.ledger import Entry, OneTask, active_refusals, blocking, discrediting
from laneproof.promotion.records import CANDIDATE, Campaign
from laneproof.promotion.reference import BROKEN
from laneproof.promotion.state import PENDING, CampaignState, Finding, proven
from laneproof.records.result import Note

_MOST_SETTINGS = 6


def refusals(campaign: Campaign, fingerprint: str | None, ledger: Sequence[Entry]) -> list[Entry]:
    """Those that stand in this campaign's way."""
    task = campaign.tasks[campaign.narrow_task] if campaign.narrow_task else None
    only = OneTask(task.name, task.grammar.sha256) if task and task.grammar else None
    return blocking(ledger, fingerprint, only)


def of_the_candidate(state: CampaignState, ledger: Sequence[Entry]) -> Iterator[Finding]:
    launch = state.identity(CANDIDATE)
    for entry in refusals(state.campaign, launch.fingerprint if launch else None, ledger):
        way_out = "change the lane, or record why that was wrong with --override"
        yield "failed", "refusal_stands", f"this very lane was {_refused(entry)}; {way_out}"
    yield proven("no refusal stands against its fingerprint") if launch else PENDING


def of_a_reference(state: CampaignState, lane: str, ledger: Sequence[Entry]) -> Iterator[Finding]:
    launch, name = state.identity(lane), state.campaign.lanes[lane].name
    for entry in discrediting(ledger, configuration(launch.fingerprint_parts)) if launch else ():
        yield "unknown", BROKEN, f"the reference {name} cannot judge: it was {_refused(entry)}"


def _refused(entry: Entry) -> str:
    return f"refused for corruption on {entry.recorded_at:%Y-%m-%d} (entry {entry.id})"


def notes(state: CampaignState, ledger: Sequence[Entry]) -> Iterator[Note]:
    campaign, launch = state.campaign, state.identity(CANDIDATE)
    if launch is None:
        return
    same = [entry for entry in ledger if entry.fingerprint == launch.fingerprint]
    for entry in (entry for entry in same if entry.kind == "override"):
        said = f"a refusal for corruption was overridden: {entry.reasons[0].message}"
        yield Note(code="overridden", message=said)
    # An entry gives way to a later one of its campaign.
    endings = {e.campaign_id: e for e in same if e.kind != "override"}
    endings.pop(campaign.campaign_id, None)
    if failed := [entry for entry in endings.values() if entry.kind != "promoted"]:
        said = f"{plural(len(failed), 'earlier campaign')} did not promote this very lane"
        yield Note(code="tried_before", message=f"{said}: {failed[-1].reasons[0].message}")
    namesakes = [
        e for e in active_refusals(ledger) if e.lane.name == campaign.lanes[CANDIDATE].name
    ]
    for entry in [e for e in namesakes if e.fingerprint != launch.fingerprint][-1:]:
        changed = [*differences(entry.fingerprint_parts, launch.fingerprint_parts)][:_MOST_SETTINGS]
        said = f"a lane of this name was {_refused(entry)}; this one differs in"
        yield Note(code="changed_since_refusal", message=f"{said} {', '.join(changed)}")
