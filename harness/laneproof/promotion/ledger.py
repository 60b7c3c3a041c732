"""The ledger: a folder an entry, so that git can merge two, each bound to those before it."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime

from laneproof.definitions.files import beside, shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.suite import Suite
from laneproof.engines.fingerprint import configuration
from laneproof.errors import DefinitionError, NewerFormatError
from laneproof.hashing import sha256_json
from laneproof.promotion.identity import Identity
from laneproof.promotion.privacy import PRIVATE, holds_private_tasks, withheld
from laneproof.promotion.records import Decision, OneTask, Scope
from laneproof.records import disk
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Note
from laneproof.records.store import read_versioned

ENTRY, ARCHIVE = "entry.json", "evidence.tar.xz"

Kind = Decision | Literal["override", "revoked", "changed"]
Finder = Literal["promote", "compare", "audit", "sweep", "watch"]

_DRAFT = ".draft"
_ENTRY_FOLDER = re.compile(r"\d{8}T\d{6}Z-")


class BoundTask(Record):
    sha256: str
    grammar: str | None
    grammar_sha256: str | None
    validators: dict[str, str]
    """Their files' hashes."""
    tok_s: float | None


class Entry(Record):
    format_version: int = FORMAT_VERSION
    sha256: str = ""
    """Of all the rest."""
    parents: list[str] = []
    """The entries that were the newest when it was written."""
    recorded_at: AwareDatetime = datetime.fromtimestamp(0, UTC)
    kind: Kind
    found_by: Finder = "promote"
    reasons: list[Note]
    model: str | None
    lane: Lane
    lane_changes: list[str] = []
    fingerprint: str | None
    fingerprint_parts: dict[str, Any] = {}
    campaign_id: str
    """Or that of the run in which another command found corruption."""
    lifts: list[str] = []
    """The refusals, and the outputs that no reference could score, which an override sets aside."""
    revokes: list[str] = []
    earlier: list[str] = []
    """The ids of the entries whose outputs this campaign took up, to audit with its own."""
    reference: str | None = None
    reference_fingerprint: str | None = None
    reference_configuration: str | None = None
    scope: Scope = "general"
    tasks: dict[str, BoundTask] = {}
    corrupted_tasks: list[str] = []
    corrupted_grammars: list[str] = []
    """The hashes of their grammars, where `tasks` may not have them."""
    coverage: str | None = None
    concessions: list[str] = []
    policy_sha256: str | None = None
    evidence: dict[str, str] = {}
    """The hash of each file in the archive beside it."""
    private: bool = False
    """The archive holds private traffic, and is kept apart, where git ignores it."""
    run_dir: str | None = None
    suite: str | None = None
    """Both are relative to the ledger."""

    @property
    def id(self) -> str:
        return self.sha256[:8]

    @property
    def identity(self) -> Identity:
        return Identity(self.lane, self.fingerprint, self.fingerprint_parts)

    @property
    def is_decision(self) -> bool:
        """Of a campaign."""
        return self.kind not in ("override", "revoked") and self.found_by == "promote"

    def is_decision_of(self, campaign_id: str) -> bool:
        return self.campaign_id == campaign_id and self.is_decision

    def concerns(self, other: Identity, *, in_any_cache: bool = False) -> bool:
        """Whether `other` is this entry's lane, or differs in nothing that could mend a fault."""
        if self.fingerprint == other.fingerprint:
            return other.fingerprint is not None
        if not (self.fingerprint_parts and other.parts):
            return False
        # What sets it apart from its own reference did matter, however inert it looks.
        is_the_reference = self.reference_configuration == configuration(other.parts)
        if is_the_reference and not self.has_configuration(self.reference_configuration):
            return False
        return not self.identity.changes_in(other, in_any_cache=in_any_cache)

    def told(self) -> str:
        """What became of the lane, for a revocation or a refusal that stands."""
        how = "revoked" if self.kind == "revoked" else "refused for corruption"
        by = f" by {self.found_by}" * (self.found_by != "promote")
        return f"{how}{by} on {self.recorded_at:%Y-%m-%d} (entry {self.id})"

    def has_configuration(self, wanted: str | None) -> bool:
        return configuration(self.fingerprint_parts) == wanted


@dataclass(frozen=True)
class Contents:
    entries: list[Entry]
    """The sound ones, oldest first."""
    folders: dict[str, Path]
    """By each entry's hash."""
    damage: list[str]

    def sound(self) -> list[Entry]:
        """For whoever would act on it: what is damaged may have been a refusal."""
        if self.damage:
            way_out = "restore the ledger, as from git, before anything rests on it"
            raise DefinitionError("\n".join([*self.damage, way_out]), code="ledger_damaged")
        return self.entries


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def read(self) -> Contents:
        entries, damage = [], []
        folders: dict[str, Path] = {}
        for folder in self._entry_folders():
            try:
                entry = _read_entry(folder / ENTRY)
            except NewerFormatError:
                raise
            except DefinitionError as error:
                damage.append(str(error))
            else:
                entries += [] if entry.sha256 in folders else [entry]
                folders.setdefault(entry.sha256, folder)
        for entry in [] if damage else entries:
            damage += [
                f"{shown(folders[entry.sha256])}: the entry before it, {parent[:8]}, is missing"
                for parent in entry.parents
                if parent not in folders
            ]
        return Contents(sorted(entries, key=lambda e: (e.recorded_at, e.sha256)), folders, damage)

    def _entry_folders(self) -> list[Path]:
        try:
            return sorted(p for p in self.folder.iterdir() if _ENTRY_FOLDER.match(p.name))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise DefinitionError(f"{shown(self.folder)}: not a ledger: {error.strerror}") from None

    @contextlib.contextmanager
    def held(self) -> Iterator[list[Entry]]:
        """The entries, which no other writer can add to meanwhile."""
        with disk.locked(self.folder, wait=True):
            yield self.read().sound()

    def append(self, entry: Entry, after: list[Entry], archive: bytes | None = None) -> Entry:
        """`after` is what `held` gave. The entry appears whole, with its archive, or not at all."""
        heads = {e.sha256 for e in after} - {parent for e in after for parent in e.parents}
        # Entries are ordered by time, and a clock can be set back.
        time = max([datetime.now(UTC), *(e.recorded_at + timedelta(microseconds=1) for e in after)])
        if archive is not None and holds_private_tasks(archive):
            entry = entry.model_copy(update={"private": True, "reasons": withheld(entry.reasons)})
        entry = entry.model_copy(update={"parents": sorted(heads), "recorded_at": time})
        entry = entry.model_copy(update={"sha256": _hash_of(entry.model_dump_json())})
        name = re.sub(r"[^\w.-]+", "-", entry.lane.name)[:60]
        draft = self.folder / _DRAFT
        with disk.writing(self.folder):
            shutil.rmtree(draft, ignore_errors=True)
            if entry.private:
                disk.ignore(self.folder / PRIVATE)
            if archive is not None:
                disk.replace(archive_of(entry, draft), archive)
            disk.replace(draft / ENTRY, entry.model_dump_json(indent=2, ensure_ascii=True) + "\n")
            draft.rename(self.folder / f"{time:%Y%m%dT%H%M%SZ}-{entry.kind}-{name}-{entry.id}")
        return entry


def ledger_at(folder: str | Path | None, suite: str | Path | None) -> Ledger:
    """In `folder`, else in `LANEPROOF_LEDGER`, else in the suite's `ledger/`."""
    if named := folder or os.environ.get("LANEPROOF_LEDGER"):
        return Ledger(beside(Path.cwd(), str(named)))
    return Ledger(Suite.at(suite).roots[0] / "ledger")


def archive_of(entry: Entry, folder: Path) -> Path:
    """`folder` is the entry's own."""
    return folder.parent / PRIVATE / f"{entry.sha256}.tar.xz" if entry.private else folder / ARCHIVE


def is_at_hand(entry: Entry, folder: Path) -> bool:
    """A clone has no private evidence, unless it was given it."""
    return not entry.private or archive_of(entry, folder).exists()


def _read_entry(path: Path) -> Entry:
    entry = read_versioned(path, Entry, "a ledger's entry")
    if _hash_of(path.read_bytes()) != entry.sha256:
        raise DefinitionError(f"{shown(path)}: has been altered since it was written")
    return entry


def _hash_of(text: str | bytes) -> str:
    """Of the JSON as it is stored, so that a field which a later version adds does not count."""
    return sha256_json({**json.loads(text), "sha256": None})


def active_refusals(entries: Sequence[Entry]) -> list[Entry]:
    """The refusals for corruption that no override has lifted."""
    lifted = {refusal for entry in entries for refusal in entry.lifts}
    return [entry for entry in entries if entry.corrupted_tasks and entry.sha256 not in lifted]


def blocking(entries: Sequence[Entry], lane: Identity, only: OneTask | None) -> list[Entry]:
    """A narrow promotion is barred only by corruption in its own task."""
    return [entry for entry in active_refusals(entries) if _bars(entry, lane, only, entries)]


def discrediting(entries: Sequence[Entry], reference: Identity) -> list[Entry]:
    """In any compile cache, since a reference is given its own."""
    return [e for e in active_refusals(entries) if e.concerns(reference, in_any_cache=True)]


def _bars(entry: Entry, lane: Identity, only: OneTask | None, entries: Sequence[Entry]) -> bool:
    """`watch` sees a lane only as a running server, so the promotions that it revoked name it."""
    corrupted, fallen = entry.corrupted_tasks, (e for e in entries if e.sha256 in entry.revokes)
    if not (corrupted and any(each.concerns(lane) for each in [entry, *fallen])):
        return False
    grammars = [task.grammar_sha256 for name, task in entry.tasks.items() if name in corrupted]
    return not only or only.is_among(corrupted, [*grammars, *entry.corrupted_grammars])


def withdrawn_by(entries: Sequence[Entry], promotion: Entry) -> Entry | None:
    """An override lets a lane try again. It does not bring back a promotion that fell."""
    tasks = (OneTask(name, task.grammar_sha256) for name, task in promotion.tasks.items())
    only, lane = next(tasks, None) if promotion.scope == "narrow" else None, promotion.identity
    later = [e for e in entries if e.recorded_at > promotion.recorded_at]
    fatal = [e for e in later if promotion.sha256 in e.revokes or _bars(e, lane, only, entries)]
    return next(iter(fatal or blocking(entries, lane, only)), None)


def holding(entries: Sequence[Entry]) -> list[Entry]:
    """The promotions that have not been withdrawn, even where a newer one has taken their place."""
    return [e for e in entries if e.kind == "promoted" and not withdrawn_by(entries, e)]


def promoted(entries: Sequence[Entry]) -> dict[tuple[str | None, str], Entry]:
    """By model and task: the newest promotion that holds."""
    return {(entry.model, task): entry for entry in holding(entries) for task in entry.tasks}
