"""vLLM's offline `LLM`, through the API that 0.20.1 and later releases share."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import inspect
import math
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

import vllm
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams

from . import provenance, vllm_settings
from .tokens import Tokenizer, spells
from .wire import (
    EVERY_GRAMMAR,
    VLLM_GRAMMAR_FIELDS,
    Capabilities,
    Completion,
    Counters,
    EngineInfo,
    Generate,
    GrammarKind,
    Refusal,
    Score,
    Start,
    TokenScore,
)

_PROBE = f"{__package__}.probe.{vllm_settings.PROBE}"

T = TypeVar("T")


class VllmBackend:
    def __init__(self, spec: Start) -> None:
        self._spec = spec
        known = {field.name for field in dataclasses.fields(vllm.EngineArgs)}
        known |= set(inspect.signature(vllm.LLM.__init__).parameters)
        _refuse_unknown(spec.options, known)
        self._chunks = spec.is_scoring and vllm_settings.scoring_arguments(spec.options, known)
        arguments = vllm_settings.arguments_for(spec.mode, spec.options) | (self._chunks or {})
        self._probe = vllm_settings.probe_arguments(spec.options, _PROBE)
        if "disable_log_stats" in known:  # on, as in its server, for they show what really ran
            arguments.setdefault("disable_log_stats", False)
        self._has_counters = arguments.get("disable_log_stats") is False
        self._llm = vllm.LLM(model=spec.model, **arguments, **self._probe)
        self._in_flight: dict[str, tuple[Future[Any], Callable[[Any], Any]]] = {}
        self._steps_left: dict[str, int] = {}
        """For each request that is to be cancelled."""
        self._grammar_backend: str | None = None
        self._config = self._llm.llm_engine.vllm_config
        self.tokens = Tokenizer(self._llm.get_tokenizer(), _chat_template(spec.options))

    def describe(self) -> EngineInfo:
        options = self._spec.options
        before = ranks = self._ranks()
        if any(rank["cudagraph"] != "NONE" for rank in ranks):
            hello = self.tokens.encode("Hello")
            self.generate(Generate(hello, vllm_settings.TRIAL_TOKENS, ignore_eos=True))
            ranks = self._ranks()
        files = provenance.of_engine("vllm", self._spec.model, options)
        files["versions"]["vllm"] = vllm.__version__
        return EngineInfo(
            capabilities=Capabilities(
                grammars=[*EVERY_GRAMMAR], token_ids=True, score=True, concurrent=True
            ),
            tokenizer_sha256=self.tokens.sha256(),
            special_tokens=self.tokens.special(),
            context_length=self._config.model_config.max_model_len,
            devices=[rank["device"] for rank in ranks],
            scoring_chunk=vllm_settings.SCORING_CHUNK if self._chunks else None,
            **vllm_settings.described(options, self._config, before, ranks),
            **files,
        )

    def _ranks(self) -> list[vllm_settings.Rank]:
        return [*self._llm.collective_rpc("laneproof_rank_report")] if self._probe else []

    def compile_grammar(self, kind: GrammarKind, grammar: str) -> str | None:
        """vLLM compiles a grammar on first use, so use it once, for one token."""
        request = Generate(self.tokens.encode("Hello"), 1, grammar_kind=kind, grammar=grammar)
        params = self._params(request)
        output = self._run({"prompt_token_ids": request.prompt_token_ids}, params)
        if output.outputs[0].finish_reason == "error":
            raise Refusal("vLLM could not compile the grammar; its log has the reason")
        # With backend "auto" vLLM picks one for each grammar, but uses the first for them all.
        picked = getattr(params.structured_outputs, "_backend", None)
        self._grammar_backend = self._grammar_backend or picked
        return self._grammar_backend

    def generate(self, request: Generate) -> Completion | Future[Completion | None]:
        prompt: dict[str, Any] = {"prompt_token_ids": request.prompt_token_ids}
        if request.cold:
            prompt["cache_salt"] = uuid.uuid4().hex
        params = self._params(request)
        started_at, clock = time.time(), time.perf_counter()

        def finish(output: Any) -> Completion:
            return self._completion(request, output, started_at, time.perf_counter() - clock)

        if not (request.overlap or request.cancel_after):
            return finish(self._run(prompt, params))
        return self._enqueue(prompt, params, finish, request.cancel_after)

    def _enqueue(
        self,
        prompt: dict[str, Any],
        params: Any,
        finish: Callable[[Any], T],
        cancel_after: int | None = None,
    ) -> Future[T]:
        """A request that is cancelled has None for its result."""
        with _refusals():
            (queued,) = self._llm.enqueue([prompt], params, use_tqdm=False)
        future: Future[T] = Future()
        # vLLM adds a random suffix to its counter here, and takes it off again in the output.
        self._in_flight[number := queued.partition("-")[0]] = future, finish
        self._steps_left |= {number: cancel_after} if cancel_after else {}
        return future

    def step(self) -> bool:
        """An error here ends the worker, and with it every request in flight."""
        for output in self._llm.llm_engine.step():
            if output.finished:
                future, finish = self._in_flight.pop(output.request_id)
                future.set_result(finish(output))
        self._steps_left = {n: k - 1 for n, k in self._steps_left.items() if n in self._in_flight}
        for number in (number for number, left in self._steps_left.items() if not left):
            self._llm.llm_engine.abort_request([number])
            self._in_flight.pop(number)[0].set_result(None)
        return bool(self._in_flight)

    def counters(self) -> Counters:
        metrics = self._llm.get_metrics() if self._has_counters else ()
        wanted = (each for each in metrics if each.name in vllm_settings.COUNTERS)
        return Counters.of(((each.name, each.value) for each in wanted), vllm_settings.COUNTERS)

    def _completion(
        self, request: Generate, output: Any, started_at: float, elapsed_s: float
    ) -> Completion:
        choice = output.outputs[0]
        if choice.finish_reason in ("abort", "error"):
            raise RuntimeError(f'vLLM ended the request with "{choice.finish_reason}"')
        text, ids = choice.text, list(choice.token_ids)
        if choice.finish_reason == "stop" and not isinstance(choice.stop_reason, str):
            # Keeping stop strings keeps the end token's text as well.
            text = text.removesuffix(self.tokens.decode(ids[-1:]))
        logprobs = None
        if request.logprobs:
            logprobs = [
                (entries[token].logprob, max(entry.logprob for entry in entries.values()))
                for token, entries in zip(ids, choice.logprobs, strict=True)
            ]
        return Completion(
            text=text,
            token_ids=ids,
            generated_tokens=len(ids),
            finish_reason=choice.finish_reason,
            started_at=started_at,
            elapsed_s=elapsed_s,
            first_token_s=getattr(output.metrics, "first_token_latency", None),
            prompt_tokens=len(request.prompt_token_ids),
            normal_tokens=len(self.tokens.encode(text)),
            cached_tokens=output.num_cached_tokens,
            text_differs=not spells(
                self.tokens.decode(ids[:-1]), self.tokens.decode(ids[-1:]), text, request.stop
            ),
            saw_nan=any(math.isnan(own) for own, _ in logprobs or ()),
            logprobs=logprobs,
        )

    def score(self, request: Score) -> Future[list[TokenScore]]:
        ids = request.prompt_token_ids + request.token_ids
        # A prompt must leave room for a token, so the last is then scored as that token.
        fills_the_context = len(ids) == self._config.model_config.max_model_len
        params = vllm.SamplingParams(
            max_tokens=1,
            prompt_logprobs=request.top_k,
            logprobs=request.top_k if fills_the_context else None,
            detokenize=False,
        )

        def finish(output: Any) -> list[TokenScore]:
            positions = [*output.prompt_logprobs[len(request.prompt_token_ids) :]]
            positions += output.outputs[0].logprobs if fills_the_context else []
            return [
                TokenScore.among(
                    {i: e.logprob for i, e in entries.items()},
                    token,
                    request.top_k,
                    entries[token].rank,
                )
                for token, entries in zip(request.token_ids, positions, strict=True)
            ]

        prompt = {"prompt_token_ids": ids[:-1] if fills_the_context else ids}
        return self._enqueue(prompt, params, finish)

    def _params(self, request: Generate) -> Any:
        grammar = None
        if request.grammar_kind:
            field = VLLM_GRAMMAR_FIELDS[request.grammar_kind]
            grammar = StructuredOutputsParams(**{field: request.grammar})
        return vllm.SamplingParams(
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            top_k=request.top_k,
            min_p=request.min_p,
            repetition_penalty=request.repetition_penalty,
            seed=request.seed,
            stop=request.stop,
            stop_token_ids=[] if request.ignore_eos else self._spec.stop_token_ids,
            ignore_eos=request.ignore_eos,
            include_stop_str_in_output=True,
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
            structured_outputs=grammar,
            logprobs=1 if request.logprobs else None,
        )

    def _run(self, prompt: dict[str, Any], params: Any) -> Any:
        assert not self._in_flight, (
            "`generate` would swallow the outputs of the overlapping requests"
        )
        with _refusals():
            return self._llm.generate([prompt], params, use_tqdm=False)[0]


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (ValueError, VLLMValidationError) as error:  # one class in 0.20.1, two later
        raise Refusal(f"vLLM refuses the request: {error}") from error


def _refuse_unknown(options: dict[str, Any], known: set[str]) -> None:
    for name in sorted(options.keys() - known):
        close = difflib.get_close_matches(name, known, n=1)
        hint = f' (did you mean "{close[0]}"?)' if close else ""
        raise Refusal(f'vLLM {vllm.__version__} has no option "{name}"{hint}')


def _chat_template(options: dict[str, Any]) -> str | None:
    """vLLM's `chat_template` option is a template, or the path of one."""
    template: str | None = options.get("chat_template")
    if template is None or "{" in template:
        return template
    return Path(template).read_text(encoding="utf-8")
