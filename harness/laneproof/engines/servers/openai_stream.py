"""Reading an OpenAI-style completion, of chat or of text."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import model_validator

from laneproof.engines.servers import faults
from laneproof.engines.servers.endpoint import Reply
from laneproof.engines.servers.events import (
    Count,
    Timings,
    Wire,
    first_token_s,
    holds_nan,
    read_events,
    whole_ids,
)
from laneproof.errors import TransientError
from laneproof.worker.wire import Completion

STREAMING = {"stream": True, "stream_options": {"include_usage": True}}

_OTHER_NAMES_FOR_STOP = ("eos", "eos_token", "stop_sequence")
_SGLANG_NAN = "NaN happened"  # given as the stop string of an answer that otherwise looks sound


class _Message(Wire):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(Wire):
    index: int = 0
    text: str | None = None
    delta: _Message | None = None
    message: _Message | None = None
    token_ids: list[Count] | None = None
    logprobs: Any = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    matched_stop: str | int | None = None


class _PromptDetails(Wire):
    cached_tokens: Count | None = None


class _Usage(Wire):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Chunk(Wire):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: Timings | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.choices is None and self.usage is None:
            raise ValueError("neither choices nor usage")
        return self


@dataclass(frozen=True)
class Answer:
    completion: Completion
    names_stops: bool
    """Whether this server says which stop string ended an answer."""
    stop_string: str | None


def read_answer(reply: Reply) -> Answer:
    events = read_events(reply, _Chunk)
    text, reasoning = [], []
    ids: list[int] = []
    arrivals: list[float] = []
    last, saw_nan = _Choice(), False
    usage, timings = _Usage(), Timings()
    for at, chunk in events.timed:
        usage, timings = chunk.usage or usage, chunk.timings or timings
        for choice in chunk.choices or ():
            if choice.index:
                raise faults.malformed("more than one choice", b"")
            message = choice.delta or choice.message or _Message()
            text.append(choice.text or message.content or "")
            reasoning.append(message.reasoning or message.reasoning_content or "")
            ids += choice.token_ids or ()
            saw_nan |= holds_nan(choice.logprobs)
            speaks = text[-1] or reasoning[-1] or choice.token_ids
            if speaks and at is not None:
                arrivals.append(at)
            last = choice if speaks or choice.finish_reason else last
    if not (events.done or last.finish_reason):
        raise faults.cut_short()
    if last.finish_reason in ("abort", "error"):
        said = f'the server ended the request with "{last.finish_reason}"'
        raise TransientError(said, code="stream_error")
    details = usage.prompt_tokens_details or _PromptDetails()
    stop = last.stop_reason or last.matched_stop
    completion = Completion(
        text="".join(text),
        reasoning="".join(reasoning),
        token_ids=whole_ids(ids, usage.completion_tokens),
        generated_tokens=usage.completion_tokens,
        finish_reason="stop" if last.finish_reason in _OTHER_NAMES_FOR_STOP else last.finish_reason,
        started_at=reply.started_at,
        elapsed_s=reply.elapsed_s,
        first_token_s=first_token_s(arrivals, usage.completion_tokens or len(ids)),
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=details.cached_tokens if timings.cache_n is None else timings.cache_n,
        draft_tokens=timings.draft_n,
        accepted_draft_tokens=timings.draft_n_accepted,
        saw_nan=saw_nan or stop == _SGLANG_NAN,
    )
    names_stops = bool({"stop_reason", "matched_stop"} & last.model_fields_set)
    return Answer(completion, names_stops, stop if isinstance(stop, str) else None)
