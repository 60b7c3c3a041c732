"""What a report says, apart from its format. Every string in it is untrusted, and is plain text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from laneproof.reports.console import Fact

Tone = Literal["good", "bad", "unsure", "plain"]
Style = Literal["plain", "given", "gap", "removed", "added", "fault", "faint", "clear", "strong"]
Mark = Literal["accepted", "rejected", "suspect", "error", "unmeasured"]
Records = Iterable[Mapping[str, str | float | None]]
VERDICT_COLUMN = "laneproof_verdict"
"""A record that has no verdict of its own gets the report's."""


@dataclass(frozen=True)
class Badge:
    word: str
    tone: Tone


@dataclass(frozen=True)
class Facts:
    facts: Sequence[Fact]


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[str | Badge]]


@dataclass(frozen=True)
class Bar:
    label: str
    effective: float | None
    raw: float | None = None
    badge: Badge | None = None


@dataclass(frozen=True)
class Bars:
    """Speeds in tok/s, on one scale."""

    of: str
    bars: Sequence[Bar]


@dataclass(frozen=True)
class Column:
    """One attempt, or several in a row."""

    marks: Sequence[Mark]
    failed_share: float
    tok_s: float | None
    tip: str
    starts_launch: bool


@dataclass(frozen=True)
class Strip:
    """Attempts from left to right. The caption says in words what matters in the picture."""

    columns: Sequence[Column]
    caption: str


@dataclass(frozen=True)
class Piece:
    text: str
    style: Style = "plain"
    tip: str = ""
    expected: str | None = None


@dataclass(frozen=True)
class Passage:
    """Generated text, and what is to be said about it."""

    title: str
    pieces: Sequence[Piece]
    remarks: Sequence[str] = ()
    beside: "Passage | None" = None
    page: str | None = None
    """The whole of a generated page, to be previewed."""


@dataclass(frozen=True)
class Command:
    words: Sequence[str]


Block = Facts | Table | Bars | Strip | Passage | Command


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    lead: str = ""


@dataclass(frozen=True)
class Check:
    """One of the findings that the verdict rests on."""

    name: str
    outcome: Badge
    message: str


@dataclass(frozen=True)
class Report:
    kind: str
    subject: str
    verdict: Badge
    reasons: Sequence[str]
    sections: Sequence[Section]
    records: Callable[[], Records]
    """The rows of a spreadsheet. They are many, and are read only when asked for."""
    figures: Sequence[Fact] = ()
    checks: Sequence[Check] = ()
    notes: Sequence[str] = ()
    caveat: str | None = None
    """A limit on the verdict, which no format may leave out."""

    @property
    def passed(self) -> bool:
        return self.verdict.tone == "good"

    def tidied(self) -> Self:
        """Without the sections that have nothing to show."""
        return replace(self, sections=[section for section in self.sections if section.blocks])
