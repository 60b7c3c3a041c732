"""What is promoted now, and how that came about."""

from collections.abc import Iterator

from laneproof.analysis.standing import discrediting, promoted, standing, withdrawn_by
from laneproof.campaigns.promotion.request import ledger_at
from laneproof.campaigns.promotion.verify import NOT_CHECKED, verify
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
    if folder and not verifying and not ledger.folder.exists():
        raise DefinitionError(f"{shown(ledger.folder)}: there is no ledger")
    contents = ledger.read()
    entries, current = contents.entries, promoted(contents.entries)
    problems = [Objection(entry=None, code="ledger_damaged", message=m) for m in contents.damage]
    if verifying and not (entries or problems):
        said = f"{shown(ledger.folder)} holds no entry; name the ledger with --ledger"
        problems.append(Objection(entry=None, code="ledger_empty", message=said))
    for entry in entries if verifying else ():
        (observer or Observer()).doing(f"verifying entry {entry.id}")
        found = verify(entry, contents.folders[entry.sha256], entry in current.values(), suite)
        problems += (Objection(entry=entry.id, **dict(note)) for note in found)
    notes = [each for each in problems if each.code == NOT_CHECKED]
    problems = [each for each in problems if each.code != NOT_CHECKED]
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
                lane_changes=entry.lane_changes,
                concessions=entry.concessions,
                doubts=list(_doubts(entry, entries)),
                entry=entry.id,
            )
            for (_, task), entry in sorted(current.items(), key=lambda item: str(item[0]))
        ],
        history=[_event(entry, entries) for entry in entries],
        problems=problems,
        notes=notes,
    )


def _doubts(promotion: Entry, entries: list[Entry]) -> Iterator[str]:
    for entry in discrediting(entries, promotion.reference_configuration)[-1:]:
        yield f"its reference has since been refused for corruption (entry {entry.id})"
    since = entries[entries.index(promotion) + 1 :]
    named = (promotion.lane.name, promotion.lane_changes)
    refusals = [e for e in since if e.kind == "refused" and (e.lane.name, e.lane_changes) == named]
    for entry in refusals[-1:]:
        yield f"a lane of this name has since been refused (entry {entry.id})"


def _event(entry: Entry, entries: list[Entry]) -> Event:
    fallen = withdrawn_by(entries, entry) if entry.kind == "promoted" else None
    return Event(
        **entry.model_dump(
            include={"recorded_at", "kind", "reasons", "model", "fingerprint", "scope"}
        ),
        entry=entry.id,
        lane=entry.lane.name,
        tasks=list(entry.tasks),
        stands=entry in standing(entries),
        withdrawn_by=fallen.id if fallen else None,
    )
