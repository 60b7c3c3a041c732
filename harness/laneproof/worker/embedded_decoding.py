"""The embedded engine's decode step: logits by a call or a replay, then mask, penalty, sampling."""

from __future__ import annotations

import contextlib
import inspect
import math
import secrets
from collections.abc import Iterator
from typing import Any

import outlines
import torch
import transformers

from .wire import Generate, GrammarKind, Refusal

_SMALLEST_CACHE = 512
_WARM_UP_STEPS = 3


class Steps:
    """One sequence at a time. `step` is the model, or the model compiled."""

    def __init__(self, model: Any, step: Any = None) -> None:
        self._model, self._step = model, model if step is None else step
        takes = inspect.signature(model.forward).parameters
        # transformers 5.27 renamed this argument.
        self._cache_argument = "cache" if "cache" in takes else "past_key_values"
        self._keeps = "logits_to_keep" in takes

    def prepare(self, length: int) -> None:
        """Do what is slow about a sequence of this length, before the clock starts."""
        self._cache = transformers.DynamicCache(config=self._model.config)

    def first(self, ids: Any) -> Any:
        return self._logits(self._model, ids)[:, -1]

    def next(self, token: Any) -> Any:
        return self._logits(self._step, token)[:, -1]

    def last_logits(self, ids: Any, count: int) -> Any:
        """Of the last `count` positions, in one pass that involves no decode step."""
        keep = {"logits_to_keep": count} if self._keeps else {}
        return self._model(input_ids=ids, use_cache=False, **keep).logits[0, -count:]

    def _logits(self, forward: Any, ids: Any) -> Any:
        keep = {"logits_to_keep": 1} if self._keeps else {}
        cache = {self._cache_argument: self._cache}
        return forward(input_ids=ids, use_cache=True, **cache, **keep).logits


class ReplayedSteps(Steps):
    """The decode step as a CUDA graph, captured once for each size of cache."""

    def __init__(self, model: Any, step: Any = None) -> None:
        super().__init__(model, step)
        self._token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        self._captured: dict[int, tuple[Any, Any, Any]] = {}

    def prepare(self, length: int) -> None:
        size = max(1 << (length - 1).bit_length(), _SMALLEST_CACHE)
        if size not in self._captured:
            self._captured[size] = self._capture(size)
        self._cache, self._graph, self._output = self._captured[size]
        self._cache.reset()

    def next(self, token: Any) -> Any:
        self._token.copy_(token)
        self._graph.replay()
        return self._output

    def _capture(self, size: int) -> tuple[Any, Any, Any]:
        self._cache = transformers.StaticCache(config=self._model.config, max_cache_len=size)
        if any(type(layer).__name__ != "StaticLayer" for layer in self._cache.layers):
            # A sliding window counts its position in Python, so a replay would be quietly wrong.
            raise RuntimeError("only a cache of plain attention layers can be replayed")
        if "dynamic" in str(getattr(self._model.config, "rope_parameters", "")):
            raise RuntimeError("a rotary embedding that rescales itself cannot be replayed")
        self.first(self._token.repeat(1, 2))
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        # The outer context restores the stream, which a failed capture does not.
        with _capturable_experts(self._model), torch.cuda.stream(stream):
            for _ in range(_WARM_UP_STEPS):
                super().next(self._token)
            with torch.cuda.graph(graph, stream=stream):
                output = super().next(self._token)
        torch.cuda.synchronize()
        return self._cache, graph, output


@contextlib.contextmanager
def _capturable_experts(model: Any) -> Iterator[None]:
    """The usual ways to run experts read their routing on the CPU. This one is for one token."""
    usual = getattr(model.config, "_experts_implementation", None)
    if usual is None or not any(name.endswith(".experts") for name, _ in model.named_modules()):
        yield
        return
    model.set_experts_implementation("batched_mm")
    try:
        yield
    finally:
        model.set_experts_implementation(usual)


_BACKENDS: dict[str, list[GrammarKind]] = {
    "llguidance": ["regex", "json_schema", "gbnf", "lark"],
    "xgrammar": ["regex", "json_schema", "gbnf"],
    "outlines_core": ["regex", "json_schema"],
}


class GrammarCompiler:
    """llguidance is the default here: outlines' own takes minutes over counted repeats."""

    def __init__(self, model: Any, tokenizer: Any, backend: str) -> None:
        if backend not in _BACKENDS:
            raise Refusal(f'grammar_backend "{backend}" is not one of {", ".join(_BACKENDS)}')
        self.backend, self.kinds = backend, _BACKENDS[backend]
        self._model = outlines.from_transformers(model, tokenizer)
        self._vocabulary_size = len(tokenizer)
        self._masks: dict[tuple[GrammarKind, str], Any] = {}

    def compile(self, kind: GrammarKind, grammar: str) -> Any:
        if (kind, grammar) not in self._masks:
            try:
                self._masks[kind, grammar] = self._build(kind, grammar)
            except (ValueError, RuntimeError) as error:
                raise Refusal(f"{self.backend} refuses the grammar: {error}") from error
        return self._masks[kind, grammar]

    def _build(self, kind: GrammarKind, grammar: str) -> Any:
        name = "cfg" if kind in ("gbnf", "lark") else kind
        build = getattr(outlines.backends, f"get_{name}_logits_processor")
        mask = build(self.backend, self._model, grammar)
        # outlines has just switched this on, which would hide a compiled lane's fall to eager.
        torch._dynamo.config.suppress_errors = False
        # llguidance compiles at the first token, and merely warns of a grammar that it refuses.
        _apply(mask, torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, self._vocabulary_size))
        for matcher in getattr(mask, "ll_matchers", []):
            if matcher.is_error():
                raise ValueError(matcher.get_error())
        return mask


def _apply(mask: Any, ids: Any, logits: Any) -> Any:
    # The mask kernels call torch.compile, which has no place in an eager lane.
    with torch.compiler.set_stance("force_eager"):
        return mask(ids, logits)


class Sampler:
    """The choice of each token of one request."""

    def __init__(self, request: Generate, mask: Any, device: Any) -> None:
        self.saw_nan = False
        self.logprobs: list[tuple[float, float]] | None = [] if request.logprobs else None
        self.newest = self._ids = torch.tensor([request.prompt_token_ids], device=device)
        """What the model has not seen yet: the prompt, and then each token as it is chosen."""
        self._mask = mask
        if mask:
            mask.reset()
        seed = secrets.randbits(63) if request.seed is None else request.seed
        self._random = torch.Generator(device).manual_seed(seed)
        self._greedy = request.temperature == 0
        self._steps = transformers.LogitsProcessorList()
        if request.repetition_penalty != 1:
            self._steps.append(
                transformers.RepetitionPenaltyLogitsProcessor(float(request.repetition_penalty))
            )
        if not self._greedy:
            self._steps.append(transformers.TemperatureLogitsWarper(float(request.temperature)))
            self._steps.append(transformers.MinPLogitsWarper(request.min_p))
            if request.top_k > 0:
                self._steps.append(transformers.TopKLogitsWarper(request.top_k))
            self._steps.append(transformers.TopPLogitsWarper(request.top_p))

    def sample(self, raw: Any) -> int:
        # Each call costs tens of microseconds on a GPU, where a replayed step takes hundreds.
        best, token = raw.max(-1, keepdim=True)
        broken = math.isnan(best.item())
        self.saw_nan |= broken
        if self._mask or self._steps:
            token = self._constrained(raw.to(torch.float32, copy=True), broken)
        self.newest, chosen = token, int(token)
        if self.logprobs is not None:
            logprobs = raw[0].float().log_softmax(-1)
            self.logprobs.append((float(logprobs[chosen]), float(logprobs.max())))
        return chosen

    def _constrained(self, logits: Any, broken: bool) -> Any:
        if self._mask:
            logits = _apply(self._mask, self._ids, logits)
        logits = self._steps(self._ids, logits)
        if self._greedy or broken:
            token = logits.argmax(-1, keepdim=True)
        else:
            token = torch.multinomial(logits.softmax(-1), 1, generator=self._random)
        self._ids = torch.cat([self._ids, token], dim=1)
        return token
