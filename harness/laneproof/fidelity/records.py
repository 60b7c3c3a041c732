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

FAILING_VERDICTS: tuple[Verdict, ...] = ("drifted", "corrupted")


class Side(Record):
    run_dir: str
    runtime: Runtime
    attempts: int
    rejected_attempts: int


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

    def judged(self) -> str:
        sampled = f" and {self.sampled_tokens:,} sampled" if self.sampled_tokens else ""
        return plural(self.free_tokens, "free token") + sampled


class ControlNoise(Record):
    name: str
    tokens: int
    level: float
    worst: float
    left_out: str | None
    """Why it does not count."""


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
