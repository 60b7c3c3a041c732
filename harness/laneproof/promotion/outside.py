"""What the ledger learns outside a campaign: corruption that another command found, and
promotions that their owner takes back."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from laneproof.definitions.files import shown
from laneproof.definitions.suite import Suite
from laneproof.engines.fingerprint import configuration
from laneproof.errors import DefinitionError, LaneproofError, suggestion
from laneproof.fidelity.audit import evidence_of
from laneproof.fidelity.records import CANDIDATE, REFERENCE, Fidelity
from laneproof.promotion.archive import pack
from laneproof.promotion.blame import Case, grammars_of
from laneproof.promotion.identity import Identity
from laneproof.promotion.ledger import (
    Entry,
    Finder,
    Ledger,
    discrediting,
    holding,
    ledger_at,
    promoted,
)
from laneproof.promotion.plan import model_name
from laneproof.promotion.records import Revocation, Vacancy
from laneproof.records.result import Note
from laneproof.records.store import ATTEMPTS, MANIFEST, SCORES, StoredRun, scores_of


@dataclass(frozen=True)
class AuditedRuns:
    """The runs of one lane, and those of its reference, of which the first holds the scores."""

    runs: Sequence[StoredRun]
    references: Sequence[StoredRun]

    @classmethod
    def behind(cls, found: Fidelity) -> Self:
        """The verdict of `compare` or `audit`."""
        folders = [Path(found.saved_as).parent] if found.saved_as else []
        folders += [Path(found.reference.run_dir)] if found.reference else []
        references = [StoredRun(f) for f in dict.fromkeys(folders) if (f / MANIFEST).exists()]
        return cls([StoredRun(Path(found.candidate.run_dir))], references)

    @classmethod
    def unpacked_in(cls, folder: Path) -> Self:
        sides = (sorted(folder.glob(f"{side}/*")) for side in (CANDIDATE, REFERENCE))
        return cls(*([*map(StoredRun, side)] for side in sides))

    def files(self) -> dict[str, Path]:
        """By their names in an archive."""
        return {
            f"{side}/{number:04}/{name}": run.folder / name
            for side, runs in ((CANDIDATE, self.runs), (REFERENCE, self.references))
            for number, run in enumerate(runs, 1)
            for name in (MANIFEST, ATTEMPTS, SCORES)
            if (run.folder / name).exists()
        }

    def case(self) -> Case:
        return Case(
            [(run.manifest(), list(run.attempts())) for run in self.runs],
            [*map(evidence_of, self.references)],
            scores_of(*self.references[:1]),
        )

    def identities(self) -> tuple[Identity | None, Identity | None]:
        """The lane's and the reference's, if they started."""
        return _identity(self.runs), _identity(self.references)


def _identity(runs: Sequence[StoredRun]) -> Identity | None:
    for manifest in (run.manifest() for run in runs):
        if launch := manifest.last_started():
            return Identity.of(manifest.definitions.lane, launch)
    return None


class Witness:
    """Tells the ledger, if one is at hand, of the corruption that a command finds."""

    def __init__(self, command: Finder, ledger: str | Path | None, suite: str | None) -> None:
        """Made before any engine starts, so that a ledger which is of no use is said at once."""
        self._command, self._suite = command, Suite.at(suite)
        self._ledger = ledger_at(ledger, suite)
        self._is_named = bool(ledger or os.environ.get("LANEPROOF_LEDGER"))
        if self._is_named:
            self._ledger.read().sound()

    def noted(self, found: Fidelity, audited: AuditedRuns | None = None) -> Fidelity:
        """The verdict, with what the ledger made of it. One that cannot be written changes none."""
        if found.fidelity != "corrupted" or not (self._is_named or self._ledger.folder.is_dir()):
            return found
        try:
            with self._ledger.held() as entries:
                note = self._record(found, audited or AuditedRuns.behind(found), entries)
        except LaneproofError as error:
            said = f"this is not recorded, so any promotion of the lane still holds: {error}"
            note = Note(code="not_recorded", message=said)
        return found.model_copy(update={"ledger": note})

    def _record(self, found: Fidelity, audited: AuditedRuns, entries: list[Entry]) -> Note:
        case, (ours, theirs) = audited.case(), audited.identities()
        if ours is None:
            raise DefinitionError("it has no fingerprint")
        is_refused = bool(theirs and discrediting(entries, theirs))
        if excuse := case.excuse(reference_is_refused=is_refused):
            said = f"this is not held against the lane, because {excuse}"
            return Note(code="not_held_against", message=said)
        archive, evidence = pack(audited.files())
        tasks, where = case.corrupted_tasks(), shown(self._ledger.folder)
        said = "; ".join(reason.message for reason in found.reasons)
        entry = Entry(
            kind="refused",
            found_by=self._command,
            reasons=[Note(code="corrupted", message=f"corrupted: {said}")],
            model=model_name(ours.lane, self._suite) or found.candidate.runtime.model,
            lane=ours.lane,
            fingerprint=ours.fingerprint,
            fingerprint_parts=ours.parts,
            campaign_id=case.runs[0][0].run_id,
            reference=theirs.lane.name if theirs else None,
            reference_fingerprint=theirs.fingerprint if theirs else None,
            reference_configuration=configuration(theirs.parts) if theirs else None,
            corrupted_tasks=tasks,
            corrupted_grammars=grammars_of(case.attempts(), tasks),
            evidence=evidence,
        )
        for known in (each for each in entries if _tells_all_of(each, entry)):
            return Note(code="recorded", message=f"{where} has this already, as entry {known.id}")
        entry = self._ledger.append(entry, entries, archive)
        said = f"this lane is now barred in {where} (entry {entry.id})"
        if fallen := [e for e in holding(entries) if e not in holding([*entries, entry])]:
            return Note(code="withdrawn", message=f"{said}, which withdraws {_named(fallen)}")
        return Note(code="recorded", message=said)


def _tells_all_of(known: Entry, new: Entry) -> bool:
    """Judging the same outputs again adds nothing, and does not undo an override."""
    outputs = {(n, h) for n, h in new.evidence.items() if n.startswith(CANDIDATE) and ATTEMPTS in n}
    is_same = known.campaign_id == new.campaign_id and outputs <= known.evidence.items()
    return is_same and set(new.corrupted_tasks) <= set(known.corrupted_tasks)


def _named(promotions: Sequence[Entry]) -> str:
    each = (f"of {entry.lane.name} for {', '.join(entry.tasks)}" for entry in promotions)
    return f"the promotion {' and '.join(dict.fromkeys(each))}"


def revoke(lane: str, reason: str, ledger: Ledger) -> Revocation:
    """Withdraws every promotion of the lane so named, and of its fingerprints under other names.

    The lane's file need not exist any more. Nothing is barred: a new campaign may promote it again.
    """
    if not reason.strip():
        raise DefinitionError("a revocation needs its reason, which the ledger keeps")
    if not ledger.folder.is_dir():
        raise DefinitionError(f"{shown(ledger.folder)}: there is no ledger; name it with --ledger")
    name = Path(lane).name.removesuffix(".toml")
    with ledger.held() as entries:
        held = holding(entries)
        named = [entry for entry in held if entry.lane.name == name]
        if not named:
            others = suggestion(name, {entry.lane.name for entry in held})
            raise DefinitionError(
                f'{shown(ledger.folder)}: no promotion of "{name}" holds{others}',
                code="not_promoted",
            )
        fallen = [e for e in held if e.fingerprint in {each.fingerprint for each in named}]
        about = {"model", "lane", "fingerprint", "fingerprint_parts", "campaign_id"}
        entry = Entry(
            **named[-1].model_dump(include=about),
            kind="revoked",
            reasons=[Note(code="revoked", message=reason.strip())],
            revokes=[each.sha256 for each in fallen],
        )
        entry = ledger.append(entry, entries)
    places = dict.fromkeys((each.model, task) for each in fallen for task in each.tasks)
    now = promoted([*entries, entry])
    return Revocation(
        lane=name,
        reason=reason.strip(),
        revoked=[each.id for each in fallen],
        tasks=[
            Vacancy(model=model, task=task, now=held_by.lane.name if held_by else None)
            for model, task in places
            for held_by in [now.get((model, task))]
        ],
        ledger_entry=str(ledger.read().folders[entry.sha256]),
    )
