"""SGLang's server: its command, and its own `/generate`, which takes and gives token ids."""

import math
import secrets
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ConfigDict

from laneproof.definitions.lane import Lane
from laneproof.engines.answers import SGLANG_NAN
from laneproof.engines.chat import Chat
from laneproof.engines.dialect import Tokenized, TokenizingDialect
from laneproof.engines.endpoint import Endpoint, cut_short, malformed
from laneproof.engines.events import Count, ServerJson, first_token_s, read_events, whole_ids
from laneproof.engines.protocol import Rendered, Request, prompt_text
from laneproof.engines.server_engine import ServerCommand, option_flags
from laneproof.engines.worker_engine import identify, lane_python, package_folder
from laneproof.errors import DefinitionError, EngineError, TransientError
from laneproof.grammar.gbnf import as_gbnf
from laneproof.processes.log import Log
from laneproof.records.attempt import Prompt
from laneproof.worker.tokens import with_one_bos
from laneproof.worker.vllm_settings import SCORING_CHUNK, TRIAL_TOKENS
from laneproof.worker.wire import (
    EVERY_GRAMMAR,
    Capabilities,
    Completion,
    Counters,
    EngineInfo,
    Features,
    ResolvedMode,
    TokenScore,
)

# The resolved settings worth recording. The others include ports, and a seed for each launch.
_RECORDED = """dtype quantization device context_length page_size tp_size pp_size
    dp_size ep_size chunked_prefill_size disable_radix_cache disable_overlap_schedule
    attention_backend sampling_backend grammar_backend moe_runner_backend reasoning_parser
    enable_torch_compile enable_deterministic_inference speculative_algorithm
    speculative_num_draft_tokens""".split()  # noqa: SIM905
_UNDER_VLLMS_NAMES = {"cache_dtype": "kv_cache_dtype", "max_num_seqs": "max_running_requests"}
# It refuses to stream a chat's ids.
_CHAT = Chat(whole={"return_token_ids": True}, streamed={"logprobs": True}, streams_ids=False)
_IN_A_CHAT = {"max_new_tokens": "max_tokens", "sampling_seed": "seed"}
_NOT_IN_A_CHAT = {"no_stop_trim", "skip_special_tokens", "spaces_between_special_tokens"}
_COUNTERS = {"sglang:num_running_reqs": "running", "sglang:num_retracted_requests": "preemptions"}

_Entry = tuple[float | None, Count, str | None]
"""A log-probability, which is null if it is not finite, and its token's id and text."""


class _Phase(ServerJson):
    backend: str | None = None
    bs: list[int] | None = None


class _ServerInfo(ServerJson):
    model_config = ConfigDict(extra="allow")

    version: str
    max_req_input_len: int | None = None
    max_total_num_tokens: int | None = None
    incremental_streaming_output: bool = False
    cuda_graph_config: dict[str, _Phase] | None = None


class _ModelInfo(ServerJson):
    model_path: str


class _Detokenized(ServerJson):
    text: str


class _Finish(ServerJson):
    type: str
    matched: Any = None
    message: str | None = None
    status_code: int | None = None


class _Meta(ServerJson):
    finish_reason: _Finish | None = None
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    cached_tokens: Count | None = None
    spec_num_proposed_drafts: Count | None = None
    spec_num_correct_drafts: Count | None = None
    input_token_logprobs: list[_Entry] | None = None
    input_top_logprobs: list[list[_Entry] | None] | None = None
    output_token_logprobs: list[_Entry] | None = None
    output_top_logprobs: list[list[_Entry] | None] | None = None


class _Event(ServerJson):
    text: str
    output_ids: list[Count]
    meta_info: _Meta


class SglangDialect(TokenizingDialect):
    def __init__(self, lane: Lane, endpoint: Endpoint) -> None:
        super().__init__(lane, endpoint)
        self._streams = self._is_deterministic = False

    def handshake(self) -> EngineInfo:
        told, model = self.ask(_ServerInfo, "/server_info"), self.ask(_ModelInfo, "/model_info")
        # Otherwise each event repeats the whole answer, and a long one takes megabytes.
        self._streams = told.incremental_streaming_output
        self._learn_tokenizer()
        before = self._decode_passes()
        self.generate(Request(self.render(self.test_prompt), TRIAL_TOKENS, ignore_eos=True))
        passes = {kind: count - before[kind] for kind, count in self._decode_passes().items()}
        arguments, phases = told.model_extra or {}, told.cuda_graph_config or {}
        settings = {name: arguments[name] for name in _RECORDED if name in arguments}
        self._is_deterministic = bool(settings.get("enable_deterministic_inference"))
        settings |= {name: arguments.get(own) for name, own in _UNDER_VLLMS_NAMES.items()}
        settings |= {f"cuda_graph_config.{name}": phase.backend for name, phase in phases.items()}
        return EngineInfo(
            capabilities=Capabilities(
                grammars=[*EVERY_GRAMMAR], token_ids=True, score=True, concurrent=True
            ),
            model=model.model_path,
            asked_model=self.asked_instead_of(model.model_path),
            settings=settings,
            versions={"sglang": told.version},
            context_length=told.max_req_input_len,  # so that any output can also be scored
            features=_features(told, settings),
            **_mode(settings, passes),
        )

    def _decode_passes(self) -> dict[str, int]:
        """With a graph and without. Both are 0 unless the server has --enable-metrics."""
        samples = self.metrics("sglang:cuda_graph_passes_total")
        return {
            kind: sum(int(s.value) for s in samples if s.labels.get("mode") == f"decode_{kind}")
            for kind in ("cuda_graph", "none")
        }

    def counters(self) -> Counters:
        """Each answer has its own counts of cached and drafted tokens."""
        return Counters.of(((s.name, s.value) for s in self.metrics(*_COUNTERS)), _COUNTERS)

    def grammar_backend(self, info: EngineInfo) -> str | None:
        return info.settings.get("grammar_backend")

    def render(self, prompt: Prompt) -> Rendered:
        text, thinking_open = prompt_text(prompt, lambda _: self._template(prompt))
        ids = with_one_bos(self._bos if prompt.format == "raw" else [], self._encode(text))
        return Rendered(prompt, text, ids, thinking_open)

    def generate(self, request: Request) -> Completion:
        if request.parses:
            return self._converse(_CHAT, self._chat_fields(request), request)
        reply = self.complete("/generate", self._body(request), request)
        timed = read_events(reply, _Event).timed
        events = [event for _, event in timed]
        finish, meta = _finish(events), events[-1].meta_info
        ids = [token for event in events for token in event.output_ids]
        text = "".join(event.text for event in events)
        if request.stop and isinstance(finish.matched, int):
            # Keeping stop strings keeps the end token's text as well.
            text = text.removesuffix(self._text_of((finish.matched,)))
        own = [p for e in events for p, _, _ in e.meta_info.output_token_logprobs or ()]
        tops = [top or [] for e in events for top in e.meta_info.output_top_logprobs or ()]
        pairs = [
            (p, max([p, *(best for best, _, _ in top if best is not None)]))
            for p, top in zip(own, tops, strict=False)
            if p is not None
        ]
        arrivals = [at for at, event in timed if at is not None and event.output_ids]
        return Completion(
            text=text,
            token_ids=whole_ids(ids, meta.completion_tokens),
            generated_tokens=meta.completion_tokens,
            streamed_ids=len(ids) if ids and len(ids) != meta.completion_tokens else None,
            text_differs=self._differs(text, whole_ids(ids, meta.completion_tokens), request),
            finish_reason=finish.type,
            started_at=reply.started_at,
            elapsed_s=reply.elapsed_s,
            first_token_s=first_token_s(arrivals, len(ids)),
            prompt_tokens=meta.prompt_tokens,
            normal_tokens=self._retokenized_length(text),
            cached_tokens=meta.cached_tokens,
            draft_tokens=meta.spec_num_proposed_drafts,
            accepted_draft_tokens=meta.spec_num_correct_drafts,
            saw_nan=finish.matched == SGLANG_NAN or None in own,
            logprobs=pairs if request.logprobs and len(pairs) == len(ids) else None,
        )

    def _body(self, request: Request) -> dict[str, Any]:
        sampling, seed = request.sampling, request.sampling.seed
        if seed is None and self._is_deterministic:  # or all such requests would get the seed 42
            seed = secrets.randbits(63)
        # Every sampler is set, or the model's generation_config could stand in for it.
        params: dict[str, Any] = {
            "max_new_tokens": request.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k if sampling.top_k > 0 else -1,
            "min_p": sampling.min_p,
            "repetition_penalty": sampling.repetition_penalty,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "sampling_seed": seed,
            "stop": request.stop,
            "stop_token_ids": [] if request.ignore_eos else self.lane.stop_token_ids,
            "ignore_eos": request.ignore_eos,
            "no_stop_trim": bool(request.stop),
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        }
        if (grammar := request.grammar) and grammar.kind in ("regex", "json_schema"):
            params[grammar.kind] = grammar.text
        elif grammar:
            params["ebnf"] = as_gbnf(grammar)
        body = {"input_ids": request.prompt.token_ids, "sampling_params": params}
        extra = {"return_logprob": True, "top_logprobs_num": 1} if request.logprobs else {}
        salt = {"cache_salt": uuid.uuid4().hex} if request.cold else {}
        return {**body, "stream": self._streams, **extra, **salt}

    def _chat_fields(self, request: Request) -> dict[str, Any]:
        body = self._body(replace(request, grammar=None))
        params = body["sampling_params"] | {key: body[key] for key in body.keys() & {"cache_salt"}}
        return {_IN_A_CHAT.get(k, k): v for k, v in params.items() if k not in _NOT_IN_A_CHAT}

    def score(self, prompt_ids: list[int], token_ids: list[int], top_k: int) -> list[TokenScore]:
        ids = prompt_ids + token_ids
        body = {
            "input_ids": ids,
            "sampling_params": {"max_new_tokens": 1, "temperature": 0},
            "return_logprob": True,
            "logprob_start_len": len(prompt_ids) - 1,  # whose own entry is null
            "top_logprobs_num": top_k,
            "cache_salt": uuid.uuid4().hex,  # a score must not rest on what was cached
        }
        event = self.ask(_Event, "/generate", body, len(ids))
        _finish([event])
        own, tops = event.meta_info.input_token_logprobs, event.meta_info.input_top_logprobs
        if not (own and tops and len(own) == len(tops)) or [i for _, i, _ in own[1:]] != token_ids:
            raise malformed("log-probabilities for other tokens than those to score", b"")
        return [
            TokenScore.among(_by_token([*(top or ()), entry]), entry[1], top_k)
            for entry, top in zip(own[1:], tops[1:], strict=True)
        ]

    def _template(self, prompt: Prompt) -> str:
        body = self.template_fields(prompt)
        return self._decode(tuple(self.ask(Tokenized, "/tokenize", body).tokens))

    def _encode(self, text: str, special: bool = False) -> list[int]:
        body = {"prompt": text, "add_special_tokens": special}
        return self.ask(Tokenized, "/tokenize", body).tokens

    def _decode(self, ids: tuple[int, ...]) -> str:
        body = {"tokens": ids, "skip_special_tokens": False}
        return self.ask(_Detokenized, "/detokenize", body).text


def _by_token(entries: list[_Entry]) -> dict[int, float]:
    return {token: math.nan if logprob is None else logprob for logprob, token, _ in entries}


def _finish(events: list[_Event]) -> _Finish:
    """A request that is turned down once it is queued, as for its grammar, ends as aborted."""
    if not (events and (finish := events[-1].meta_info.finish_reason)):
        raise cut_short()
    if finish.type != "abort":
        return finish
    said = f"the server aborted the request: {finish.message}"
    if finish.status_code == 400:
        raise EngineError(said, code="request_refused")
    raise TransientError(said, code="stream_error")


def _features(told: _ServerInfo, settings: Mapping[str, Any]) -> Features:
    chunk, decode = (
        settings.get("chunked_prefill_size"),
        (told.cuda_graph_config or {}).get("decode"),
    )
    return Features(
        capture_sizes=(decode and decode.bs) or [],
        prefix_cache=not settings.get("disable_radix_cache"),
        block_size=settings.get("page_size"),
        chunk=chunk and max(chunk, 0),  # -1 turns it off
        speculation=bool(settings.get("speculative_algorithm")),
        kv_tokens=told.max_total_num_tokens,
        preempts=True,
    )


def _mode(settings: Mapping[str, Any], passes: Mapping[str, int]) -> dict[str, Any]:
    """The fields of `EngineInfo` about graphs. SGLang compiles a step only as it captures it."""
    backend = settings.get("cuda_graph_config.decode")
    replayed, counted = passes["cuda_graph"], sum(passes.values())
    is_planned = backend not in (None, "disabled")
    mode: ResolvedMode = "eager" if counted or backend else "unknown"
    if replayed or (is_planned and not counted):
        mode = "graph"
    if settings.get("device") == "cpu" and mode == "graph":
        mode = "cudagraph_none" if settings.get("enable_torch_compile") else "eager"
    how = f"{replayed} of {counted} steps replayed" if counted else "no count: use --enable-metrics"
    return {
        "mode": mode,
        "mode_evidence": f"SGLang reports {backend or 'no'} graphs for decoding, and {how}",
        "graphs_assumed": mode == "graph" and not counted,
        "graphs_cut_to": "disabled" if is_planned and counted and not replayed else None,
    }


# The flags of `laneproof run` have vLLM's names. None: SGLang has nothing of the kind.
_SGLANG_NAMES = {
    "max_model_len": "context_length",
    "max_num_batched_tokens": "chunked_prefill_size",
    "max_num_seqs": "max_running_requests",
    "tensor_parallel_size": "tp_size",
    "block_size": "page_size",
    "enable_chunked_prefill": None,
}
_NO_GRAPHS = {"cuda_graph_backend_decode": "disabled", "cuda_graph_backend_prefill": "disabled"}


def sglang_command(
    lane: Lane, address: list[str], env: Mapping[str, str], log: Log
) -> ServerCommand:
    python, activated = lane_python(lane, env)
    if package_folder(python, "sglang", activated) is None:
        raise DefinitionError(
            f"lane {lane.name}: {python} has no SGLang; point --python at an environment that has"
        )
    options: dict[str, object] = {"enable_metrics": True, "incremental_streaming_output": True}
    unhonoured = {}
    for name, value in lane.options.items():
        if name == "enable_prefix_caching":
            options["disable_radix_cache"] = not value
        elif own := _SGLANG_NAMES.get(name, name):
            options[own] = value
        else:
            unhonoured[name] = "SGLang has no such option"
    options |= _NO_GRAPHS if lane.mode in ("eager", "cudagraph_none") else {}
    if lane.is_scoring:  # this slices only the logits of a prompt that is being scored
        activated.setdefault("SGLANG_LOGPROB_CHUNK_SIZE", str(SCORING_CHUNK))
    # Its switches are off unless given, and have no --no- form.
    flags = option_flags({name: value for name, value in options.items() if value is not False})
    argv = [python, "-m", "sglang.launch_server", "--model-path", str(lane.model), *address, *flags]
    return ServerCommand(argv, activated, unhonoured, lambda: identify("sglang", lane, env, log))
