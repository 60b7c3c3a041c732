"""Any OpenAI-compatible server. It keeps its template and tokenizer to itself."""

import json
import uuid
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import merged
from laneproof.definitions.task import Sampling
from laneproof.engines.prompts import messages, prompt_text
from laneproof.engines.protocol import Rendered, Request
from laneproof.engines.servers.dialect import Dialect
from laneproof.engines.servers.endpoint import Endpoint
from laneproof.engines.servers.openai_logprobs import own_logprobs
from laneproof.engines.servers.openai_stream import STREAMING, Answer, read_answer
from laneproof.errors import DefinitionError
from laneproof.grammar.gbnf import regex_to_gbnf
from laneproof.records.attempt import Prompt
from laneproof.worker.tokens import cut_after_stop
from laneproof.worker.wire import Capabilities, Completion, EngineInfo, GrammarKind

# Not in OpenAI's API, so sent only when a task sets them: a strict server refuses the request.
_EXTRA_SAMPLING = {
    "top_k": ["top_k"],
    "min_p": ["min_p"],
    "repetition_penalty": ["repetition_penalty", "repeat_penalty"],
}


class OpenAiDialect(Dialect):
    def __init__(self, lane: Lane, endpoint: Endpoint) -> None:
        super().__init__(lane, endpoint)
        self._model = ""
        self._asks_for_ids = True
        self._names_stops = False

    def meet(self) -> EngineInfo:
        self._model = self.lane.model or self.served_model().id
        greeting = self._greet()
        self._names_stops = greeting.names_stops
        grammars: list[GrammarKind] = ["regex"] if self.lane.regex_field else []
        return EngineInfo(
            mode="unknown",
            mode_evidence="the OpenAI API does not say",
            capabilities=Capabilities(
                grammars=[*grammars, "json_schema"],
                token_ids=greeting.completion.token_ids is not None,
                score=False,
                concurrent=True,
            ),
            model=self._model,
        )

    def _greet(self) -> Answer:
        """Find out what the server will take: token ids are an extra, and it may have no chat."""
        refusals = []
        prompts = [Prompt(user=Dialect.greeting.user), Dialect.greeting]
        for prompt, asks_for_ids in product(prompts, [True, False]):
            self.greeting, self._asks_for_ids = prompt, asks_for_ids
            try:
                return self._answer(Request(self.render(prompt), max_tokens=4))
            except DefinitionError as refusal:
                if refusal.code != "request_refused":
                    raise
                refusals.append(refusal)
        raise refusals[1]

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
            "seed": sampling.seed,
            **STREAMING,
        }
        for name, fields in _EXTRA_SAMPLING.items():
            if getattr(sampling, name) != Sampling.model_fields[name].default:
                body |= dict.fromkeys(fields, getattr(sampling, name))
        # A server drops the stop string. If it will not say which one it met, or whether it met
        # any, the text could not be put right, so the answer runs on and is cut here instead.
        if request.stop and self._names_stops:
            body["stop"] = request.stop
        if self.lane.stop_token_ids:
            body["stop_token_ids"] = self.lane.stop_token_ids
        if self._asks_for_ids:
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
        reply = self.complete(path, body, request)
        answer = read_answer(reply)
        logprobs = own_logprobs(reply, answer.completion) if request.logprobs else None
        return replace(answer, completion=replace(answer.completion, logprobs=logprobs))

    def _grammar_fields(self, grammar: Grammar) -> dict[str, Any]:
        if grammar.kind == "json_schema":
            schema = {"name": "answer", "schema": json.loads(grammar.text)}
            return {"response_format": {"type": "json_schema", "json_schema": schema}}
        assert self.lane.regex_field is not None
        text = regex_to_gbnf(grammar.text) if self.lane.regex_syntax == "gbnf" else grammar.text
        *tables, key = self.lane.regex_field.split(".")
        innermost: dict[str, Any] = {key: text}
        return reduce(lambda inner, name: {name: inner}, reversed(tables), innermost)
