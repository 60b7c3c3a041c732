"""What `laneproof status` finds in a ledger."""

from datetime import datetime
from typing import Literal

from pydantic import computed_field

from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.promotion import Decision, Scope
from laneproof.records.result import Note


class Grant(Record):
    """The lane that is now promoted for a model and a task."""

    model: str | None
    task: str
    grammar: str | None
    lane: str
    lane_changes: list[str]
    fingerprint: str | None
    scope: Scope
    tok_s: float | None
    concessions: list[str]
    doubts: list[str]
    """What the ledger has learned since, short of withdrawing it."""
    recorded_at: datetime
    entry: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def free_form_cleared(self) -> bool:
        return self.scope == "general"


class Event(Record):
    entry: str
    recorded_at: datetime
    kind: Decision | Literal["override"]
    model: str | None
    lane: str
    fingerprint: str | None
    scope: Scope
    tasks: list[str]
    reasons: list[Note]
    stands: bool
    """A refusal for corruption, which bars this fingerprint."""
    withdrawn_by: str | None


class Objection(Note):
    entry: str | None


class Status(Record):
    format_version: int = FORMAT_VERSION
    passed: bool
    verified: bool
    """Whether verification was asked for."""
    ledger: str
    promoted: list[Grant]
    history: list[Event]
    problems: list[Objection]
    notes: list[Objection]
    """What could not be checked on this machine."""
