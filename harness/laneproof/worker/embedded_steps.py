"""How the embedded engine gets from a token to the next logits: by a call, or by a replay."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
import transformers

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
