"""What a report says, apart from its format. Every string in it is untrusted, and is plain text."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from laneproof.definitions.files import shown
from laneproof.errors import ErrorSource
from laneproof.records.attempt import Problem

Tone = Literal["good", "bad", "unsure", "plain"]
Ending = Tone | ErrorSource | Literal["interrupted"]
Style = Literal["plain", "given", "gap", "removed", "added", "fault", "faint", "clear", "strong"]
Mark = Literal["accepted", "rejected", "suspect", "error", "unmeasured"]
Records = Iterable[Mapping[str, str | float | None]]
VERDICT_COLUMN = "laneproof_verdict"
"""A record that has no verdict of its own gets the report's."""


_TONES: dict[str, Tone] = {
    **dict.fromkeys(["passed", "proven", "identical", "faithful", "promoted", "verified"], "good"),
    **dict.fromkeys(["best", "kept", "tied", "better", "neutral", "worse"], "good"),
    **dict.fromkeys(["clean", "created"], "good"),
    **dict.fromkeys(["failed", "refused", "drifted", "corrupted", "not identical"], "bad"),
    **dict.fromkeys(["withdrawn", "damaged", "not verified", "broken", "error", "lost"], "bad"),
    **dict.fromkeys(["none", "revoked", "undelivered", "guilty", "faulty"], "bad"),
    **dict.fromkeys(["plan", "note", "override", "reference", "unchanged", "not reached"], "plain"),
}


@dataclass(frozen=True)
class Badge:
    word: str
    tone: Tone


def badge(status: str, word: str | None = None) -> Badge:
    """A status in its tone, perhaps under another `word`. One that is not listed is no pass."""
    return Badge(word or status, _TONES.get(status, "unsure"))


NO_VERDICT = Badge("", "plain")
"""That of a mere listing."""

Fact = tuple[str | Badge, str]
"""A label and a line. An empty label continues the fact above."""


@dataclass(frozen=True)
class Facts:
    facts: Sequence[Fact]


@dataclass(frozen=True)
class TableRow:
    cells: Sequence[str | Badge]
    beneath: Sequence[Fact | str] = ()
    """Facts and sentences about the row."""


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[TableRow]
    needs_head: bool = True
    """If not, the terminal leaves the head out."""


@dataclass(frozen=True)
class Bar:
    label: str
    effective: float | None
    raw: float | None = None
    badge: Badge | None = None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Bars:
    """Speeds in tok/s, on one scale."""

    of: str
    bars: Sequence[Bar]


@dataclass(frozen=True)
class Levels:
    """Figures on one scale, against a band that reaches up to `limit`."""

    levels: Sequence[tuple[str, float, Badge | None]]
    unit: str
    limit: float
    band: str


@dataclass(frozen=True)
class Dot:
    x: float
    """From 0 to 1."""
    y: float
    tone: Tone
    tip: str


@dataclass(frozen=True)
class Plot:
    """The caption says in words what matters in the picture."""

    dots: Sequence[Dot]
    ticks: Sequence[tuple[float, str]]
    unit: str
    caption: str
    limit: float | None = None
    """The top of a healthy band."""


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
    screenshot: str | None = None
    """A JPEG in base64 of the page in a browser, which takes the place of the preview."""


@dataclass(frozen=True)
class ShellCommand:
    words: Sequence[str]


Block = Facts | Table | Bars | Levels | Plot | Strip | Passage | ShellCommand


@dataclass(frozen=True)
class Section:
    """One with no blocks is not shown."""

    title: str
    blocks: Sequence[Block]
    lead: str = ""
    heading: Badge | None = None
    """Sets it apart from the verdict. Only then does the terminal show its title."""
    is_verbose: bool = False
    """The terminal shows it only with --verbose."""


@dataclass(frozen=True)
class Criterion:
    """A task, audit, requirement or cell that the verdict rests on: a test case for JUnit."""

    name: str
    outcome: Badge
    message: str


@dataclass(frozen=True)
class Report:
    kind: str
    subject: str
    verdict: Badge
    reasons: Sequence[str] = ()
    headline: str | None = None
    """In the terminal, stands for the subject, and for the reasons unless there is `compared`."""
    caveat: str | None = None
    """It makes this another kind of verdict, so that even a test case is named for it."""
    limits: Sequence[str] = ()
    """On the verdict. Like the caveat, they stand beside it in every format."""
    compared: str | None = None
    scope: Sequence[Fact] = ()
    """What the verdict covers, and what it does not."""
    advice: str | None = None
    figures: Sequence[tuple[str, str]] = ()
    criteria: Sequence[Criterion] = ()
    notes: Sequence[str] = ()
    summary: Sequence[Section] = ()
    """The short part, which every format shows."""
    details: Sequence[Section] = ()
    """Only for files."""
    places: Sequence[Fact] = ()
    """Where the evidence is and how to go on, which is only for the terminal."""
    records: Callable[[], Records] = tuple
    """The rows of a spreadsheet. They are many, and are read only when asked for."""
    interrupted: bool = False
    error: Problem | None = None
    ending: Ending | None = None
    """What decides the exit status, where the verdict alone would give another."""

    @property
    def passed(self) -> bool:
        return self.verdict.tone == "good"

    @property
    def reservations(self) -> list[str]:
        return [*filter(None, [self.caveat]), *self.limits]

    def account(self) -> list[Fact]:
        """For a file, which has the reasons apart."""
        told = [("compared", self.compared), *self.scope, ("next", self.advice)]
        return [(label, said) for label, said in told if said]

    def sections(self) -> list[Section]:
        """For a file. One that is in both parts stands among the details."""
        brief = [section for section in self.summary if section not in self.details]
        return [section for section in [*brief, *self.details] if section.blocks]


def facts_section(facts: Iterable[Fact], title: str = "") -> Section:
    found = [*facts]
    return Section(title, [Facts(found)] if found else [])


def verbose(section: Section) -> Section:
    return replace(section, is_verbose=True)


def table_section(head: Sequence[str], rows: Iterable[TableRow], title: str = "") -> Section:
    """Of rows that can be read without their head."""
    found = [*rows]
    return Section(title, [Table(head, found, needs_head=False)] if found else [])


def shell_path(path: str | Path) -> str:
    return shlex.quote(shown(Path(path)))
