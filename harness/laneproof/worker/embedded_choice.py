"""How the embedded engine picks a token: grammar mask, penalty, then sampling."""

from __future__ import annotations

import math
from typing import Any

import outlines
import torch
import transformers

from .channel import Refusal
from .wire import Generate, GrammarKind

_BACKENDS = ("llguidance", "xgrammar", "outlines_core")


class GrammarCompiler:
    """llguidance is the default here: outlines' own takes minutes over counted repeats."""

    def __init__(self, model: Any, tokenizer: Any, backend: str) -> None:
        if backend not in _BACKENDS:
            raise Refusal(f'grammar_backend "{backend}" is not one of {", ".join(_BACKENDS)}')
        self.backend = backend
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
        build = getattr(outlines.backends, f"get_{kind}_logits_processor")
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


class Chooser:
    """The choice of each token of one request."""

    def __init__(self, request: Generate, mask: Any, device: Any) -> None:
        self.saw_nan = False
        self.logprobs: list[tuple[float, float]] | None = [] if request.logprobs else None
        self.newest = self._ids = torch.tensor([request.prompt_token_ids], device=device)
        """What the model has not seen yet: the prompt, and then each token as it is chosen."""
        self._mask = mask
        if mask:
            mask.reset()
        self._random = torch.Generator(device).manual_seed(request.seed)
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

    def choose(self, raw: Any) -> int:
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
