"""What is promoted now, and how that came about."""

from laneproof.analysis.standing import promoted, standing_refusals, withdrawn_by
from laneproof.campaigns.promotion.request import ledger_at
from laneproof.campaigns.promotion.verify import verify
from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError
from laneproof.records.ledger import Entry
from laneproof.records.status import Event, Grant, Objection, Status
from laneproof.running.observer import Observer


def status(
    folder: str | None = None,
    suite: str | None = None,
    verifying: bool = False,
    observer: Observer | None = None,
) -> Status:
    ledger = ledger_at(folder, suite)
    if (verifying or folder) and not ledger.folder.exists():
        raise DefinitionError(f"{shown(ledger.folder)}: there is no ledger; name it with --ledger")
    contents = ledger.read()
    entries, current = contents.entries, promoted(contents.entries)
    problems = [Objection(entry=None, code="ledger_damaged", message=m) for m in contents.damage]
    for entry in entries if verifying else ():
        (observer or Observer()).doing(f"verifying entry {entry.id}")
        found = verify(entry, contents.folders[entry.sha256], entry in current.values(), suite)
        problems += (Objection(entry=entry.id, **dict(note)) for note in found)
    return Status(
        passed=not problems,
        verified=verifying,
        ledger=str(ledger.folder),
        promoted=[
            Grant(
                **entry.model_dump(include={"model", "fingerprint", "scope", "recorded_at"}),
                **entry.tasks[task].model_dump(include={"grammar", "tok_s"}),
                task=task,
                lane=entry.lane.name,
                concessions=entry.concessions,
                entry=entry.id,
            )
            for (_, task), entry in sorted(current.items(), key=lambda item: str(item[0]))
        ],
        history=[_event(entry, entries) for entry in entries],
        problems=problems,
    )


def _event(entry: Entry, entries: list[Entry]) -> Event:
    fallen = withdrawn_by(entries, entry) if entry.kind == "promoted" else None
    return Event(
        **entry.model_dump(
            include={"recorded_at", "kind", "reasons", "model", "fingerprint", "scope"}
        ),
        entry=entry.id,
        lane=entry.lane.name,
        tasks=list(entry.tasks),
        stands=entry in standing_refusals(entries, entry.fingerprint),
        withdrawn_by=fallen.id if fallen else None,
    )
