"""Putting decisions and overrides in the ledger, those of campaigns that were killed included."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from laneproof.definitions.files import shown
from laneproof.definitions.task import Task
from laneproof.engines.fingerprint import configuration
from laneproof.errors import DefinitionError, InUseError
from laneproof.fidelity.records import CANDIDATE, REFERENCE
from laneproof.keys import key_of
from laneproof.promotion.archive import pack
from laneproof.promotion.blame import grammars_of
from laneproof.promotion.decision import decide
from laneproof.promotion.earlier import unsettled
from laneproof.promotion.identity import Identity
from laneproof.promotion.ledger import BoundTask, Entry, Ledger, blocking, is_at_hand
from laneproof.promotion.paired import skips
from laneproof.promotion.plan import PreparedPromotion
from laneproof.promotion.records import Campaign, Promotion, StoredCampaign
from laneproof.promotion.state import CampaignState
from laneproof.records import disk
from laneproof.records.result import Note, TaskResult


def record_decision(prepared: PreparedPromotion, *, interrupted: bool) -> Promotion:
    """It is made while the ledger is held, so that no refusal can slip in before a promotion."""
    state, ledger = CampaignState.of(StoredCampaign(prepared.folder)), prepared.ledger
    with ledger.held() as entries:
        promotion = decide(state, entries)
        if interrupted and promotion.next_step:
            promotion = promotion.model_copy(update={"interrupted": True})
            if not _has_written(state):
                return promotion
        entry = _append(ledger, entries, state, promotion)
    folder = ledger.read().folders[entry.sha256]
    return promotion.model_copy(update={"ledger_entry": str(folder)})


def record_given_up(stored: StoredCampaign, ledger: Ledger) -> Entry | None:
    """Only what counts against the lane: a promotion waits for whoever resumes the campaign."""
    state = CampaignState.of(stored)
    with ledger.held() as entries:
        promotion = decide(state, entries)
        is_telling = _has_written(state) and not promotion.passed
        return _append(ledger, entries, state, promotion) if is_telling else None


def _has_written(state: CampaignState) -> bool:
    """If so, a later campaign should know that this one was given up."""
    return any(run.attempts for run in state.candidate_runs)


def _append(
    ledger: Ledger, entries: list[Entry], state: CampaignState, promotion: Promotion
) -> Entry:
    """The same decision on the same evidence is recorded once."""
    stored = StoredCampaign(Path(state.folder))
    archive, evidence = pack(stored.evidence())
    same = (e for e in entries if (e.evidence, e.kind) == (evidence, promotion.decision))
    where = {
        "run_dir": os.path.relpath(stored.folder, ledger.folder),
        "suite": os.path.relpath(state.campaign.roots[0], ledger.folder),
    }
    new = Entry(**claims(state, promotion), **where, evidence=evidence)
    return next(same, None) or ledger.append(new, entries, archive)


def claims(state: CampaignState, promotion: Promotion) -> dict[str, Any]:
    """The fields of an entry that follow from the evidence."""
    campaign, ours, theirs = state.campaign, *map(state.identity, (CANDIDATE, REFERENCE))
    earlier = (a for each in state.earlier.values() for _, own in each.written() for a in own)
    return {
        **_about(campaign),
        "model": promotion.model,
        "kind": promotion.decision,
        "reasons": promotion.reasons,
        "fingerprint": ours and ours.fingerprint,
        "fingerprint_parts": ours.fingerprint_parts if ours else {},
        "reference": promotion.reference,
        "reference_configuration": theirs and configuration(theirs.fingerprint_parts),
        "reference_fingerprint": theirs and theirs.fingerprint,
        "scope": promotion.scope,
        "tasks": {
            t: _bound(campaign.tasks[t], promotion.tasks.get(t)) for t in promotion.promoted_for
        },
        "corrupted_tasks": promotion.corrupted_tasks,
        "corrupted_grammars": grammars_of(earlier, promotion.corrupted_tasks),
        "earlier": list(state.earlier),
        "coverage": promotion.coverage,
        "concessions": [*campaign.concessions(), *skips(state)],
        "policy_sha256": key_of(campaign.policy),
    }


def _about(campaign: Campaign) -> dict[str, Any]:
    named = campaign.model_dump(include={"campaign_id", "model", "lane_changes"})
    return {**named, "lane": campaign.lanes[CANDIDATE]}


def _bound(task: Task, result: TaskResult | None) -> BoundTask:
    return BoundTask(
        sha256=key_of(task),
        grammar=task.grammar.name if task.grammar else None,
        grammar_sha256=task.grammar.sha256 if task.grammar else None,
        validators={use.file.name: use.file.sha256 for use in task.validators},
        tok_s=result.metrics.effective_accepted_output_tok_s if result else None,
    )


def record_override(prepared: PreparedPromotion, lane: Identity, reason: str) -> Entry | None:
    """It lets the lane try again, and promotes nothing.

    Of earlier outputs, it sets aside only those that a campaign has already tried to audit.
    """
    campaign = prepared.campaign
    with prepared.ledger.held() as entries:
        tried = {each for entry in entries for each in entry.earlier}
        owed = unsettled(entries, lane, campaign.campaign_id)
        folders = prepared.ledger.read().folders
        tried |= {entry.id for entry in owed if not is_at_hand(entry, folders[entry.sha256])}
        lifted = [entry for entry in owed if entry.id in tried and not entry.corrupted_tasks]
        lifted += blocking(entries, lane, campaign.only)
        lifts = [entry.sha256 for entry in lifted if entry.campaign_id != campaign.campaign_id]
        entry = Entry(
            **_about(campaign),
            kind="override",
            reasons=[Note(code="override", message=reason.strip())],
            fingerprint=lane.fingerprint,
            fingerprint_parts=lane.parts,
            lifts=lifts,
        )
        return prepared.ledger.append(entry, entries) if lifts else None


def campaign_folder(ledger: Path, entry: Entry) -> Path | None:
    return Path(os.path.normpath(ledger / entry.run_dir)) if entry.run_dir else None


_UNDER_WAY = ".under-way"


@contextlib.contextmanager
def under_way(prepared: PreparedPromotion) -> Iterator[None]:
    """Leaves a marker beside the ledger's entries, unless the block runs to its end."""
    markers = prepared.ledger.folder / _UNDER_WAY
    marker = markers / prepared.campaign.campaign_id
    with prepared.ledger.held():
        disk.ignore(markers)
        disk.replace(marker, os.fsencode(os.path.relpath(prepared.folder, markers)))
    yield
    marker.unlink(missing_ok=True)


def settle_abandoned(prepared: PreparedPromotion) -> Iterator[str]:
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


def _settle(prepared: PreparedPromotion, campaign_id: str, stored: StoredCampaign) -> str:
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
