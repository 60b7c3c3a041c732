"""One generation, whole: a line of `attempts.jsonl`."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, computed_field, field_validator

from laneproof.definitions.conversation import Conversation
from laneproof.definitions.task import PromptFormat, Sampling
from laneproof.errors import ErrorSource, LaneproofError
from laneproof.hashing import sha256_tokens
from laneproof.printable import visible
from laneproof.records.base import Record, finite
from laneproof.records.validation import Validation
from laneproof.worker.wire import Completion, Parsed

Phase = Literal["warmup", "measured", "logprobs", "scenario"]
Outcome = Literal["accepted", "rejected", "engine_error", "check_error"]
MISCOUNT = "token_counts_differ"


def _is_none(value: object) -> bool:
    return value is None


class Prompt(Record):
    """What to ask, before any engine's template has seen it."""

    user: str
    system: str | None = None
    prefill: str = ""
    format: PromptFormat = "chat"
    keep_thinking: bool = False
    conversation: Conversation | None = Field(default=None, exclude_if=_is_none)
    """In place of `user` and `system`."""

    def text(self) -> str:
        """All that the model is shown, but for the prefill."""
        plain = "\n\n".join(filter(None, [self.system, self.user]))
        return self.conversation.text() if self.conversation else plain


class GrammarUse(Record):
    name: str
    sha256: str
    backend: str | None


class Problem(Record):
    """What stopped an attempt or a launch."""

    source: ErrorSource
    code: str
    message: str
    log: list[str] = []

    @classmethod
    def of(cls, error: LaneproofError) -> Self:
        message = visible(str(error), keep="\n")
        lines = [visible(line) for line in error.log]
        return cls(source=error.source, code=error.code, message=message, log=lines)


class Sample(Record):
    """Everything that a check may know about one output."""

    task: str
    case: str | None = None
    marker: str | None = None
    prompt: Prompt
    thinking_open: bool = False
    """The prompt ended inside a thinking block."""
    grammar: GrammarUse | None = None
    stop: list[str] = []
    text: str
    """What was generated. The prefill is not part of it."""
    reasoning: str = ""
    """What a server filed apart from the answer."""
    token_ids: list[int] | None = None
    finish_reason: str | None
    saw_nan: bool = False
    max_tokens: int | None = None
    generated_tokens: int | None = None
    """As the engine reported it."""
    normal_tokens: int | None = None
    streamed_ids: int | None = None
    """How many token ids came, if that disagrees with `generated_tokens`. They are not kept."""
    text_differs: bool = False
    """The text is not what `token_ids` spell."""
    parsed: Parsed | None = Field(default=None, exclude_if=_is_none)
    """What a server's own parsers made of `text`, for a conversation."""
    reparsed: Parsed | None = Field(default=None, exclude_if=_is_none)
    """The same tokens, asked for again: streamed if they were not, and whole if they were."""
    is_raw: bool = Field(default=True, exclude_if=bool)
    """False where the text is only the parsed content, for the tokens could not be read."""

    @property
    def counted_tokens(self) -> int | None:
        """From the ids where there are any."""
        return self.generated_tokens if self.token_ids is None else len(self.token_ids)

    @property
    def may_think(self) -> bool:
        return not self.prompt.prefill and (self.prompt.keep_thinking or self.thinking_open)

    @property
    def met_a_stop_string(self) -> bool:
        return any(stop in self.text for stop in self.stop)


class Part(Record):
    """A request's part in a scenario."""

    scenario: str
    place: int
    """Among its requests, from 0."""


class Generation(Sample):
    """A request and what the engine answered, before any check."""

    model_config = ConfigDict(extra="forbid")  # what an engine reports must not vanish unstored

    phase: Phase
    part: Part | None = Field(default=None, exclude_if=_is_none)
    repeat_index: int = Field(ge=0)
    attempt_index: int = Field(ge=0)
    """The rejects before this one in its repeat. An error uses up no index."""
    launch: int = Field(ge=0)
    request_number: int = Field(gt=0)
    """From 1 in each launch, warm-ups included."""
    prompt_token_ids: list[int] | None
    sampling: Sampling
    max_tokens: int
    cold: bool = False
    ignore_eos: bool = False
    key_version: int = 1
    """Of the key by which its scores are filed."""
    started_at: float
    elapsed_s: float = Field(ge=0, allow_inf_nan=False)
    """Includes `backoff_s`."""
    backoff_s: float | None = None
    """After a transport fault that was retried: the wait before the next try."""
    first_token_s: float | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    draft_tokens: int | None = None
    accepted_draft_tokens: int | None = None
    logprobs: list[tuple[float, float]] | None = None
    """If asked for: each token's log-probability, and that of the engine's own favourite."""

    @field_validator("logprobs")
    @classmethod
    def _storable(cls, pairs: list[tuple[float, float]] | None) -> list[tuple[float, float]] | None:
        return pairs and [(finite(own), finite(best)) for own, best in pairs]

    @property
    def scenario(self) -> str | None:
        return self.part.scenario if self.part else None

    def answered(
        self, request_number: int, completion: Completion, backoff_s: float | None = None
    ) -> Self:
        numbers = {"request_number": request_number, "backoff_s": backoff_s}
        sent, counted = self.prompt_token_ids, completion.prompt_tokens
        # A chat endpoint renders for itself. An audit must not score after another prompt.
        is_other = completion.parsed and sent and counted not in (None, len(sent))
        prompt = {"prompt_token_ids": None} if is_other else {}
        return self.model_validate(dict(self) | vars(completion) | numbers | prompt)


class Attempt(Generation):
    model_config = ConfigDict(extra="ignore")

    validation: Validation
    error: Problem | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> Outcome:
        if self.error:
            return "engine_error" if self.error.source == "engine" else "check_error"
        return "accepted" if self.validation.passed else "rejected"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ended_at(self) -> float:
        return self.started_at + self.elapsed_s

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tok_s(self) -> float | None:
        return self.tokens / self.elapsed_s if self.tokens is not None and self.elapsed_s else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def token_sha256(self) -> str | None:
        return None if self.token_ids is None else sha256_tokens(self.token_ids)

    @property
    def tokens(self) -> int | None:
        """Unknown where the engine's counts disagree."""
        is_miscounted = any(failure.code == MISCOUNT for failure in self.validation.failures)
        return None if is_miscounted else self.counted_tokens
