"""A finished campaign as it stands today: its rows, and what the ledger has made of them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from laneproof.analysis.gate.decision import decide
from laneproof.analysis.gate.dossier import Dossier
from laneproof.analysis.standing import withdrawn_by
from laneproof.records.archive import alterations
from laneproof.records.campaign import Campaign, StoredCampaign
from laneproof.records.ledger import Entry, Ledger
from laneproof.records.promotion import Promotion

Objection = tuple[Literal["unrecorded", "altered", "withdrawn"], str]


@dataclass(frozen=True)
class Review:
    dossier: Dossier
    promotion: Promotion
    """As the ledger of its day allowed."""
    entry: Entry | None
    objection: Objection | None
    """Why a promotion that the rows earn does not hold."""

    @classmethod
    def of(cls, folder: Path, ledger: Path | None = None) -> Self:
        dossier = Dossier.of(StoredCampaign(folder))
        entries = Ledger(ledger or _its_ledger(folder, dossier.campaign)).read().sound()
        own = [entry for entry in entries if entry.is_decision_of(dossier.campaign.campaign_id)]
        entry = own[-1] if own else None
        promotion = decide(dossier, entries[: entries.index(entry)] if entry else entries)
        objection = _objection(folder, entry, entries) if promotion.passed else None
        return cls(dossier, promotion, entry, objection)


def _its_ledger(folder: Path, campaign: Campaign) -> Path:
    """The two may have been moved together."""
    beside = Path(os.path.normpath(folder.absolute() / campaign.ledger))
    return beside if beside.is_dir() else Path(campaign.request["ledger"])


def _objection(folder: Path, entry: Entry | None, entries: list[Entry]) -> Objection | None:
    if entry is None or entry.kind != "promoted":
        return "unrecorded", "no ledger here records this promotion; name one with --ledger"
    if refusal := withdrawn_by(entries, entry):
        when = f"{refusal.recorded_at:%Y-%m-%d} (entry {refusal.id})"
        return "withdrawn", f"it was refused on {when}: {refusal.reasons[0].message}"
    for problem in alterations(folder, entry.evidence):
        return "altered", f"{problem} since the ledger's entry {entry.id}"
    return None
