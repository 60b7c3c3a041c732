"""What a reference made of one output: a line of `scores.jsonl`."""

from collections.abc import Mapping

from pydantic import Field

from laneproof.hashing import sha256_json
from laneproof.keys import keyed
from laneproof.records.attempt import Attempt
from laneproof.records.base import Record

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
        default=[], validation_alias="rivals", serialization_alias="rivals"
    )
    """What the reference found likelier, best first, before any mask or penalty."""
    runners_up: list[TopLogprob] = Field(default=[], exclude_if=lambda rest: not rest)
    """The rest of its top choices, where they were kept."""


class Scored(Record):
    key: str
    tokens: list[ScoredToken]
    saw_nan: bool = False
    elapsed_s: float


Scores = Mapping[str, Scored]


def output_key(attempt: Attempt) -> str:
    """Equal for the outputs that one scoring serves."""
    return sha256_json([keyed(attempt.prompt), attempt.token_ids])
