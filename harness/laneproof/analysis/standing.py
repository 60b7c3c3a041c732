"""What a ledger's entries come to today."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from laneproof.analysis.fidelity.side_by_side import flat
from laneproof.definitions.lane import CACHE_VARIABLES
from laneproof.hashing import sha256_json
from laneproof.records.ledger import Entry
from laneproof.records.promotion import EVERY_TASK

CACHE_SETTINGS = {f"environment.{name}" for name in CACHE_VARIABLES.values()}


class OneTask(NamedTuple):
    """What a narrow grant is for. Under another name, a grammar is still the same."""

    name: str
    grammar_sha256: str | None


def configuration(fingerprint_parts: Mapping[str, Any]) -> str:
    """A fingerprint that leaves out the compile cache, as a reference is given its own."""
    parts = flat(dict(fingerprint_parts))
    return sha256_json({name: value for name, value in parts if name not in CACHE_SETTINGS})


def standing(entries: Sequence[Entry]) -> list[Entry]:
    """The refusals for corruption that no override has lifted."""
    lifted = {refusal for entry in entries for refusal in entry.lifts}
    return [entry for entry in entries if entry.corrupted_tasks and entry.sha256 not in lifted]


def barring(entries: Sequence[Entry], fingerprint: str | None, only: OneTask | None) -> list[Entry]:
    """A narrow grant is barred only by corruption in its own task."""
    return [entry for entry in standing(entries) if _bars(entry, fingerprint, only)]


def discrediting(entries: Sequence[Entry], reference_configuration: str | None) -> list[Entry]:
    refusals = standing(entries)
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
    return next(iter(bars or barring(entries, promotion.fingerprint, only)), None)


def promoted(entries: Sequence[Entry]) -> dict[tuple[str | None, str], Entry]:
    """By model and task: the newest promotion that has not been withdrawn."""
    holding = (e for e in entries if e.kind == "promoted" and not withdrawn_by(entries, e))
    return {(entry.model, task): entry for entry in holding for task in entry.tasks}
