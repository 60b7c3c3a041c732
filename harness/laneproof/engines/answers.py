"""Reading an answer of the OpenAI API, streamed or whole."""

import json
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, model_validator

from laneproof.engines.endpoint import Reply, cut_short, malformed
from laneproof.engines.events import (
    Count,
    ServerJson,
    Timings,
    first_token_s,
    holds_nan,
    read_events,
    whole_ids,
)
from laneproof.errors import TransientError
from laneproof.worker.wire import Completion, Parsed, ToolCall

_OTHER_NAMES_FOR_STOP = ("eos", "eos_token", "stop_sequence")
SGLANG_NAN = "NaN happened"  # given as the stop string of an answer that otherwise looks sound


class _Function(ServerJson):
    name: str | None = None
    arguments: Any = None


class _Call(ServerJson):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Message(ServerJson):
    tool_calls: list[_Call] | None = None
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(ServerJson):
    index: int = 0
    text: str | None = None
    delta: _Message | None = None
    message: _Message | None = None
    token_ids: list[Count] | None = None
    response_token_ids: list[Count] | None = None
    """SGLang's name for them."""
    logprobs: Any = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    matched_stop: str | int | None = None


class _PromptDetails(ServerJson):
    cached_tokens: Count | None = None


class _Usage(ServerJson):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Verbose(ServerJson):
    """llama.cpp's account of an answer."""

    tokens: list[Count] = []


class _Chunk(ServerJson):
    verbose: _Verbose = Field(default_factory=_Verbose, alias="__verbose")
    model: str | None = None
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
    reports_stop_string: bool
    """Whether this server says which stop string ended an answer."""
    stop_string: str | None
    model: str | None
    parsed: Parsed
    shown: list[tuple[int | None, str]]
    """The tokens among its log-probabilities: the id of each, if that is given, and its text."""


def read_answer(reply: Reply) -> Answer:
    events = read_events(reply, _Chunk)
    text, reasoning = [], []
    ids: list[int] = []
    arrivals: list[float] = []
    calls: dict[int, ToolCall] = {}
    shown: list[tuple[int | None, str]] = []
    last, saw_nan = _Choice(), False
    usage, timings = _Usage(), Timings()
    for at, chunk in events.timed:
        usage, timings = chunk.usage or usage, chunk.timings or timings
        ids += chunk.verbose.tokens
        for choice in chunk.choices or ():
            if choice.index:
                raise malformed("more than one choice", b"")
            message = choice.delta or choice.message or _Message()
            text.append(choice.text or message.content or "")
            reasoning.append(message.reasoning or message.reasoning_content or "")
            ids += choice.token_ids or choice.response_token_ids or ()
            _gather(calls, message.tool_calls or [], is_delta=choice.delta is not None)
            shown += _tokens_in(choice.logprobs)
            saw_nan |= holds_nan(choice.logprobs)
            speaks = text[-1] or reasoning[-1] or choice.token_ids or message.tool_calls
            if speaks and at is not None:
                arrivals.append(at)
            last = choice if speaks or choice.finish_reason else last
    if not (events.done or last.finish_reason):
        raise cut_short()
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
        streamed_ids=len(ids) if ids and usage.completion_tokens not in (None, len(ids)) else None,
        finish_reason="stop" if last.finish_reason in _OTHER_NAMES_FOR_STOP else last.finish_reason,
        started_at=reply.started_at,
        elapsed_s=reply.elapsed_s,
        first_token_s=first_token_s(arrivals, usage.completion_tokens or len(ids)),
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=details.cached_tokens if timings.cache_n is None else timings.cache_n,
        draft_tokens=timings.draft_n,
        accepted_draft_tokens=timings.draft_n_accepted,
        saw_nan=saw_nan or stop == SGLANG_NAN,
    )
    reports_stop_string = bool({"stop_reason", "matched_stop"} & last.model_fields_set)
    model = next((chunk.model for _, chunk in events.timed if chunk.model), None)
    parsed = Parsed(
        content=completion.text,
        reasoning=completion.reasoning,
        tool_calls=[*calls.values()],
        finish_reason=completion.finish_reason,
        streamed=reply.is_stream,
    )
    stop_string = stop if isinstance(stop, str) else None
    return Answer(completion, reports_stop_string, stop_string, model, parsed, shown)


def _gather(calls: dict[int, ToolCall], parts: list[_Call], *, is_delta: bool) -> None:
    """As OpenAI's client does: the parts of one index are joined, even if that spoils them."""
    for part in parts:
        index = (part.index or 0) if is_delta else len(calls)
        so_far, function = calls.get(index, ToolCall("", "")), part.function or _Function()
        more = "" if function.arguments is None else function.arguments
        if not isinstance(more, str):
            raise malformed("a call whose arguments are not text", json.dumps(more).encode())
        calls[index] = ToolCall(
            name=so_far.name + (function.name or ""),
            arguments=so_far.arguments + more,
            id=so_far.id or part.id or "",
        )


def _tokens_in(logprobs: Any) -> list[tuple[int | None, str]]:
    listed = logprobs.get("content") if isinstance(logprobs, dict) else None
    entries = (each for each in listed or () if isinstance(each, dict))
    return [(each.get("id"), str(each.get("token"))) for each in entries]


class _TopLogprob(ServerJson):
    logprob: float


class _Token(_TopLogprob):
    top_logprobs: list[_TopLogprob] | None = None


class _Logprobs(ServerJson):
    content: list[_Token] | None = None
    token_logprobs: list[float] = []
    top_logprobs: list[dict[str, float]] = []

    def pairs(self) -> list[tuple[float, float]]:
        if self.content:
            tops = ([token, *(token.top_logprobs or ())] for token in self.content)
            return [(top[0].logprob, max(entry.logprob for entry in top)) for top in tops]
        steps = zip(self.token_logprobs, self.top_logprobs, strict=False)
        return [(own, max([own, *top.values()])) for own, top in steps]


class _ScoredChoice(ServerJson):
    logprobs: _Logprobs | None = None


class _ScoredChunk(ServerJson):
    choices: list[_ScoredChoice] | None = None


def own_logprobs(reply: Reply, done: Completion) -> list[tuple[float, float]] | None:
    """None unless there is one for every token."""
    if done.saw_nan or done.token_ids is None:
        return None
    choices = (
        c for _, chunk in read_events(reply, _ScoredChunk).timed for c in chunk.choices or ()
    )
    pairs = [pair for choice in choices if choice.logprobs for pair in choice.logprobs.pairs()]
    return pairs if len(pairs) == len(done.token_ids) else None
