"""Campaigns that died before they could record anything, as under `kill -9` or a power cut."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from laneproof.campaigns.promotion.plan import Prepared
from laneproof.campaigns.promotion.recording import record_given_up
from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError, InUseError
from laneproof.records import disk
from laneproof.records.campaign import StoredCampaign

_UNDER_WAY = ".under-way"


@contextlib.contextmanager
def under_way(prepared: Prepared) -> Iterator[None]:
    """Leaves a marker beside the ledger's entries, unless the block runs to its end."""
    markers = prepared.ledger.folder / _UNDER_WAY
    marker = markers / prepared.campaign.campaign_id
    with prepared.ledger.held():
        disk.replace(markers / ".gitignore", "*\n")
        disk.replace(marker, os.fsencode(os.path.relpath(prepared.folder, markers)))
    yield
    marker.unlink(missing_ok=True)


def settle_abandoned(prepared: Prepared) -> Iterator[str]:
    """Records each as it stands, and says so. Or a kill would be a way to try until lucky."""
    markers = prepared.ledger.folder / _UNDER_WAY
    for marker in sorted(markers.glob("[!.]*")):
        if marker.name == prepared.campaign.campaign_id:
            continue
        # Either way, another laneproof is still at it, or has just seen to it.
        with contextlib.suppress(InUseError, FileNotFoundError):
            folder = Path(os.path.normpath(markers / os.fsdecode(marker.read_bytes())))
            outcome = _settle(prepared, marker.name, StoredCampaign(folder))
            marker.unlink()
            yield f"The campaign in {shown(folder)} never ended, and {outcome}."


def _settle(prepared: Prepared, campaign_id: str, stored: StoredCampaign) -> str:
    try:
        if stored.campaign().campaign_id != campaign_id:
            return "another has taken its folder"
        with disk.locked(stored.folder):
            entry = record_given_up(stored, prepared.ledger)
    except InUseError:
        raise
    except DefinitionError as error:
        return f"cannot be recorded: {error}"
    return f"is now recorded as {entry.kind}" if entry else "has nothing against its lane"
