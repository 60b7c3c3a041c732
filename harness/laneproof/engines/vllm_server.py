"""vLLM's server: its command, and its dialect, which sends token ids so that the prompt is ours."""

import json
import os
import re
import threading
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from laneproof.definitions.lane import Lane
from laneproof.engines.answers import own_logprobs, read_answer
from laneproof.engines.chat import STREAMING, Chat
from laneproof.engines.dialect import Tokenized, TokenizingDialect, or_none
from laneproof.engines.endpoint import Endpoint, Reply, malformed
from laneproof.engines.events import ServerJson, parse
from laneproof.engines.optional_fields import NO_OTHER_PENALTIES
from laneproof.engines.protocol import Rendered, Request, prompt_text
from laneproof.engines.server_engine import ServerCommand, option_flags
from laneproof.engines.worker_engine import (
    identify,
    lane_python,
    missing_extra,
    package_folder,
)
from laneproof.processes.log import Log
from laneproof.records.attempt import Prompt
from laneproof.worker import vllm_settings
from laneproof.worker.tokens import LOOKS_SPECIAL, with_one_bos
from laneproof.worker.wire import (
    EVERY_GRAMMAR,
    VLLM_GRAMMAR_FIELDS,
    Capabilities,
    Completion,
    Counters,
    EngineInfo,
    Features,
    TokenScore,
)

_COMPILE_MODES = {0: "NONE", 1: "STOCK_TORCH_COMPILE", 2: "DYNAMO_TRACE_ONCE", 3: "VLLM_COMPILE"}
_CUDAGRAPH_MODES = {
    "0": "NONE",
    "1": "PIECEWISE",
    "2": "FULL",
    "[2, 0]": "FULL_DECODE_ONLY",
    "[2, 1]": "FULL_AND_PIECEWISE",
}
_CHAT = Chat(whole={"return_token_ids": True}, streamed={"return_token_ids": True})


class _Detokenized(ServerJson):
    prompt: str


class _Version(ServerJson):
    version: str


class _ServerInfo(ServerJson):
    vllm_config: dict[str, Any]


class _Ranks(ServerJson):
    results: list[vllm_settings.Rank]


class _Next(ServerJson):
    top_logprobs: list[dict[str, float]]


class _Scored(ServerJson):
    prompt_logprobs: list[dict[int, tuple[float, int | None]]]
    """Each token's log-probability and rank."""
    logprobs: _Next | None = None


def _as_pair(table: dict[str, Any]) -> object:
    return (table["logprob"], table.get("rank")) if "logprob" in table else table


def _read_scores(reply: Reply, skipped: int) -> _Scored:
    """vLLM also scores the `skipped` tokens of the prompt, at 1.5 kB each. None is kept."""
    if reply.fault:
        raise reply.fault
    try:
        whole = json.loads(reply.body, object_hook=_as_pair)
        (choice,) = whole["choices"]
        del choice["prompt_logprobs"][:skipped]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise malformed("no prompt log-probabilities", bytes(reply.body[:200])) from None
    return parse(_Scored, json.dumps(choice).encode())


class VllmDialect(TokenizingDialect):
    def __init__(self, lane: Lane, endpoint: Endpoint) -> None:
        super().__init__(lane, endpoint)
        self._model = ""
        self._context_length: int | None = None
        self._drafts: tuple[int, int] | None = None
        self._counting = threading.Lock()

    def handshake(self) -> EngineInfo:
        model = self.served_model()
        self._model, self._context_length = model.id, model.max_model_len
        self._learn_tokenizer()
        self.generate(Request(self.render(self.test_prompt), max_tokens=1))
        self._drafts = self._draft_totals()
        version = or_none(lambda: self.ask(_Version, "/version").version)
        info = EngineInfo(
            mode="unknown",
            mode_evidence="the server has no /server_info; start it with VLLM_SERVER_DEV_MODE=1",
            capabilities=Capabilities(
                grammars=[*EVERY_GRAMMAR], token_ids=True, score=True, concurrent=True
            ),
            model=model.root or model.id,
            asked_model=self.asked_instead_of(model.root or model.id),
            versions={"vllm": version} if version else {},
            context_length=model.max_model_len,
            features=self._features_in_metrics(),
        )
        told = or_none(lambda: self.ask(_ServerInfo, "/server_info?config_format=json"))
        if told is None:
            return info
        config = _as_config(told.vllm_config)
        before = self._ranks(told)
        if before:
            prompt = self.render(self.test_prompt)
            self.generate(Request(prompt, vllm_settings.TRIAL_TOKENS, ignore_eos=True))
        found = vllm_settings.described(self.lane.options, config, before, self._ranks(told))
        return replace(info, **found)

    def _features_in_metrics(self) -> Features:
        """Outside its development mode, this is all that the server tells."""
        for sample in self.metrics("vllm:cache_config_info"):
            told = (sample.labels.get(name, "") for name in ("block_size", "num_gpu_blocks"))
            block, blocks = (int(each) if each.isdecimal() else 0 for each in told)
            return Features(
                prefix_cache=sample.labels.get("enable_prefix_caching") != "False",
                block_size=block or None,
                speculation=self._drafts is not None,
                kv_tokens=block * blocks or None,
                preempts=True,
            )
        return Features(speculation=True if self._drafts else None, preempts=True)

    def counters(self) -> Counters:
        samples = self.metrics(*vllm_settings.COUNTERS)
        return Counters.of(((each.name, each.value) for each in samples), vllm_settings.COUNTERS)

    def _ranks(self, told: _ServerInfo) -> list[vllm_settings.Rank]:
        """Only of workers that are known to have the probe."""
        extension = (told.vllm_config.get("parallel_config") or {}).get("worker_extension_cls")
        if extension != f"{vllm_settings.PROBE}.RankProbe":
            return []
        return self.ask(_Ranks, "/collective_rpc", {"method": "laneproof_rank_report"}).results

    def render(self, prompt: Prompt) -> Rendered:
        text, thinking_open = prompt_text(prompt, lambda _: self._template(prompt))
        ids = with_one_bos(self._bos if prompt.format == "raw" else [], self._encode(text))
        return Rendered(prompt, text, ids, thinking_open)

    def generate(self, request: Request) -> Completion:
        body: dict[str, Any] = {
            "model": self._model,
            "max_tokens": request.max_tokens,
            **dict(request.sampling),
            **NO_OTHER_PENALTIES,
            "stop": request.stop,
            "stop_token_ids": self.lane.stop_token_ids,
        }
        if request.cold:
            body["cache_salt"] = uuid.uuid4().hex
        done = (
            self._converse(_CHAT, body, request)
            if request.parses
            else self._continue(body, request)
        )
        drafted, accepted = self._new_drafts()
        return replace(done, draft_tokens=drafted, accepted_draft_tokens=accepted)

    def _continue(self, body: dict[str, Any], request: Request) -> Completion:
        body |= {
            "prompt": request.prompt.token_ids,
            "include_stop_str_in_output": bool(request.stop),
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            "return_token_ids": True,
            **STREAMING,
        }
        if grammar := request.grammar:
            field = VLLM_GRAMMAR_FIELDS[grammar.kind]
            body["structured_outputs"] = {field: grammar.text}
        if request.logprobs:
            body["logprobs"] = 1
        if request.ignore_eos:
            body |= {"ignore_eos": True, "stop_token_ids": []}
        reply = self.complete("/v1/completions", body, request)
        answer = read_answer(reply)
        done = answer.completion
        text = done.text
        if request.stop and done.finish_reason == "stop" and answer.stop_string is None:
            text = self._without_end_token(text, done.token_ids)
        return replace(
            done,
            text=text,
            text_differs=self._differs(text, done.token_ids, request),
            normal_tokens=self._retokenized_length(text),
            logprobs=own_logprobs(reply, done) if request.logprobs else None,
        )

    def score(self, prompt_ids: list[int], token_ids: list[int], top_k: int) -> list[TokenScore]:
        ids = prompt_ids + token_ids
        body = {"model": self._model, "prompt": ids, "max_tokens": 1, "prompt_logprobs": top_k}
        if fills_the_context := len(ids) == self._context_length:
            # A prompt must leave room for a token, so the last is scored as that token.
            body |= {"prompt": ids[:-1], "logprobs": top_k, "return_tokens_as_token_ids": True}
        scored = _read_scores(
            self.endpoint.send("/v1/completions", body, len(ids)), len(prompt_ids)
        )
        steps = scored.prompt_logprobs
        for top in scored.logprobs.top_logprobs if fills_the_context and scored.logprobs else ():
            steps.append(
                {int(name.removeprefix("token_id:")): (p, None) for name, p in top.items()}
            )
        if len(steps) != len(token_ids) or not all(steps):
            raise malformed("log-probabilities for other tokens than those to score", b"")
        return [_token_score(*pair, top_k) for pair in zip(steps, token_ids, strict=True)]

    def _without_end_token(self, text: str, ids: list[int] | None) -> str:
        """Keeping stop strings keeps the end token's text as well."""
        if ids:
            return text.removesuffix(self._text_of((ids[-1],)))
        return re.sub(rf"(?:{LOOKS_SPECIAL.pattern})\Z", "", text)

    def grammar_backend(self, info: EngineInfo) -> str | None:
        backend = info.settings.get("structured_outputs_config.backend")
        return None if backend == "auto" else backend

    def _template(self, prompt: Prompt) -> str:
        body = {"model": self._model, "add_generation_prompt": True, **self.template_fields(prompt)}
        if effort := body.get("reasoning_effort"):  # which only the chat endpoint hands on
            own = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
            body["chat_template_kwargs"] = own | body.get("chat_template_kwargs", {})
        return self._decode(tuple(self.ask(Tokenized, "/tokenize", body).tokens))

    def _encode(self, text: str, special: bool = False) -> list[int]:
        body = {"model": self._model, "prompt": text, "add_special_tokens": special}
        return self.ask(Tokenized, "/tokenize", body).tokens

    def _decode(self, ids: tuple[int, ...]) -> str:
        return self.ask(_Detokenized, "/detokenize", {"model": self._model, "tokens": ids}).prompt

    def _draft_totals(self) -> tuple[int, int] | None:
        now = self.counters()
        drafted, accepted = now.draft_tokens, now.accepted_draft_tokens or 0
        return None if drafted is None else (drafted, accepted)

    def _new_drafts(self) -> tuple[int | None, int | None]:
        """vLLM counts drafts by server, so under concurrency only these figures' sums are right."""
        with self._counting:
            before = self._drafts
            now = self._draft_totals() if before else None
            if not (before and now):
                return None, None
            self._drafts = now
            return now[0] - before[0], now[1] - before[1]


def _token_score(step: dict[int, tuple[float, int | None]], token: int, top_k: int) -> TokenScore:
    logprobs = {other: logprob for other, (logprob, _) in step.items()}
    return TokenScore.among(logprobs, token, top_k, step[token][1] if token in step else None)


def _as_config(tables: dict[str, Any]) -> SimpleNamespace:
    """The server's JSON, in the shape that the offline engine's config has."""
    compilation = dict(tables.get("compilation_config") or {})
    mode, cudagraph = compilation.get("mode"), compilation.get("cudagraph_mode")
    compilation["mode"] = _COMPILE_MODES.get(mode) if isinstance(mode, int) else mode
    compilation["cudagraph_mode"] = _CUDAGRAPH_MODES.get(str(cudagraph))
    tables = {**tables, "compilation_config": compilation}
    return SimpleNamespace(
        **{name: SimpleNamespace(**t) if isinstance(t, dict) else t for name, t in tables.items()}
    )


def vllm_command(lane: Lane, address: list[str], env: Mapping[str, str], log: Log) -> ServerCommand:
    python, activated = lane_python(lane, env)
    package = package_folder(python, "vllm", activated)
    if package is None:
        raise missing_extra(lane, python, "vllm")
    # The older entry point goes in vLLM 0.37. Until then it also works where `vllm serve` cannot.
    entry = (
        ["vllm.entrypoints.openai.api_server", "--model"]
        if (package / "entrypoints/openai/api_server.py").exists()
        else ["vllm.entrypoints.cli.main", "serve"]
    )
    options = {"enable_prompt_tokens_details": True, **lane.options}
    options |= vllm_settings.probe_arguments(options, vllm_settings.PROBE)
    folders = [activated.get("PYTHONPATH"), str(Path(vllm_settings.__file__).with_name("probe"))]
    activated["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    chunks = {}
    if lane.is_scoring:
        known = (package / "engine/arg_utils.py").read_text(encoding="utf-8")
        chunks = vllm_settings.scoring_arguments(options, known)
    argv = [python, "-m", *entry, str(lane.model), *address]
    argv += option_flags(vllm_settings.arguments_for(lane.mode, options) | chunks)
    found = {"scoring_chunk": vllm_settings.SCORING_CHUNK} if chunks else {}
    return ServerCommand(
        argv, activated, provenance=lambda: identify("vllm", lane, env, log) | found
    )
