"""The dialect for any server that has the OpenAI API.

Such a server keeps its chat template and its tokenizer to itself.
"""

import json
import uuid
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import merged
from laneproof.definitions.task import THINKING_TAG, Sampling
from laneproof.engines.answers import Answer, own_logprobs, read_answer
from laneproof.engines.chat import STREAMING, Chat
from laneproof.engines.dialect import Dialect, or_none
from laneproof.engines.endpoint import Endpoint, Reply
from laneproof.engines.optional_fields import OptionalFields
from laneproof.engines.protocol import Rendered, Request, messages, prompt_text
from laneproof.errors import DefinitionError
from laneproof.grammar.gbnf import as_gbnf
from laneproof.records.attempt import Prompt
from laneproof.worker.tokens import cut_after_stop
from laneproof.worker.wire import Capabilities, Completion, EngineInfo, GrammarKind

_CHAT_PATH, _CHAT = "/v1/chat/completions", Chat(whole={}, streamed={})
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
        self._reports_stop_string = self._always_thinks = False

    def handshake(self) -> EngineInfo:
        self._model = self.lane.model or self.served_model().id
        first = self._first_answer()
        self._reports_stop_string = first.reports_stop_string
        said = first.completion
        self._always_thinks = bool(said.reasoning or THINKING_TAG.match(said.text.lstrip()))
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
            # Its thinking cannot be closed from here, and a reference must be shown the same.
            thinks = {"keep_thinking": True} if self._always_thinks and not prompt.prefill else {}
            return Rendered(prompt.model_copy(update=thinks), None, None)
        text, thinking_open = prompt_text(prompt, lambda _: "")
        return Rendered(prompt, text, None, thinking_open)

    def generate(self, request: Request) -> Completion:
        if conversation := request.prompt.prompt.conversation:
            stop = {"stop": request.stop} if request.stop else {}
            body = self._body(request) | conversation.body() | stop
            return _CHAT.ask(partial(self._post, _CHAT_PATH, request=request), body, request)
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

    def _body(self, request: Request) -> dict[str, Any]:
        prompt, sampling = request.prompt.prompt, request.sampling
        body: dict[str, Any] = {
            "model": self._model,
            "max_tokens": request.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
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
        return body

    def _answer(self, request: Request) -> Answer:
        prompt, body = request.prompt.prompt, self._body(request) | STREAMING
        if request.grammar:
            body = merged(body, self._grammar_fields(request.grammar))
        if prompt.format == "raw":
            body["prompt"] = request.prompt.text
            return self._ask("/v1/completions", body, request)
        body["messages"] = messages(prompt)
        if prompt.prefill:
            body["messages"].append({"role": "assistant", "content": prompt.prefill})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        return self._ask(_CHAT_PATH, body, request)

    def _post(self, path: str, body: dict[str, Any], request: Request) -> Reply:
        return self._fields.send(lambda taken: self.complete(path, taken, request), body)

    def _ask(self, path: str, body: dict[str, Any], request: Request) -> Answer:
        reply = self._post(path, body, request)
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
