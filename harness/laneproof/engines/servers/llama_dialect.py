"""llama.cpp's server, on its own endpoints, which take token ids and echo nothing."""

import json
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from pydantic import NonNegativeInt

from laneproof.definitions.lane import Lane
from laneproof.engines.prompts import Messages, prompt_text
from laneproof.engines.protocol import Rendered, Request
from laneproof.engines.servers import faults
from laneproof.engines.servers.dialect import Dialect, Tokenized, if_known
from laneproof.engines.servers.endpoint import Endpoint
from laneproof.engines.servers.events import Timings, Wire, holds_nan, read_events, whole_ids
from laneproof.grammar.gbnf import regex_to_gbnf
from laneproof.records.attempt import Prompt
from laneproof.worker.tokens import cut_after_stop, with_one_bos
from laneproof.worker.wire import Capabilities, Completion, EngineInfo

_FINISH_REASONS = {"eos": "stop", "word": "stop", "limit": "length"}


class _Slot(Wire):
    n_ctx: int | None = None


class _Props(Wire):
    default_generation_settings: _Slot = _Slot()
    total_slots: int | None = None
    model_path: str = ""
    build_info: str | None = None
    bos_token: str = ""
    eos_token: str = ""


class _Templated(Wire):
    prompt: str


class _Detokenized(Wire):
    content: str


class _Event(Wire):
    content: str
    stop: bool
    tokens: list[int] = []
    completion_probabilities: Any = None
    stop_type: str | None = None
    stopping_word: str = ""
    truncated: bool = False
    tokens_predicted: NonNegativeInt | None = None
    tokens_evaluated: NonNegativeInt | None = None
    timings: Timings = Timings()


class LlamaDialect(Dialect):
    def __init__(self, lane: Lane, endpoint: Endpoint) -> None:
        super().__init__(lane, endpoint)
        self._bos: list[int] = []
        self._spell = lru_cache(256)(self._decode)
        self._normal_tokens = lru_cache(256)(lambda text: len(self._encode(text)))

    def meet(self) -> EngineInfo:
        props = self.ask(_Props, "/props")
        plain, begun = self._encode("a"), self._encode("a", special=True)
        self._bos = begun[:1] if begun[:1] != plain[:1] else []
        self.generate(Request(self.render(self.greeting), max_tokens=1))
        context_length, wanted = props.default_generation_settings.n_ctx, self.lane.model
        unhonoured = {}
        if self.lane.stop_token_ids:
            unhonoured["stop_token_ids"] = "llama.cpp stops only at the end tokens in its GGUF"
        if self.lane.attaches and wanted and PurePath(wanted).name not in props.model_path:
            unhonoured["model"] = f"the server has loaded {props.model_path}"
        return EngineInfo(
            mode="not_applicable",
            mode_evidence="llama.cpp has no compiled or eager mode",
            capabilities=Capabilities(
                grammars=["regex", "json_schema"], token_ids=True, score=False, concurrent=True
            ),
            model=props.model_path or None,
            settings={"n_ctx": context_length, "slots": props.total_slots},
            unhonoured=unhonoured,
            versions={"llama.cpp": props.build_info} if props.build_info else {},
            special_tokens=sorted({props.bos_token, props.eos_token} - {""}),
            context_length=context_length,
        )

    def render(self, prompt: Prompt) -> Rendered:
        text, thinking_open = prompt_text(prompt, self._template)
        # In both formats: llama.cpp takes the BOS out of a template and leaves it to the tokenizer.
        return Rendered(prompt, text, with_one_bos(self._bos, self._encode(text)), thinking_open)

    def generate(self, request: Request) -> Completion:
        reply = self.complete("/completion", self._body(request), request)
        events = read_events(reply, _Event).timed
        if not (events and events[-1][1].stop):
            raise faults.cut_short()
        last = events[-1][1]
        ids = whole_ids([i for _, event in events for i in event.tokens], last.tokens_predicted)
        text = "".join(event.content for _, event in events) + last.stopping_word
        if ids and any(event.tokens and not event.content for _, event in events):
            text = self._with_hidden_tokens(text, ids[:-1] if last.stop_type == "eos" else ids)
        text = cut_after_stop(text, request.stop)
        stop_type = "limit" if last.truncated else last.stop_type
        return Completion(
            text=text,
            token_ids=ids,
            generated_tokens=last.tokens_predicted,
            finish_reason=_FINISH_REASONS.get(stop_type or "", stop_type),
            started_at=reply.started_at,
            elapsed_s=reply.elapsed_s,
            first_token_s=next((at for at, e in events if e.content or e.tokens), None),
            prompt_tokens=last.tokens_evaluated,
            normal_tokens=if_known(lambda: self._normal_tokens(text)),
            cached_tokens=last.timings.cache_n,
            draft_tokens=last.timings.draft_n,
            accepted_draft_tokens=last.timings.draft_n_accepted,
            saw_nan=any(holds_nan(event.completion_probabilities) for _, event in events),
        )

    def _body(self, request: Request) -> dict[str, Any]:
        sampling = request.sampling
        caching = self.lane.options.get("enable_prefix_caching", True)
        # Every sampler is set, for the server's own defaults are not neutral.
        body: dict[str, Any] = {
            "prompt": request.prompt.token_ids,
            "n_predict": request.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": max(sampling.top_k, 0),
            "min_p": sampling.min_p,
            "repeat_penalty": sampling.repetition_penalty,
            "seed": sampling.seed,
            "stop": request.stop,
            "cache_prompt": bool(caching) and not request.cold,
            "return_tokens": True,
            "stream": True,
        }
        if sampling.repetition_penalty != 1:
            body["repeat_last_n"] = -1  # the whole context, as the other engines have it
        if request.grammar and request.grammar.kind == "regex":
            body["grammar"] = regex_to_gbnf(request.grammar.text)
        elif request.grammar:
            body["json_schema"] = json.loads(request.grammar.text)
        return body

    def _with_hidden_tokens(self, streamed: str, ids: list[int]) -> str:
        """The stream shows a special token as nothing, and a leaked one has to be seen."""
        spelled = self._spell(tuple(ids))
        rest = iter(spelled)
        return spelled if all(char in rest for char in streamed) else streamed

    def _template(self, messages: Messages) -> str:
        body = {"messages": messages, **self.template_fields()}
        return self.ask(_Templated, "/apply-template", body).prompt

    def _encode(self, text: str, special: bool = False) -> list[int]:
        return self.ask(Tokenized, "/tokenize", {"content": text, "add_special": special}).tokens

    def _decode(self, ids: tuple[int, ...]) -> str:
        return self.ask(_Detokenized, "/detokenize", {"tokens": ids}).content
