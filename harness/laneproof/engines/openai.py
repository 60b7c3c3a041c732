"""The OpenAI API: reading its completions, and the dialect for any server that has it.

Such a server keeps its chat template and its tokenizer to itself.
"""

import json
import uuid
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

from pydantic import model_validator

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import merged
from laneproof.definitions.task import Sampling
from laneproof.engines.dialect import Dialect, or_none
from laneproof.engines.endpoint import Endpoint, Reply, cut_short, malformed
from laneproof.engines.events import (
    Count,
    ServerJson,
    Timings,
    first_token_s,
    holds_nan,
    read_events,
    whole_ids,
)
from laneproof.engines.optional_fields import OptionalFields
from laneproof.engines.protocol import Rendered, Request, messages, prompt_text
from laneproof.errors import DefinitionError, TransientError
from laneproof.grammar.gbnf import as_gbnf
from laneproof.records.attempt import Prompt
from laneproof.worker.tokens import cut_after_stop
from laneproof.worker.wire import Capabilities, Completion, EngineInfo, GrammarKind

STREAMING = {"stream": True, "stream_options": {"include_usage": True}}

_OTHER_NAMES_FOR_STOP = ("eos", "eos_token", "stop_sequence")
SGLANG_NAN = "NaN happened"  # given as the stop string of an answer that otherwise looks sound


class _Message(ServerJson):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(ServerJson):
    index: int = 0
    text: str | None = None
    delta: _Message | None = None
    message: _Message | None = None
    token_ids: list[Count] | None = None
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


class _Chunk(ServerJson):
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
                raise malformed("more than one choice", b"")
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
    return Answer(completion, reports_stop_string, stop if isinstance(stop, str) else None, model)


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


# Not in OpenAI's API, so a server that refuses one cannot run a task that sets it.
_EXTRA_SAMPLING = {
    "top_k": ["top_k"],
    "min_p": ["min_p"],
    "repetition_penalty": ["repetition_penalty", "repeat_penalty"],
}


class OpenAiDialect(Dialect):
    exact_text = False  # a server may file some tokens as reasoning, or drop the special ones
    regex_field: str | None = None
    """The request's field for a regex, dotted if nested, unless the lane names another."""

    def __init__(self, lane: Lane, endpoint: Endpoint) -> None:
        super().__init__(lane, endpoint)
        self._model = ""
        self.regex_field = lane.regex_field or self.regex_field
        self._fields = OptionalFields()
        self._reports_stop_string = False

    def handshake(self) -> EngineInfo:
        self._model = self.lane.model or self.served_model().id
        first = self._first_answer()
        self._reports_stop_string = first.reports_stop_string
        loaded = self._loaded_model(first.model) if self.lane.attaches else self._model
        grammars: list[GrammarKind] = ["regex"] if self.regex_field else []
        grammars += ["gbnf", "lark"] if grammars and self.lane.regex_syntax == "gbnf" else []
        return EngineInfo(
            mode="unknown",
            mode_evidence="the OpenAI API does not say",
            capabilities=Capabilities(
                grammars=[*grammars, "json_schema"],
                token_ids=first.completion.token_ids is not None,
                score=False,
                concurrent=True,
            ),
            model=loaded,
            asked_model=self.asked_instead_of(loaded),
        )

    def _loaded_model(self, answered_as: str | None) -> str | None:
        """A server with one model may take any name for it, and may answer with that name."""
        listed = or_none(self.listed_models) or []
        for model in [m for m in listed if m.id == self._model] or listed * (len(listed) == 1):
            if model.root or answered_as in (None, self._model):
                return model.root or model.id
        return answered_as

    def _first_answer(self) -> Answer:
        """The server may have no chat."""
        refusals = []
        for prompt in (Prompt(user=Dialect.test_prompt.user), Dialect.test_prompt):
            self.test_prompt = prompt
            try:
                return self._answer(Request(self.render(prompt), max_tokens=4))
            except DefinitionError as refusal:
                if refusal.code != "request_refused":
                    raise
                refusals.append(refusal)
        raise refusals[0]

    def render(self, prompt: Prompt) -> Rendered:
        if prompt.format == "chat":
            return Rendered(prompt, None, None)
        text, thinking_open = prompt_text(prompt, lambda _: "")
        return Rendered(prompt, text, None, thinking_open)

    def generate(self, request: Request) -> Completion:
        answer = self._answer(request)
        done = answer.completion
        text = done.text
        if request.echoed and request.prompt.prompt.format == "chat":
            text = text.removeprefix(request.prompt.prompt.prefill)
        if answer.stop_string in request.stop and not text.endswith(answer.stop_string):
            text += answer.stop_string
        if any(stop in text for stop in request.stop):
            return replace(done, text=cut_after_stop(text, request.stop), finish_reason="stop")
        return replace(done, text=text)

    def _answer(self, request: Request) -> Answer:
        prompt, sampling = request.prompt.prompt, request.sampling
        body: dict[str, Any] = {
            "model": self._model,
            "max_tokens": request.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            **STREAMING,
        }
        if sampling.seed is not None:
            body["seed"] = sampling.seed
        for name, fields in _EXTRA_SAMPLING.items():
            if getattr(sampling, name) != Sampling.model_fields[name].default:
                body |= dict.fromkeys(fields, getattr(sampling, name))
        # A server drops the stop string. If it will not say which one it met, or whether it met
        # any, the text could not be put right, so the answer runs on and is cut here instead.
        if request.stop and self._reports_stop_string:
            body["stop"] = request.stop
        if self.lane.stop_token_ids:
            body["stop_token_ids"] = self.lane.stop_token_ids
        body["return_token_ids"] = True
        if request.logprobs:
            is_raw = prompt.format == "raw"
            body |= {"logprobs": 1} if is_raw else {"logprobs": True, "top_logprobs": 1}
        if request.cold:
            body |= {"cache_salt": uuid.uuid4().hex, "cache_prompt": False}
        if request.grammar:
            body = merged(body, self._grammar_fields(request.grammar))
        if prompt.format == "raw":
            body["prompt"] = request.prompt.text
            return self._ask("/v1/completions", body, request)
        body["messages"] = messages(prompt)
        if prompt.prefill:
            body["messages"].append({"role": "assistant", "content": prompt.prefill})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        return self._ask("/v1/chat/completions", body, request)

    def _ask(self, path: str, body: dict[str, Any], request: Request) -> Answer:
        reply = self._fields.send(lambda taken: self.complete(path, taken, request), body)
        answer = read_answer(reply)
        logprobs = own_logprobs(reply, answer.completion) if request.logprobs else None
        return replace(answer, completion=replace(answer.completion, logprobs=logprobs))

    def _grammar_fields(self, grammar: Grammar) -> dict[str, Any]:
        if grammar.kind == "json_schema":
            schema = {"name": "answer", "schema": json.loads(grammar.text)}
            return {"response_format": {"type": "json_schema", "json_schema": schema}}
        assert self.regex_field is not None
        text = as_gbnf(grammar) if self.lane.regex_syntax == "gbnf" else grammar.text
        *tables, key = self.regex_field.split(".")
        innermost: dict[str, Any] = {key: text}
        return reduce(lambda inner, name: {name: inner}, reversed(tables), innermost)
