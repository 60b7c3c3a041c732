"""Lint's settings and findings, and those about the token budget, which any grammar gets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import computed_field

from laneproof.definitions.task import FlawCode
from laneproof.grammar.costs import CostedText, TokenCounter, count_bytes
from laneproof.grammar.limits import TIME_LIMIT_S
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

# Without room for it, an output that is complete still ends for "length".
_END_TOKEN = 1


@dataclass(frozen=True)
class LintSettings:
    max_tokens: int | None = None
    count: TokenCounter | None = None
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
    llama_converter: Callable[[str], str] | None = None
    """From a schema to the GBNF that llama.cpp makes of it."""


class LintFinding(Record):
    code: Code
    severity: Severity = "warning"
    message: str
    advice: str | None = None
    witness: str | None = None
    """A whole output that the grammar accepts, as a run's own check has confirmed."""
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

    def updated(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def unproven(self) -> Self:
        """The note that replaces a finding for which no witness was found."""
        message = f"no witness was found, and no proof against: {self.message}"
        return self.updated(
            code="unproven", severity="note", message=message, witness=None, position=0
        )

    @property
    def is_flaw(self) -> bool:
        return self.severity != "note"

    @property
    def is_runaway(self) -> bool:
        return self.code.startswith("unbounded_") or self.code == "open_object"

    @property
    def is_unsettled(self) -> bool:
        return self.code in ("unproven", "unchecked")


def status_of(findings: Iterable[LintFinding]) -> Status:
    open_ones = [finding for finding in findings if finding.is_flaw or finding.is_unsettled]
    if any(finding.is_flaw for finding in open_ones):
        return "failed"
    return "inconclusive" if open_ones else "passed"


class LintResult(Record):
    grammar: str
    sha256: str
    max_tokens: int | None
    findings: list[LintFinding]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        return status_of(self.findings)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.status == "passed"


def cost(output: CostedText, settings: LintSettings) -> int:
    count = settings.count or count_bytes
    return max(output.cost(count), count(output.text)) + _END_TOKEN


def is_over(output: CostedText, settings: LintSettings) -> bool:
    return settings.max_tokens is not None and cost(output, settings) > settings.max_tokens


def budget(
    shortest: CostedText,
    longest: CostedText | None,
    settings: LintSettings,
    *,
    is_exact: bool = True,
) -> Iterator[LintFinding]:
    """`longest` is None where there is no bound. Unless it `is_exact`, there may be longer."""
    count, most = settings.count or count_bytes, settings.max_tokens
    unit = "tokens" if settings.count else "tokens at a token a byte"
    hint = "" if settings.count else "; --tokenizer counts real tokens"
    fewest = count(shortest.text) + _END_TOKEN
    if most is not None and fewest > most:
        yield LintFinding(
            code="cannot_finish",
            severity="error" if settings.count else "warning",
            message=f"even the shortest output takes {fewest:,} {unit}; the budget is {most:,}",
            advice=f"raise max_tokens, or move fixed text into the prefill{hint}",
            witness=shortest.text,
        )
    if longest and is_over(longest, settings):
        needed = cost(longest, settings)
        usual = count(longest.text) + _END_TOKEN
        spelled = f" ({usual:,} if tokenized normally)" if usual < needed else ""
        enough = f" to {needed:,}" if is_exact else ""
        yield LintFinding(
            code="over_budget",
            message=f"an output can take {needed:,} {unit}{spelled}; the budget is {most:,}",
            advice=f"lower the counts, or raise max_tokens{enough}{hint}",
            witness=longest.text,
        )
    elif most is not None and not is_exact:
        yield LintFinding.note("unproven", "the longest output may be over the budget")
    ceiling = f"to {cost(longest, settings):,}" if longest and is_exact else "or more"
    span = f"{fewest:,} {ceiling}"
    unchecked = "; give --max-tokens to check a budget" if most is None else ""
    yield LintFinding.note(
        "length", f"an output takes {span} {unit}, with the end token{unchecked}"
    )
    if shortest.text:
        named = [("the shortest output", shortest), ("the longest", longest)]
        shares = [f"{sum(s.forced) / len(s):.0%} of {name}" for name, s in named if s and s.text]
        yield LintFinding.note(
            "forced", f"{' and '.join(shares)} is forced, and says nothing about an engine"
        )
