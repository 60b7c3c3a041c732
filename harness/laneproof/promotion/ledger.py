"""The ledger: a folder an entry, so that git can merge two, each bound to those before it."""

import contextlib
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import AwareDatetime

from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.engines.fingerprint import configuration
from laneproof.errors import DefinitionError, NewerFormatError
from laneproof.hashing import sha256_json
from laneproof.promotion.records import EVERY_TASK, Decision, Scope
from laneproof.records import disk
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Note
from laneproof.records.store import read_versioned

ENTRY, ARCHIVE = "entry.json", "evidence.tar.xz"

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
    kind: Decision | Literal["override"]
    reasons: list[Note]
    model: str | None
    lane: Lane
    lane_changes: list[str] = []
    fingerprint: str | None
    fingerprint_parts: dict[str, Any] = {}
    campaign_id: str
    lifts: list[str] = []
    """The refusals that an override sets aside."""
    reference: str | None = None
    reference_fingerprint: str | None = None
    reference_configuration: str | None = None
    scope: Scope = "general"
    tasks: dict[str, BoundTask] = {}
    corrupted_tasks: list[str] = []
    concessions: list[str] = []
    policy_sha256: str | None = None
    evidence: dict[str, str] = {}
    """The hash of each file in the archive beside it."""
    run_dir: str | None = None
    suite: str | None = None
    """Both are relative to the ledger."""

    @property
    def id(self) -> str:
        return self.sha256[:8]

    def is_decision_of(self, campaign_id: str) -> bool:
        return self.campaign_id == campaign_id and self.kind != "override"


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
        entry = entry.model_copy(update={"parents": sorted(heads), "recorded_at": time})
        entry = entry.model_copy(update={"sha256": _hash_of(entry.model_dump_json())})
        name = re.sub(r"[^\w.-]+", "-", entry.lane.name)[:60]
        draft = self.folder / _DRAFT
        with disk.writing(self.folder):
            shutil.rmtree(draft, ignore_errors=True)
            if archive is not None:
                disk.replace(draft / ARCHIVE, archive)
            disk.replace(draft / ENTRY, entry.model_dump_json(indent=2, ensure_ascii=True) + "\n")
            draft.rename(self.folder / f"{time:%Y%m%dT%H%M%SZ}-{entry.kind}-{name}-{entry.id}")
        return entry


def _read_entry(path: Path) -> Entry:
    entry = read_versioned(path, Entry, "a ledger's entry")
    if _hash_of(path.read_bytes()) != entry.sha256:
        raise DefinitionError(f"{shown(path)}: has been altered since it was written")
    return entry


def _hash_of(text: str | bytes) -> str:
    """Of the JSON as it is stored, so that a field which a later version adds does not count."""
    return sha256_json({**json.loads(text), "sha256": None})


class OneTask(NamedTuple):
    """What a narrow promotion is for. Under another name, a grammar is still the same."""

    name: str
    grammar_sha256: str | None


def active_refusals(entries: Sequence[Entry]) -> list[Entry]:
    """The refusals for corruption that no override has lifted."""
    lifted = {refusal for entry in entries for refusal in entry.lifts}
    return [entry for entry in entries if entry.corrupted_tasks and entry.sha256 not in lifted]


def blocking(
    entries: Sequence[Entry], fingerprint: str | None, only: OneTask | None
) -> list[Entry]:
    """A narrow promotion is barred only by corruption in its own task."""
    return [entry for entry in active_refusals(entries) if _bars(entry, fingerprint, only)]


def discrediting(entries: Sequence[Entry], reference_configuration: str | None) -> list[Entry]:
    refusals = active_refusals(entries)
    return [e for e in refusals if configuration(e.fingerprint_parts) == reference_configuration]


def _bars(entry: Entry, fingerprint: str | None, only: OneTask | None) -> bool:
    corrupted = entry.corrupted_tasks
    if not (corrupted and fingerprint and entry.fingerprint == fingerprint):
        return False
    grammars = [task.grammar_sha256 for name, task in entry.tasks.items() if name in corrupted]
    return (
        not only or bool({only.name, EVERY_TASK} & {*corrupted}) or only.grammar_sha256 in grammars
    )


def withdrawn_by(entries: Sequence[Entry], promotion: Entry) -> Entry | None:
    """An override lets a lane try again. It does not bring back a promotion that fell."""
    tasks = (OneTask(name, task.grammar_sha256) for name, task in promotion.tasks.items())
    only = next(tasks, None) if promotion.scope == "narrow" else None
    later = [e for e in entries if e.recorded_at > promotion.recorded_at]
    bars = [e for e in later if _bars(e, promotion.fingerprint, only)]
    return next(iter(bars or blocking(entries, promotion.fingerprint, only)), None)


def promoted(entries: Sequence[Entry]) -> dict[tuple[str | None, str], Entry]:
    """By model and task: the newest promotion that has not been withdrawn."""
    holding = (e for e in entries if e.kind == "promoted" and not withdrawn_by(entries, e))
    return {(entry.model, task): entry for entry in holding for task in entry.tasks}
