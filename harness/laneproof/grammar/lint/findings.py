"""What lint is asked, and what it answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import computed_field

from laneproof.definitions.task import FlawCode
from laneproof.grammar.limits import TIME_LIMIT_S
from laneproof.grammar.spelling import Count
from laneproof.records.base import Record

Code = (
    FlawCode
    | Literal["unproven", "unchecked"]
    | Literal["length", "forced", "free_text", "whitespace", "backend_agrees", "unused_waiver"]
)
Severity = Literal["error", "warning", "note"]
Status = Literal["passed", "failed", "inconclusive"]
Whitespace = Literal["bounded", "unbounded"]

_RUNAWAY_CHARS = (256, 4000)  # Python reads no integer much longer than the second


@dataclass(frozen=True)
class Settings:
    max_tokens: int | None = None
    count: Count | None = None
    """Without one, a token a byte."""
    whitespace: Whitespace | None = None
    time_limit_s: float = TIME_LIMIT_S

    @property
    def runaway_chars(self) -> int:
        """How far the witness of a runaway runs."""
        least, most = _RUNAWAY_CHARS
        return min(max(least, self.max_tokens or 0), most) + 1


@dataclass(frozen=True)
class Backends:
    names: Sequence[str]
    python: str | None = None
    deadline_s: float = TIME_LIMIT_S


class Finding(Record):
    code: Code
    severity: Severity = "warning"
    message: str
    advice: str | None = None
    witness: str | None = None
    """A whole output that the grammar accepts, as the judge of a run has confirmed."""
    position: int = 0
    """Where in the witness to look."""
    path: str | None = None
    pointer: str | None = None
    """`path` is in the output, and this in the schema."""
    backend: str | None = None
    counterexample: str | None = None
    """An output that the grammar forbids and the back end allows."""
    waived: str | None = None

    @classmethod
    def note(cls, code: Code, message: str, **details: object) -> Self:
        return cls.model_validate({"code": code, "severity": "note", "message": message, **details})

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def unproven(self) -> Self:
        """What is left of a suspicion that no witness bears out."""
        message = f"no witness was found, and no proof against: {self.message}"
        return self.but(code="unproven", severity="note", message=message, witness=None, position=0)

    @property
    def is_flaw(self) -> bool:
        return self.severity != "note"

    @property
    def is_runaway(self) -> bool:
        return self.code.startswith("unbounded_") or self.code == "open_object"

    @property
    def is_doubt(self) -> bool:
        return self.code in ("unproven", "unchecked")


def status_of(findings: Iterable[Finding]) -> Status:
    open_ones = [finding for finding in findings if finding.is_flaw or finding.is_doubt]
    if any(finding.is_flaw for finding in open_ones):
        return "failed"
    return "inconclusive" if open_ones else "passed"


class LintResult(Record):
    grammar: str
    sha256: str
    max_tokens: int | None
    findings: list[Finding]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        return status_of(self.findings)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.status == "passed"
