"""Keeping a user's traffic out of what a ledger commits.

Evidence is judged private by what it holds, so it does not matter which command recorded it.
"""

import io
import json
import tarfile

from laneproof.records.result import Note

PRIVATE = ".private"
"""The ledger's folder for such evidence, which git ignores."""

_WITHHELD = "withheld, because it may quote private traffic; the run's own report has it"


def holds_private_tasks(archive: bytes) -> bool:
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:xz") as files:
        plans = (files.extractfile(each) for each in files if each.name.endswith(".json"))
        return any(
            task.get("private") for plan in plans if plan for task in _tasks(json.load(plan))
        )


def _tasks(plan: dict[str, object]) -> list[dict[str, object]]:
    """Of a run's manifest, or of a campaign."""
    match plan:
        case {"definitions": {"tasks": list(tasks)}}:
            return tasks
        case {"tasks": dict(tasks)}:
            return [*tasks.values()]
    return []


def withheld(reasons: list[Note]) -> list[Note]:
    return [Note(code=reason.code, message=f"{reason.code}: {_WITHHELD}") for reason in reasons]
