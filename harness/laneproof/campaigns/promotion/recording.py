"""Putting a campaign's decision, or an override, in the ledger."""

import os
from pathlib import Path
from typing import Any

from laneproof.analysis.gate.decision import decide
from laneproof.analysis.gate.dossier import Dossier
from laneproof.analysis.gate.history import refusals
from laneproof.analysis.standing import configuration
from laneproof.campaigns.promotion.plan import Prepared
from laneproof.definitions.task import Task
from laneproof.hashing import sha256_json
from laneproof.records.archive import pack
from laneproof.records.campaign import CANDIDATE, REFERENCE, Campaign, StoredCampaign
from laneproof.records.ledger import BoundTask, Entry, Ledger
from laneproof.records.promotion import Promotion
from laneproof.records.result import Note, TaskResult


def record_decision(prepared: Prepared, *, interrupted: bool) -> Promotion:
    """It is made while the ledger is held, so that no refusal can slip in before a promotion."""
    dossier, ledger = Dossier.of(StoredCampaign(prepared.folder)), prepared.ledger
    with ledger.held() as entries:
        promotion = decide(dossier, entries)
        if interrupted and promotion.next_step:
            promotion = promotion.model_copy(update={"interrupted": True})
            if not _has_written(dossier):
                return promotion
        entry = _append(ledger, entries, dossier, promotion)
    folder = ledger.read().folders[entry.sha256]
    return promotion.model_copy(update={"ledger_entry": str(folder)})


def record_given_up(stored: StoredCampaign, ledger: Ledger) -> Entry | None:
    """Only what counts against the lane: a promotion waits for whoever resumes the campaign."""
    dossier = Dossier.of(stored)
    with ledger.held() as entries:
        promotion = decide(dossier, entries)
        is_telling = _has_written(dossier) and not promotion.passed
        return _append(ledger, entries, dossier, promotion) if is_telling else None


def _has_written(dossier: Dossier) -> bool:
    """If so, a later campaign should know that this one was given up."""
    return any(leg.attempts for leg in dossier.ours)


def _append(ledger: Ledger, entries: list[Entry], dossier: Dossier, promotion: Promotion) -> Entry:
    """The same decision on the same evidence is recorded once."""
    stored = StoredCampaign(Path(dossier.folder))
    archive, evidence = pack(stored.folder, stored.evidence())
    same = (e for e in entries if (e.evidence, e.kind) == (evidence, promotion.decision))
    where = {
        "run_dir": os.path.relpath(stored.folder, ledger.folder),
        "suite": os.path.relpath(dossier.campaign.roots[0], ledger.folder),
    }
    new = Entry(**claims(dossier, promotion), **where, evidence=evidence)
    return next(same, None) or ledger.append(new, entries, archive)


def claims(dossier: Dossier, promotion: Promotion) -> dict[str, Any]:
    """The fields of an entry that follow from the evidence."""
    campaign, ours, theirs = dossier.campaign, *map(dossier.identity, (CANDIDATE, REFERENCE))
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
        "concessions": list(campaign.policy.concessions()),
        "policy_sha256": sha256_json(campaign.policy.model_dump()),
    }


def _about(campaign: Campaign) -> dict[str, Any]:
    named = campaign.model_dump(include={"campaign_id", "model", "lane_changes"})
    return {**named, "lane": campaign.lanes[CANDIDATE]}


def _bound(task: Task, result: TaskResult | None) -> BoundTask:
    return BoundTask(
        sha256=sha256_json(task.model_dump()),
        grammar=task.grammar.name if task.grammar else None,
        grammar_sha256=task.grammar.sha256 if task.grammar else None,
        validators={use.file.name: use.file.sha256 for use in task.validators},
        tok_s=result.metrics.effective_accepted_output_tok_s if result else None,
    )


def record_override(prepared: Prepared, fingerprint: str, reason: str) -> Entry | None:
    """It lets the lane try again, and promotes nothing."""
    campaign = prepared.campaign
    with prepared.ledger.held() as entries:
        standing = refusals(campaign, fingerprint, entries)
        lifts = [entry.sha256 for entry in standing if entry.campaign_id != campaign.campaign_id]
        reasons = [Note(code="override", message=reason.strip())]
        entry = Entry(
            **_about(campaign),
            kind="override",
            reasons=reasons,
            fingerprint=fingerprint,
            lifts=lifts,
        )
        return prepared.ledger.append(entry, entries) if lifts else None


def campaign_folder(ledger: Path, entry: Entry) -> Path | None:
    return Path(os.path.normpath(ledger / entry.run_dir)) if entry.run_dir else None
