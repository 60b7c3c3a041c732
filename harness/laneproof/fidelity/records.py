"""An audit's settings, and its result: `fidelity.json`, which is derived and never read back."""

from typing import Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat

from laneproof.definitions.base import Definition
from laneproof.definitions.task import HashLevel
from laneproof.errors import DefinitionError
from laneproof.printable import plural
from laneproof.records.attempt import Problem
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Note, Runtime
from laneproof.worker.wire import Precision

Signal = Literal["margin", "mean_margin", "difference", "mean_difference", "self_gap"]


class Strictness(Definition):
    exact: bool = False
    """Only identical tokens pass."""
    precision: Precision | None = Field(default=None, json_schema_extra={"deprecated": True})
    """Only in what format version 1 stored, where it chose among fixed limits."""
    limits: dict[Signal, NonNegativeFloat] = {}
    """In nats. One that is given replaces the noise floor for its signal."""
    min_free_tokens: int = Field(default=32, gt=0)

    def as_given(self, place: str) -> Self:
        """For one that a user has just written."""
        if self.precision:
            said = "precision is gone, since noise is now measured; delete it, or set limits"
            raise DefinitionError(f"{place}: {said}")
        return self


Verdict = Literal["identical", "faithful", "drifted", "corrupted", "inconclusive"]
Role = Literal["free", "sampled", "forced", "matched", "unjudged"]
"""Free and sampled tokens are judged. A matched one is what the reference would write too, but may
have been forced."""
Signals = dict[Signal, float | None]

PASSING_VERDICTS: tuple[Verdict, ...] = ("identical", "faithful")
FAILING_VERDICTS: tuple[Verdict, ...] = ("drifted", "corrupted")
CANDIDATE, REFERENCE = "candidate", "reference"
BROKEN = "reference_broken"


class Side(Record):
    run_dir: str
    runtime: Runtime
    attempts: int
    rejected_attempts: int


Feature = Literal[
    "batching", "prefix cache", "chunked prefill", "speculation", "preemption", "cancellation"
]


class Conditions(Record):
    """Under which the lane was really seen to work."""

    context_limit: int | None
    """The lane's own."""
    longest_answer: int
    in_flight: int
    sampling: list[str]
    seen: dict[Feature, str]
    """Each with the count that shows it."""
    unseen: dict[Feature, str]
    """Those that the lane has, or may have, each with the reason."""


class Coverage(Record):
    """Of the candidate's distinct outputs. Only free and sampled tokens can speak for a lane."""

    outputs: int
    unaudited_outputs: int
    free_tokens: int
    forced_tokens: int
    sampled_tokens: int
    unjudged_tokens: int
    tokens_with_logprobs: int
    forced_share: float | None
    longest_context: int | None
    tasks: dict[str, dict[Role, int]] = {}
    conditions: Conditions | None = None

    def judged(self) -> str:
        sampled = f" and {self.sampled_tokens:,} sampled" if self.sampled_tokens else ""
        return plural(self.free_tokens, "free token") + sampled

    def line(self) -> str:
        """What a verdict holds for."""
        if (own := self.conditions) is None:
            return "nothing"
        reach = f"contexts up to {self.longest_context or 0:,} tokens"
        reach += f" (of {own.context_limit:,})" if own.context_limit else ""
        load = f"{own.in_flight} requests at once" if own.in_flight > 1 else "one request at a time"
        features = ", ".join(feature for feature in own.seen if feature != "batching")
        parts = [reach, f"answers up to {own.longest_answer:,}", load, " and ".join(own.sampling)]
        return "; ".join(filter(None, [*parts, features]))


class ControlNoise(Record):
    name: str
    tokens: int
    level: float
    worst: float
    left_out: str | None
    """Why it does not count."""


class ScenarioNoise(Record):
    """A scenario's tokens are examined apart from the rest, against noise under like load."""

    tokens: int
    lane_level: float | None
    passing_level: float
    worst_margin: float
    margin_limit: float
    status: Literal["passed", "in doubt", "failed"]
    is_long: bool
    """If so, only controls that have scored its outputs can convict it of a small fault."""
    is_answered: bool
    """The reference has run it too."""
    controls: list[str]
    """Those that have scored its outputs."""


class NoiseFloor(Record):
    """A level is how far the log-odds of a token usually lie from the reference's, in nats."""

    precision: Precision
    """Of the coarser lane."""
    limits: dict[Signal, float]
    """What passes."""
    reference_signals: Signals
    """What the reference's own output shows, when it is audited in the same way."""
    reference_tokens: int
    lane_level: float | None = None
    passing_level: float | None = None
    reference_level: float | None = None
    controls: list[ControlNoise] = []
    controlled: bool = False
    """If not, only a gross fault is refused."""
    wants_controls: bool = False
    """More of them could change the verdict."""
    scenarios: dict[str, ScenarioNoise] = {}

    def margin_in(self, scenario: str | None) -> float:
        """The most that passes."""
        own = self.scenarios.get(scenario or "")
        return own.margin_limit if own else self.limits["margin"]

    def unsettled(self) -> dict[str, ScenarioNoise]:
        return {name: own for name, own in self.scenarios.items() if own.status != "passed"}


class Power(Record):
    """How sure a verdict is, by the evidence that it rests on."""

    false_refusal: float | None
    """The most often that a healthy lane is refused. Unknown under limits of the user's."""
    stray_token: float
    """How often one token that lies 15 to 30 nats below the best would not have passed."""
    smallest_shift: float | None
    """A broad shift of so many times the noise would not have passed, nine times in ten."""
    bit_identical: bool = False
    """The lane gave the reference's very log-probabilities, so any shift would have shown."""


class TokenInContext(Record):
    task: str
    case: str | None
    launch: int
    request_number: int
    scenario: str | None = None
    index: int
    before: str
    token: str
    after: str
    expected: str | None
    margin: float


class Agreement(Record):
    compared: int
    equal: int


class SpeedRatio(Record):
    """Above 1, the candidate is the faster. The interval covers requests, not launches."""

    ratio: float
    low: float | None
    high: float | None
    pairs: int


class Timing(Record):
    generating_s: float
    """The candidate's distinct outputs, once each."""
    scoring_s: float
    reference_generating_s: float


class Fidelity(Record):
    format_version: int = FORMAT_VERSION
    fidelity: Verdict
    passed: bool
    reasons: list[Note]
    scenario: str | None = None
    """The one that it takes to show the fault."""
    notes: list[Note]
    interrupted: bool
    error: Problem | None
    candidate: Side
    reference: Side | None
    strictness: Strictness
    coverage: Coverage
    signals: Signals
    noise_floor: NoiseFloor
    power: Power | None = None
    first_divergence: TokenInContext | None
    worst_tokens: list[TokenInContext]
    hash_agreement: dict[HashLevel, Agreement]
    settings_differences: dict[str, tuple[JsonValue, JsonValue]]
    speed_ratio: SpeedRatio | None
    timing: Timing
    saved_as: str | None = None
    ledger: Note | None = None
    """What a ledger made of a verdict of `corrupted`, if one was at hand."""
