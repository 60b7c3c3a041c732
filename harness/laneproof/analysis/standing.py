"""What a ledger's entries come to today."""

from collections.abc import Sequence

from laneproof.records.ledger import Entry
from laneproof.records.promotion import EVERY_TASK


def standing_refusals(
    entries: Sequence[Entry], fingerprint: str | None, only_task: str | None = None
) -> list[Entry]:
    """The refusals for corruption that no override has lifted.

    A narrow grant, for `only_task`, is barred only by corruption in that task.
    """
    lifted = {refusal for entry in entries for refusal in entry.lifts}
    return [e for e in entries if e.sha256 not in lifted and _bars(e, fingerprint, only_task)]


def _bars(entry: Entry, fingerprint: str | None, only_task: str | None) -> bool:
    if not (fingerprint and entry.kind == "refused" and entry.fingerprint == fingerprint):
        return False
    corrupted = set(entry.corrupted_tasks)
    return bool(corrupted & {only_task, EVERY_TASK} if only_task else corrupted)


def withdrawn_by(entries: Sequence[Entry], promotion: Entry) -> Entry | None:
    """An override lets a lane try again. It does not bring back a promotion that fell."""
    only_task = next(iter(promotion.tasks), None) if promotion.scope == "narrow" else None
    later = [e for e in entries if e.recorded_at > promotion.recorded_at]
    bars = [e for e in later if _bars(e, promotion.fingerprint, only_task)]
    return next(iter(bars or standing_refusals(entries, promotion.fingerprint, only_task)), None)


def promoted(entries: Sequence[Entry]) -> dict[tuple[str | None, str], Entry]:
    """By model and task: the newest promotion that has not been withdrawn."""
    standing = (e for e in entries if e.kind == "promoted" and not withdrawn_by(entries, e))
    return {(entry.model, task): entry for entry in standing for task in entry.tasks}
