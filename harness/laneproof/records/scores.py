"""What a reference made of one output: a line of `scores.jsonl`."""

from collections.abc import Mapping

from pydantic import Field, JsonValue

from laneproof.definitions.task import Sampling
from laneproof.hashing import sha256_json
from laneproof.keys import keyed
from laneproof.records.attempt import Attempt
from laneproof.records.base import Record
from laneproof.worker.wire import Precision

KEY_VERSION = 2
_DEEPEST = 64
TOP_K = 20
"""The top log-probabilities that a reference is asked for: vLLM gives no more."""


class TopLogprob(Record):
    id: int
    text: str
    logprob: float


class ScoredToken(Record):
    text: str
    logprob: float
    exact: bool = True
    """False when the reference says only that it is no more than `logprob`."""
    likelier: list[TopLogprob] = Field(
        default_factory=list, validation_alias="rivals", serialization_alias="rivals"
    )
    """What the reference found likelier, best first, before any mask or penalty."""
    runners_up: list[TopLogprob] = Field(default_factory=list, exclude_if=lambda rest: not rest)
    """The rest of its top choices, where they were kept."""
    rank: int | None = Field(default=None, exclude_if=lambda rank: rank is None)
    """From 1, for a token that is not among the top choices. It may be only a lower bound."""
    alone: bool = Field(default=False, exclude_if=lambda alone: not alone)
    """The reference gave no alternatives here."""
    confirmed: bool | None = Field(default=None, exclude_if=lambda asked: asked is None)
    """Whether the reference, choosing under the grammar and the penalty itself, bore out what the
    scores suggest. None where it was not asked."""

    @property
    def is_listed(self) -> bool:
        """If not, tokens that are not listed may be likelier too."""
        is_past_the_top = len(self.likelier) == TOP_K and not self.runners_up  # as version 1 had it
        return self.exact and self.rank is None and not is_past_the_top


class ControlScores(Record):
    """What a control made of an output that the reference has scored."""

    name: str
    changes: dict[str, JsonValue]
    """The parts of the reference's fingerprint that it changes, and to what."""
    precision: Precision
    is_shape: bool
    scale: float = 1
    """Its distances count so many times, where it stands for another precision than its own."""
    of: str
    """The output's key."""
    scenario: str | None = Field(default=None, exclude_if=lambda name: name is None)
    logprobs: list[float | None]

    @property
    def identity(self) -> str:
        return f"{self.name} at {self.precision}"


class Scored(Record):
    key: str
    tokens: list[ScoredToken]
    saw_nan: bool = False
    elapsed_s: float
    control: ControlScores | None = Field(default=None, exclude_if=lambda line: line is None)
    """A control's line has this in place of tokens, and a key of its own."""


Scores = Mapping[str, Scored]


def depth_for(sampling: Sampling, most: int) -> int:
    """How many top log-probabilities to ask for: all that top-k leaves, if they are to be had."""
    is_within_reach = TOP_K < sampling.top_k <= min(most, _DEEPEST) and not sampling.greedy
    return sampling.top_k if is_within_reach else TOP_K


def output_key(attempt: Attempt) -> str:
    """Equal for the outputs that one scoring serves."""
    parts, sampling = [keyed(attempt.prompt), attempt.token_ids], attempt.sampling
    # What a reference must be asked depends on how the tokens were chosen.
    how = [attempt.grammar and attempt.grammar.sha256, not sampling.greedy]
    if attempt.key_version > 1 and (any(how) or sampling.repetition_penalty != 1):
        return sha256_json([*parts, *how, sampling.repetition_penalty])
    return sha256_json(parts)
