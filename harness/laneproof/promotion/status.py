"""What the ledger says today: the promoted lanes, and whether a campaign's promotion holds."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import computed_field

from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError
from laneproof.promotion.archive import alterations
from laneproof.promotion.decision import decide
from laneproof.promotion.earlier import unsettled
from laneproof.promotion.ledger import (
    Entry,
    Finder,
    Kind,
    Ledger,
    active_refusals,
    ledger_at,
    promoted,
    withdrawn_by,
)
from laneproof.promotion.records import Campaign, Promotion, Scope, StoredCampaign
from laneproof.promotion.state import CampaignState
from laneproof.promotion.verify import NOT_CHECKED, NOT_CONFIRMED, verify
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Note
from laneproof.runner.context import Context


class PromotedLane(Record):
    """The lane that is now promoted for a model and a task."""

    model: str | None
    task: str
    grammar: str | None
    lane: str
    lane_changes: list[str]
    fingerprint: str | None
    scope: Scope
    tok_s: float | None
    coverage: str | None
    concessions: list[str]
    doubts: list[str]
    """What the ledger has learned since, short of withdrawing it."""
    recorded_at: datetime
    entry: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def free_form_cleared(self) -> bool:
        return self.scope == "general"


class Event(Record):
    entry: str
    recorded_at: datetime
    kind: Kind
    found_by: Finder
    model: str | None
    lane: str
    fingerprint: str | None
    scope: Scope
    tasks: list[str]
    tok_s: dict[str, float]
    """By task."""
    reasons: list[Note]
    stands: bool
    """A refusal for corruption, which bars this fingerprint."""
    withdrawn_by: str | None


class Objection(Note):
    entry: str | None


class Status(Record):
    format_version: int = FORMAT_VERSION
    passed: bool
    verified: bool
    """Whether verification was asked for."""
    ledger: str
    promoted: list[PromotedLane]
    history: list[Event]
    problems: list[Objection]
    notes: list[Objection]
    """What could not be checked on this machine, and refusals that would not be made today."""


def status(
    folder: str | None = None,
    suite: str | None = None,
    verifying: bool = False,
    *,
    context: Context,
) -> Status:
    ledger = ledger_at(folder, suite)
    if folder and not verifying and not ledger.folder.exists():
        raise DefinitionError(f"{shown(ledger.folder)}: there is no ledger")
    contents = ledger.read()
    entries, current = contents.entries, promoted(contents.entries)
    problems = [Objection(entry=None, code="ledger_damaged", message=m) for m in contents.damage]
    if verifying and not (entries or problems):
        said = f"{shown(ledger.folder)} holds no entry; name the ledger with --ledger"
        problems.append(Objection(entry=None, code="ledger_empty", message=said))
    for entry in entries if verifying else ():
        context.observer.doing(f"verifying entry {entry.id}")
        is_current = entry in current.values()
        found = verify(entry, contents.folders[entry.sha256], is_current, suite, context)
        problems += (Objection(entry=entry.id, **dict(note)) for note in found)
    notes = [each for each in problems if each.code in (NOT_CHECKED, NOT_CONFIRMED)]
    problems = [each for each in problems if each not in notes]
    return Status(
        passed=not problems,
        verified=verifying,
        ledger=str(ledger.folder),
        promoted=[
            PromotedLane(
                **entry.model_dump(include={"model", "fingerprint", "scope", "recorded_at"}),
                **entry.tasks[task].model_dump(include={"grammar", "tok_s"}),
                task=task,
                lane=entry.lane.name,
                lane_changes=entry.lane_changes,
                coverage=entry.coverage,
                concessions=entry.concessions,
                doubts=list(_doubts(entry, entries)),
                entry=entry.id,
            )
            for (_, task), entry in sorted(current.items(), key=lambda item: str(item[0]))
        ],
        history=[_event(entry, entries) for entry in entries],
        problems=problems,
        notes=notes,
    )


def _doubts(promotion: Entry, entries: list[Entry]) -> Iterator[str]:
    refusals, reference = active_refusals(entries), promotion.reference_configuration
    for entry in [each for each in refusals if each.has_configuration(reference)][-1:]:
        yield f"its reference has since been refused for corruption (entry {entry.id})"
    since = entries[entries.index(promotion) + 1 :]
    for entry in unsettled(since, promotion.identity, promotion.campaign_id)[-1:]:
        if entry.kind == "inconclusive":
            yield f"a later campaign of this lane reached no decision (entry {entry.id})"
    for entry in [e for e in since if (e.kind, e.lane.name) == ("changed", promotion.lane.name)][
        -1:
    ]:
        yield f"watch has since found its server changed (entry {entry.id})"
    named = (promotion.lane.name, promotion.lane_changes)
    refusals = [e for e in since if e.kind == "refused" and (e.lane.name, e.lane_changes) == named]
    for entry in refusals[-1:]:
        yield f"a lane of this name has since been refused (entry {entry.id})"


def _event(entry: Entry, entries: list[Entry]) -> Event:
    fallen = withdrawn_by(entries, entry) if entry.kind == "promoted" else None
    return Event(
        **entry.model_dump(
            include={"recorded_at", "kind", "found_by", "reasons", "model", "fingerprint", "scope"}
        ),
        entry=entry.id,
        lane=entry.lane.name,
        tasks=list(entry.tasks),
        tok_s={name: task.tok_s for name, task in entry.tasks.items() if task.tok_s},
        stands=entry in active_refusals(entries),
        withdrawn_by=fallen.id if fallen else None,
    )


Flaw = tuple[Literal["unrecorded", "altered", "withdrawn"], str]


@dataclass(frozen=True)
class Review:
    state: CampaignState
    promotion: Promotion
    """As the ledger of its day allowed."""
    entry: Entry | None
    objection: Flaw | None
    """Why a promotion that the rows earn does not hold."""

    @classmethod
    def of(cls, folder: Path, ledger: Path | None = None) -> Self:
        state = CampaignState.of(StoredCampaign(folder))
        entries = Ledger(ledger or _its_ledger(folder, state.campaign)).read().sound()
        own = [entry for entry in entries if entry.is_decision_of(state.campaign.campaign_id)]
        entry = own[-1] if own else None
        promotion = decide(state, entries[: entries.index(entry)] if entry else entries)
        promotion = promotion.model_copy(update={"replay": StoredCampaign(folder).replay()})
        objection = _objection(folder, entry, entries) if promotion.passed else None
        return cls(state, promotion, entry, objection)


def _its_ledger(folder: Path, campaign: Campaign) -> Path:
    """The two may have been moved together."""
    beside = Path(os.path.normpath(folder.absolute() / campaign.ledger))
    return beside if beside.is_dir() else Path(campaign.request["ledger"])


def _objection(folder: Path, entry: Entry | None, entries: list[Entry]) -> Flaw | None:
    if entry is None or entry.kind != "promoted":
        return "unrecorded", "no ledger here records this promotion; name one with --ledger"
    if refusal := withdrawn_by(entries, entry):
        return "withdrawn", f"it was {refusal.told()}: {refusal.reasons[0].message}"
    for problem in alterations(folder, entry.evidence):
        return "altered", f"{problem} since the ledger's entry {entry.id}"
    return None
