"""llama.cpp's server: its command, and its own endpoints, which take token ids and echo nothing."""

import json
import math
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from pydantic import NonNegativeInt, RootModel, TypeAdapter, ValidationError

from laneproof.definitions.lane import BaseUrl, Deadlines, Lane
from laneproof.engines.answers import Answer, read_answer
from laneproof.engines.chat import Chat
from laneproof.engines.dialect import Tokenized, TokenizingDialect, or_none
from laneproof.engines.endpoint import Endpoint, Reply, cut_short, malformed
from laneproof.engines.events import (
    ServerJson,
    Timings,
    first_token_s,
    holds_nan,
    read_events,
    whole_ids,
)
from laneproof.engines.optional_fields import NO_OTHER_PENALTIES
from laneproof.engines.program import with_libraries
from laneproof.engines.protocol import Rendered, Request, messages, prompt_text
from laneproof.engines.server_engine import (
    ServerCommand,
    as_word,
    option_flags,
)
from laneproof.errors import DefinitionError, EngineError
from laneproof.grammar.gbnf import as_gbnf
from laneproof.processes.log import Log
from laneproof.records.attempt import Prompt
from laneproof.records.scores import TOP_K
from laneproof.worker import provenance
from laneproof.worker.tokens import LOOKS_SPECIAL, cut_after_stop, with_one_bos
from laneproof.worker.wire import (
    EVERY_GRAMMAR,
    Capabilities,
    Completion,
    Counters,
    EngineInfo,
    Features,
    TokenScore,
)

_FINISH_REASONS = {"eos": "stop", "word": "stop", "limit": "length"}
# The server's own flags would otherwise stand, and move tokens that no task asked to have moved.
_NEUTRAL = {
    **NO_OTHER_PENALTIES,
    "dry_multiplier": 0,
    "dynatemp_range": 0,
    "mirostat": 0,
    "top_n_sigma": -1,
    "typical_p": 1,
    "xtc_probability": 0,
}
_GREEDY = {**_NEUTRAL, "temperature": 0, "top_k": 1, "repeat_penalty": 1, "cache_prompt": True}
# Its chat stream has no ids, and takes `logprobs` with tools only under this name.
_CHAT = Chat(whole={"verbose": True}, streamed={"n_probs": 1}, streams_ids=False)
_UNSEEDED = -1
_DEEP_TOP_K = 2048
_LONGEST_CHARACTER = 4
_LONGEST_STRIDE = 48
_USUAL_UBATCH = 512
_CACHED_AS = [("_", "_"), ("--", "/")]


class _SlotSettings(ServerJson):
    n_ctx: int | None = None
    params: dict[str, Any] = {}


class _Props(ServerJson):
    default_generation_settings: _SlotSettings = _SlotSettings()
    total_slots: int | None = None
    model_path: str = ""
    build_info: str | None = None
    bos_token: str = ""
    eos_token: str = ""


class _Slot(ServerJson):
    is_processing: bool
    speculative: bool | None = None


class _Slots(ServerJson, RootModel[list[_Slot]]):
    pass


class _Sampled(ServerJson):
    grammar: str


class _Converted(ServerJson):
    generation_settings: _Sampled


class _Templated(ServerJson):
    prompt: str


class _Detokenized(ServerJson):
    content: str


class _Candidate(ServerJson):
    id: int
    logprob: float


class _Choice(_Candidate):
    top_logprobs: list[_Candidate]

    def logprobs(self) -> dict[int, float]:
        return {candidate.id: candidate.logprob for candidate in self.top_logprobs or [self]}


class _Decoded(ServerJson):
    tokens: list[int]
    completion_probabilities: list[_Choice] = []


class _Event(ServerJson):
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


def converted_schema(base_url: str, schema: str) -> str:
    """The GBNF that a running server makes of a schema. A DefinitionError is its refusal."""
    try:
        TypeAdapter(BaseUrl).validate_python(base_url)
    except ValidationError:
        raise EngineError("write the server's address as http://HOST:PORT") from None
    endpoint = Endpoint(base_url, os.environ.get("LLAMA_API_KEY"), Deadlines(), os.environ)
    body = {"prompt": "a", "n_predict": 1, "json_schema": json.loads(schema)}
    try:
        endpoint.send("/props")
    except DefinitionError as error:
        raise EngineError(str(error)) from None
    reply = endpoint.send("/completion", body)
    try:
        return _Converted.model_validate_json(reply.body).generation_settings.grammar
    except ValidationError:
        raise malformed("no grammar in its settings", bytes(reply.body)) from None


class LlamaDialect(TokenizingDialect):
    request_options = ("enable_prefix_caching",)

    def handshake(self) -> EngineInfo:
        props = self.ask(_Props, "/props")
        self._learn_tokenizer()
        self.generate(Request(self.render(self.test_prompt), max_tokens=1))
        context_length, wanted = props.default_generation_settings.n_ctx, self.lane.model
        unhonoured = {}
        if self.lane.stop_token_ids:
            unhonoured["stop_token_ids"] = "llama.cpp stops only at the end tokens in its GGUF"
        is_another = self.lane.attaches and wanted and not _is_named(props.model_path, wanted)
        return EngineInfo(
            mode="not_applicable",
            mode_evidence="llama.cpp has no compiled or eager mode",
            capabilities=Capabilities(
                grammars=[*EVERY_GRAMMAR],
                token_ids=True,
                score=True,
                concurrent=True,
                top_logprobs=_DEEP_TOP_K,
            ),
            model=props.model_path or None,
            asked_model=wanted if is_another else None,
            settings={
                "n_ctx": context_length,
                "slots": props.total_slots,
                "bits_per_weight": or_none(self._bits_per_weight),
            },
            unhonoured=unhonoured,
            versions={"llama.cpp": props.build_info} if props.build_info else {},
            special_tokens=sorted({props.bos_token, props.eos_token} - {""}),
            context_length=context_length,
            features=self._features(context_length),
            model_sampling={
                name: round(value, 6)
                for name, value in props.default_generation_settings.params.items()
                if name in provenance.SAMPLING_KEYS
            },
        )

    def _features(self, context_length: int | None) -> Features:
        """The server does not tell its batch size, nor whether its slots share one context."""
        slots = self._slots()
        return Features(
            prefix_cache=bool(self.lane.options.get("enable_prefix_caching", True)),
            chunk=self._given("ubatch_size") or self._given("batch_size", _USUAL_UBATCH),
            speculation=slots[0].speculative if slots else None,
            kv_tokens=max(context_length or 0, self._given("ctx_size") or 0) or None,
        )

    def _given(self, name: str, most: int | None = None) -> int | None:
        """An option of a server that laneproof started. `most` is also its default."""
        if self.lane.base_url or self.lane.command:
            return None
        options = {_LLAMA_NAMES.get(own, own): value for own, value in self.lane.options.items()}
        value = options.get(name)
        return min(value, most or value) if isinstance(value, int) and value > 0 else most

    def _slots(self) -> list[_Slot]:
        told = or_none(lambda: self.ask(_Slots, "/slots"))
        return told.root if told else []

    def counters(self) -> Counters:
        """Each answer has its own counts of cached and drafted tokens."""
        slots = self._slots()
        return Counters(running=sum(slot.is_processing for slot in slots) if slots else None)

    def grammar_backend(self, info: EngineInfo) -> str:
        return "gbnf"

    def _bits_per_weight(self) -> float | None:
        weights = self.served_model().meta
        if not (weights and weights.size and weights.n_params):
            return None
        return round(8 * weights.size / weights.n_params, 1)

    def render(self, prompt: Prompt) -> Rendered:
        text, thinking_open = prompt_text(prompt, lambda _: self._template(prompt))
        # In both formats: llama.cpp takes the BOS out of a template and leaves it to the tokenizer.
        return Rendered(prompt, text, with_one_bos(self._bos, self._encode(text)), thinking_open)

    def generate(self, request: Request) -> Completion:
        if request.parses:
            fields = self._body(replace(request, grammar=None))
            del fields["prompt"]
            return self._converse(self._chat, fields, request)
        reply = self.complete("/completion", self._body(request), request)
        events = read_events(reply, _Event).timed
        if not (events and events[-1][1].stop):
            raise cut_short()
        last = events[-1][1]
        streamed, count = self._ids([event for _, event in events]), _ids_due(events)
        ids = whole_ids(streamed, count)
        saw_nan = any(holds_nan(event.completion_probabilities) for _, event in events)
        text = "".join(event.content for _, event in events) + last.stopping_word
        unshown = (token for _, event in events if not event.content for token in event.tokens)
        if ids and any(self._is_hidden(token, ids, last) for token in unshown):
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
            # Past ASCII, the stream may rightly lack ids that could not be recovered.
            streamed_ids=len(streamed) if streamed and not ids and text.isascii() else None,
            text_differs=self._differs(text, ids, request),
            prompt_tokens=last.tokens_evaluated,
            normal_tokens=self._retokenized_length(text),
            cached_tokens=last.timings.cache_n,
            draft_tokens=last.timings.draft_n,
            accepted_draft_tokens=last.timings.draft_n_accepted,
            saw_nan=saw_nan,
            logprobs=_own_logprobs(reply, ids) if request.logprobs and not saw_nan else None,
        )

    @cached_property
    def _chat(self) -> Chat:
        """Older builds give a chat's ids only among log-probabilities, which cost some speed."""
        trial = {"messages": messages(self.test_prompt), "max_tokens": 1, "return_tokens": True}
        reply = self.endpoint.send("/v1/chat/completions", trial | _CHAT.whole)
        if read_answer(reply).completion.token_ids:
            return _CHAT
        return replace(_CHAT, whole=_CHAT.streamed, ids_in=self._ids_shown)

    def _ids_shown(self, answer: Answer) -> list[int] | None:
        """A token that ends inside a character is left out, and its text goes to the next."""
        count, ids = answer.completion.generated_tokens, list[int]()
        for token, text in answer.shown:
            is_whole = len(answer.shown) == count or text.isascii()
            encoded = [] if is_whole else self._encode(text)
            ids += encoded if encoded[-1:] == [token] else [] if token is None else [token]
        return whole_ids(ids, count)

    def _ids(self, events: list[_Event]) -> list[int]:
        """The stream leaves out a token that ends inside a character, but does count it."""
        ids: list[int] = []
        for event in events:
            missing = (event.tokens_predicted or 0) - len(ids) - len(event.tokens)
            text = event.content or events[-1].stopping_word
            encoded = self._encode(text) if missing > 0 and event.tokens else []
            ids += encoded if encoded and encoded[missing:] == event.tokens else event.tokens
        return ids

    def score(self, prompt_ids: list[int], token_ids: list[int], top_k: int) -> list[TokenScore]:
        """There are no prompt logprobs, so decode, and start again wherever the two part."""
        scores: list[TokenScore] = []
        stride = _LONGEST_STRIDE
        while wanted := token_ids[len(scores) :][:stride]:
            context, agreed = prompt_ids + token_ids[: len(scores)], 0
            choices = self._choices(context, wanted, max(top_k, TOP_K))
            for token, choice in zip(wanted, choices, strict=False):
                score = TokenScore.among(choice.logprobs(), token, top_k)
                if choice.top_logprobs and not score.exact:
                    score = self._far_down(context + wanted[:agreed], token, top_k)
                scores.append(score)
                if choice.id != token:
                    break
                agreed += 1
            stride = min(max(2 * agreed, 1), _LONGEST_STRIDE)
        return scores

    def _far_down(self, context: list[int], token: int, top_k: int) -> TokenScore:
        logprobs = self._choices(context, [token], _DEEP_TOP_K)[0].logprobs()
        own = logprobs.get(token, -math.inf)
        rank = sum(other > own for other in logprobs.values()) + 1
        return TokenScore.among(logprobs, token, top_k, rank)

    def _choices(self, context: list[int], wanted: list[int], top_k: int) -> list[_Choice]:
        """Steps from `context`, at least one and up to the first that goes unreported.

        A token that came from a draft is as good as that: it has a made-up probability and no top.
        """
        body = {"prompt": context, "n_probs": top_k, "return_tokens": True, **_GREEDY}
        body["n_predict"] = len(wanted)
        ask = partial(self.ask, _Decoded, "/completion", tokens=len(context) + len(wanted))
        steering = self._steering(wanted)  # which older builds refuse
        decoded = or_none(lambda: ask(body | steering)) if steering else None
        decoded = decoded or or_none(lambda: ask(body))
        steps = (
            zip(decoded.tokens, decoded.completion_probabilities, strict=False) if decoded else ()
        )
        reported = takewhile(lambda step: step[0] == step[1].id and step[1].top_logprobs, steps)
        if choices := [choice for _, choice in reported]:
            return choices
        # A step that ends inside a character goes unreported, and one that begins there gets a 500.
        body |= {"n_predict": 1, "logit_bias": [[self._letter, 1e6]]}
        if choices := self.ask(_Decoded, "/completion", body).completion_probabilities:
            return choices
        raise malformed("no log-probabilities", b"")

    def _steering(self, wanted: list[int]) -> dict[str, str]:
        """A grammar that keeps decoding to these tokens. Log-probabilities are taken before it.

        It may end at any step, since a server aborts when a grammar allows nothing, and it is not
        trusted with tokens that split a character.
        """
        if not (wanted[1:] and self._text_of(tuple(wanted)).isascii()):
            return {}
        return {"grammar": "root ::= " + "".join(f"(<[{t}]> " for t in wanted) + ")?" * len(wanted)}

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
            "seed": _UNSEEDED if sampling.seed is None else sampling.seed,
            **_NEUTRAL,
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
            # All of the text, as the other engines have it. Newer builds refuse -1 for that.
            body["repeat_last_n"] = len(request.prompt.token_ids or ()) + request.max_tokens
        if request.grammar and request.grammar.kind != "json_schema":
            body["grammar"] = as_gbnf(request.grammar)
        elif request.grammar:
            body["json_schema"] = json.loads(request.grammar.text)
        return body

    def _is_hidden(self, token: int, ids: list[int], last: _Event) -> bool:
        """Any other token that comes with no text has had it held back, or lost."""
        is_the_end = last.stop_type == "eos" and token == ids[-1]
        return not is_the_end and bool(LOOKS_SPECIAL.search(self._text_of((token,))))

    def _with_hidden_tokens(self, streamed: str, ids: list[int]) -> str:
        """The stream shows a special token as nothing, and a leaked one has to be seen."""
        decoded = self._text_of(tuple(ids))
        rest = iter(decoded)
        return decoded if all(char in rest for char in streamed) else streamed

    def _template(self, prompt: Prompt) -> str:
        return self.ask(_Templated, "/apply-template", self.template_fields(prompt)).prompt

    def _encode(self, text: str, special: bool = False) -> list[int]:
        return self.ask(Tokenized, "/tokenize", {"content": text, "add_special": special}).tokens

    def _decode(self, ids: tuple[int, ...]) -> str:
        return self.ask(_Detokenized, "/detokenize", {"tokens": ids}).content


def _is_named(path: str, name: str) -> bool:
    """By its file, or by the hub's repository, which the cache writes into the path."""
    in_cache = (name.partition(":")[0].replace("/", joint) + end for joint, end in _CACHED_AS)
    loaded = PurePath(path)
    return PurePath(name).name in (loaded.name, loaded.stem) or (
        "/" in name and any(spelling in path for spelling in in_cache)
    )


def _ids_due(events: Sequence[tuple[float | None, _Event]]) -> int | None:
    """Where the budget ran out inside a character, its pieces are counted but never sent."""
    last, sent = events[-1][1], max((e.tokens_predicted or 0 for _, e in events[:-1]), default=0)
    withheld = (last.tokens_predicted or 0) - sent
    is_cut = last.stop_type == "limit" and sent and 0 < withheld < _LONGEST_CHARACTER
    return sent if is_cut else last.tokens_predicted


def _own_logprobs(reply: Reply, ids: list[int] | None) -> list[tuple[float, float]] | None:
    events = read_events(reply, _Decoded).timed
    choices = [choice for _, event in events for choice in event.completion_probabilities]
    # A token that came from a draft has a made-up probability, and no top log-probabilities.
    if [choice.id for choice in choices if choice.top_logprobs] != ids:
        return None
    return [(choice.logprob, max(choice.logprobs().values())) for choice in choices]


# The flags of `laneproof run` have vLLM's names. None: llama.cpp has nothing of the kind.
_LLAMA_NAMES = {
    "max_model_len": "ctx_size",
    "max_num_batched_tokens": "batch_size",
    "max_num_seqs": "parallel",
    **dict.fromkeys(["dtype", "tensor_parallel_size", "block_size", "enable_chunked_prefill"]),
}


def llama_command(
    lane: Lane, address: list[str], env: Mapping[str, str], _log: Log
) -> ServerCommand:
    program = shutil.which(lane.program or "llama-server", path=env.get("PATH", os.defpath))
    if program is None:
        raise DefinitionError(
            f"lane {lane.name}: there is no program {lane.program or 'llama-server'}; "
            "install llama.cpp, or give its server's path as the lane's `program`"
        )
    model = str(lane.model)
    local = Path(model).exists()
    if not local and model.endswith(".gguf"):
        raise DefinitionError(f"lane {lane.name}: model: there is no file {model}")
    argv, unhonoured = [program, "--model" if local else "--hf-repo", model, *address], {}
    for name, value in lane.options.items():
        if (own := _LLAMA_NAMES.get(name, name)) is None:
            unhonoured[name] = "llama.cpp has no such option"
        elif name not in LlamaDialect.request_options:
            joined = ",".join(map(as_word, value)) if isinstance(value, list) else value
            argv += option_flags({own: joined})
    real = Path(program).resolve()
    found = {"build_sha256": provenance.sha256_files(real.parent.parent, with_libraries(real))}
    return ServerCommand(argv, env, unhonoured, lambda: found)
