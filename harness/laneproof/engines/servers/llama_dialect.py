"""llama.cpp's server, on its own endpoints, which take token ids and echo nothing."""

import json
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from pydantic import NonNegativeInt

from laneproof.engines.prompts import Messages, prompt_text
from laneproof.engines.protocol import Rendered, Request
from laneproof.engines.servers import faults
from laneproof.engines.servers.dialect import if_known
from laneproof.engines.servers.endpoint import Reply
from laneproof.engines.servers.events import (
    Timings,
    Wire,
    first_token_s,
    holds_nan,
    read_events,
    whole_ids,
)
from laneproof.engines.servers.tokenizing import Tokenized, TokenizingDialect
from laneproof.grammar.gbnf import regex_to_gbnf
from laneproof.records.attempt import Prompt
from laneproof.worker.tokens import cut_after_stop, with_one_bos
from laneproof.worker.wire import Capabilities, Completion, EngineInfo, TokenScore

_FINISH_REASONS = {"eos": "stop", "word": "stop", "limit": "length"}
_GREEDY = {"temperature": 0, "repeat_penalty": 1, "cache_prompt": True}
_FIRST_STRIDE = 8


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


class _Candidate(Wire):
    id: int
    logprob: float


class _Choice(_Candidate):
    top_logprobs: list[_Candidate]

    def logprobs(self) -> dict[int, float]:
        return {candidate.id: candidate.logprob for candidate in [*self.top_logprobs, self]}


class _Decoded(Wire):
    tokens: list[int]
    completion_probabilities: list[_Choice] = []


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


class LlamaDialect(TokenizingDialect):
    def meet(self) -> EngineInfo:
        props = self.ask(_Props, "/props")
        self._meet_tokenizer()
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
                grammars=["regex", "json_schema"], token_ids=True, score=True, concurrent=True
            ),
            model=props.model_path or None,
            settings={
                "n_ctx": context_length,
                "slots": props.total_slots,
                "bits_per_weight": if_known(self._bits_per_weight),
            },
            unhonoured=unhonoured,
            versions={"llama.cpp": props.build_info} if props.build_info else {},
            special_tokens=sorted({props.bos_token, props.eos_token} - {""}),
            context_length=context_length,
        )

    def _bits_per_weight(self) -> float | None:
        weights = self.served_model().meta
        if not (weights and weights.size and weights.n_params):
            return None
        return round(8 * weights.size / weights.n_params, 1)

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
        ids = whole_ids(self._ids([event for _, event in events]), last.tokens_predicted)
        saw_nan = any(holds_nan(event.completion_probabilities) for _, event in events)
        text = "".join(event.content for _, event in events) + last.stopping_word
        if ids and any(event.tokens and not event.content for _, event in events):
            text = self._with_hidden_tokens(text, ids[:-1] if last.stop_type == "eos" else ids)
        text = cut_after_stop(text, request.stop)
        arrivals = [at for at, e in events if at is not None and (e.content or e.tokens)]
        stop_type = "limit" if last.truncated else last.stop_type
        return Completion(
            text=text,
            token_ids=ids,
            generated_tokens=last.tokens_predicted,
            finish_reason=_FINISH_REASONS.get(stop_type or "", stop_type),
            started_at=reply.started_at,
            elapsed_s=reply.elapsed_s,
            first_token_s=first_token_s(arrivals, last.tokens_predicted or 0),
            prompt_tokens=last.tokens_evaluated,
            normal_tokens=self._normal_tokens(text),
            cached_tokens=last.timings.cache_n,
            draft_tokens=last.timings.draft_n,
            accepted_draft_tokens=last.timings.draft_n_accepted,
            saw_nan=saw_nan,
            logprobs=_own_logprobs(reply, ids) if request.logprobs and not saw_nan else None,
        )

    def _ids(self, events: list[_Event]) -> list[int]:
        """The stream leaves out a token that ends inside a character, but does count it."""
        ids: list[int] = []
        for event in events:
            missing = (event.tokens_predicted or 0) - len(ids) - len(event.tokens)
            text = event.content or events[-1].stopping_word
            spelled = self._encode(text) if missing > 0 and event.tokens else []
            ids += spelled if spelled and spelled[missing:] == event.tokens else event.tokens
        return ids

    def score(self, prompt_ids: list[int], token_ids: list[int], top_k: int) -> list[TokenScore]:
        """There are no prompt logprobs, so decode, and start again wherever the two part."""
        scores: list[TokenScore] = []
        stride = _FIRST_STRIDE
        while wanted := token_ids[len(scores) :][:stride]:
            context = prompt_ids + token_ids[: len(scores)]
            agreed = 0
            for token, choice in zip(
                wanted, self._choices(context, len(wanted), top_k), strict=False
            ):
                scores.append(TokenScore.among(choice.logprobs(), token, top_k))
                if choice.id != token:
                    break
                agreed += 1
            stride = max(2 * agreed, 1)
        return scores

    def _choices(self, context: list[int], count: int, top_k: int) -> list[_Choice]:
        """Greedy steps from `context`, at least one and up to the first that goes unreported."""
        body = {"prompt": context, "n_probs": top_k, "return_tokens": True, **_GREEDY}
        decoded = if_known(lambda: self.ask(_Decoded, "/completion", body | {"n_predict": count}))
        steps = (
            zip(decoded.tokens, decoded.completion_probabilities, strict=False) if decoded else ()
        )
        if choices := [choice for _, choice in takewhile(lambda s: s[0] == s[1].id, steps)]:
            return choices
        # A step that ends inside a character goes unreported, and one that begins there gets a 500.
        body |= {"n_predict": 1, "logit_bias": [[self._letter, 1e6]]}
        if choices := self.ask(_Decoded, "/completion", body).completion_probabilities:
            return choices
        raise faults.malformed("no log-probabilities", b"")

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
        if request.logprobs:
            body["n_probs"] = 1
        if request.ignore_eos:
            body["ignore_eos"] = True
        if sampling.repetition_penalty != 1:
            body["repeat_last_n"] = -1  # the whole context, as the other engines have it
        if request.grammar and request.grammar.kind == "regex":
            body["grammar"] = regex_to_gbnf(request.grammar.text)
        elif request.grammar:
            body["json_schema"] = json.loads(request.grammar.text)
        return body

    def _with_hidden_tokens(self, streamed: str, ids: list[int]) -> str:
        """The stream shows a special token as nothing, and a leaked one has to be seen."""
        spelled = self._text_of(tuple(ids))
        rest = iter(spelled)
        return spelled if all(char in rest for char in streamed) else streamed

    def _template(self, messages: Messages) -> str:
        body = {"messages": messages, **self.template_fields()}
        return self.ask(_Templated, "/apply-template", body).prompt

    def _encode(self, text: str, special: bool = False) -> list[int]:
        return self.ask(Tokenized, "/tokenize", {"content": text, "add_special": special}).tokens

    def _decode(self, ids: tuple[int, ...]) -> str:
        return self.ask(_Detokenized, "/detokenize", {"tokens": ids}).content


def _own_logprobs(reply: Reply, ids: list[int] | None) -> list[tuple[float, float]] | None:
    events = read_events(reply, _Decoded).timed
    choices = [choice for _, event in events for choice in event.completion_probabilities]
    # A token that came from a draft has a made-up probability, and no rivals.
    if [choice.id for choice in choices if choice.top_logprobs] != ids:
        return None
    return [(choice.logprob, max(choice.logprobs().values())) for choice in choices]
