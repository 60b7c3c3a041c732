"""The embedded engine: transformers and outlines, one request at a time."""

from __future__ import annotations

import importlib.machinery
import sys
import time
import traceback
import types
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from . import provenance
from .embedded_controls import as_a_control
from .embedded_decoding import GrammarCompiler, ReplayedSteps, Sampler, Steps
from .tokens import Tokenizer, cut_after_stop
from .wire import (
    EVERY_GRAMMAR,
    Capabilities,
    Completion,
    Counters,
    EngineInfo,
    Features,
    Generate,
    GrammarKind,
    Refusal,
    ResolvedMode,
    Score,
    Start,
    TokenScore,
)

_LOAD_OPTIONS = ("revision", "trust_remote_code", "attn_implementation")
_OPTIONS = {*_LOAD_OPTIONS, "dtype", "device", "threads", "grammar_backend", "max_model_len"}
# vLLM's options, with the one value of each that describes this engine.
_ALWAYS = {
    "enable_prefix_caching": False,
    "enable_chunked_prefill": False,
    "max_num_seqs": 1,
    "tensor_parallel_size": 1,
    "pipeline_parallel_size": 1,
}


class EmbeddedBackend:
    def __init__(self, spec: Start) -> None:
        self._spec, options = spec, spec.options
        torch.set_grad_enabled(False)
        if "threads" in options:
            torch.set_num_threads(options["threads"])
        self._device = torch.device(
            options.get("device", "cuda" if torch.cuda.is_available() else "cpu")
        )
        if self._device.index is not None and self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        patch = _load_patch(spec.patch) if spec.patch else None
        self._model, tokenizer = _load(spec, self._device)
        self.tokens = Tokenizer(tokenizer)
        self._grammars = GrammarCompiler(
            self._model, tokenizer, options.get("grammar_backend", "llguidance")
        )
        ends = self._model.generation_config.eos_token_id
        self._end_tokens = {*(ends if isinstance(ends, list) else [ends]), *spec.stop_token_ids}
        self._end_tokens.add(tokenizer.eos_token_id)
        trained_length = getattr(self._model.config, "max_position_embeddings", None)
        self._context_length = options.get("max_model_len", trained_length)
        if patch:
            patch(self._model)
        self._steps = Steps(self._model)
        self._mode, self._mode_evidence = self._enter_mode()

    def _enter_mode(self) -> tuple[ResolvedMode, str]:
        if self._spec.mode in (None, "eager"):
            return "eager", "the model is called directly"
        unreplayed = ""
        if self._spec.mode == "graph" and self._device.type != "cuda":
            unreplayed = "; replay needs CUDA"
        elif self._spec.mode == "graph":
            replayed = "captured as a CUDA graph, and replayed"
            if not self._try(ReplayedSteps(self._model, torch.compile(self._model, dynamic=False))):
                return "graph", f"the decode step is compiled, {replayed}"
            if not (failure := self._try(ReplayedSteps(self._model))):
                return "graph", f"the decode step would not compile, but is {replayed}"
            unreplayed = f"; capture failed: {failure}"
        if failure := self._try(Steps(self._model, torch.compile(self._model, dynamic=True))):
            return "eager", f"torch.compile failed: {failure}{unreplayed}"
        if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            return "eager", f"torch.compile compiled nothing{unreplayed}"
        return "cudagraph_none", f"the decode step is compiled{unreplayed}"

    def _try(self, steps: Steps) -> str | None:
        """Decode by `steps` from now on, or say why that cannot be."""
        plain, self._steps = self._steps, steps
        try:
            self.generate(Generate(self.tokens.encode("one two three four five"), max_tokens=4))
        except (RuntimeError, ValueError) as error:
            traceback.print_exc()
            self._steps = plain
            return f"{type(error).__name__}: {error}".splitlines()[0]
        return None

    def describe(self) -> EngineInfo:
        options, on_cuda = self._spec.options, self._device.type == "cuda"
        return EngineInfo(
            mode=self._mode,
            mode_evidence=self._mode_evidence,
            capabilities=Capabilities(
                grammars=[*EVERY_GRAMMAR],
                token_ids=True,
                score=True,
                concurrent=False,
                top_logprobs=self._model.config.vocab_size,
            ),
            settings={
                "dtype": str(self._model.dtype).removeprefix("torch."),
                "quantization": _quantization(self._model.config),
                "device": self._device.type,
                "threads": torch.get_num_threads(),
                "attn_implementation": self._model.config._attn_implementation,
                "grammar_backend": self._grammars.backend,
                "max_model_len": self._context_length,
            },
            unhonoured={
                name: "the embedded engine has no such option"
                for name, value in options.items()
                if name not in _OPTIONS and _ALWAYS.get(name) != value
            },
            features=Features(prefix_cache=False, chunk=0, speculation=False),
            compiled=_has_compiled(),
            versions=provenance.versions(),
            build_sha256=provenance.build_sha256("transformers"),
            tokenizer_sha256=self.tokens.sha256(),
            special_tokens=self.tokens.special(),
            context_length=self._context_length,
            devices=[torch.cuda.get_device_name(self._device) if on_cuda else self._device.type],
            **provenance.model_identity(self._spec.model, options.get("revision"), None),
        )

    def step(self) -> bool:
        return False

    def counters(self) -> Counters:
        return Counters()

    def compile_grammar(self, kind: GrammarKind, grammar: str) -> str:
        self._grammars.compile(kind, grammar)
        return self._grammars.backend

    def generate(self, request: Generate) -> Completion:
        prompt, budget = request.prompt_token_ids, request.max_tokens
        if self._context_length:
            budget = min(budget, self._context_length - len(prompt))
        mask = request.grammar_kind and self._grammars.compile(
            request.grammar_kind, request.grammar
        )
        self._steps.prepare(len(prompt) + budget)
        started_at, clock = time.time(), time.perf_counter()
        sampler = Sampler(request, mask, self._device)
        ids: list[int] = []
        finish_reason, first_token_s = "length", None
        ends = set() if request.ignore_eos else self._end_tokens
        # A token is at least a byte, so a stop string lies within this many of the last ones.
        window = max((len(stop.encode()) for stop in request.stop), default=0)
        for token in self._decode(sampler, budget):
            ids.append(token)
            first_token_s = first_token_s or time.perf_counter() - clock
            tail = self.tokens.decode_after(prompt, ids[-window:]) if window else ""
            if token in ends or any(stop in tail for stop in request.stop):
                finish_reason = "stop"
                break
        shown = ids[:-1] if ids and ids[-1] in ends else ids
        text = cut_after_stop(self.tokens.decode_after(prompt, shown), request.stop)
        elapsed_s = time.perf_counter() - clock
        return Completion(
            text=text,
            token_ids=ids,
            generated_tokens=len(ids),
            finish_reason=finish_reason,
            started_at=started_at,
            elapsed_s=elapsed_s,
            first_token_s=first_token_s,
            prompt_tokens=len(prompt),
            normal_tokens=len(self.tokens.encode(text)),
            cached_tokens=0,
            saw_nan=sampler.saw_nan,
            logprobs=sampler.logprobs,
        )

    def _decode(self, sampler: Sampler, budget: int) -> Iterator[int]:
        for count in range(budget):
            step = self._steps.next if count else self._steps.first
            yield sampler.sample(step(sampler.newest))

    def score(self, request: Score) -> list[TokenScore]:
        ids = request.prompt_token_ids + request.token_ids[:-1]
        inputs = torch.tensor([ids], device=self._device)
        with as_a_control(self._model, request):
            logits = self._steps.last_logits(inputs, len(request.token_ids))
        logprobs = logits.float().log_softmax(-1)
        best, top_ids = logprobs.topk(request.top_k)
        return [
            TokenScore(
                float(logprobs[at, token]),
                list(zip(top_ids[at].tolist(), best[at].tolist(), strict=True)),
                rank=int((logprobs[at] > logprobs[at, token]).sum()) + 1,
            )
            for at, token in enumerate(request.token_ids)
        ]


def _has_compiled() -> bool | None:
    counts = torch._dynamo.utils.counters["inductor"] if "torch._dynamo" in sys.modules else {}
    if counts.get("fxgraph_cache_miss") or counts.get("fxgraph_cache_bypass"):
        return True
    return False if counts.get("fxgraph_cache_hit") else None


def _quantization(config: Any) -> str | None:
    method = getattr(getattr(config, "quantization_config", None), "quant_method", None)
    return None if method is None else str(getattr(method, "value", method))


def _load_patch(reference: str) -> Any:
    path, _, function = reference.rpartition(":")
    loader = importlib.machinery.SourceFileLoader("laneproof_patch", path)
    module = sys.modules[loader.name] = types.ModuleType(loader.name)
    module.__file__ = path
    loader.exec_module(module)
    if not callable(getattr(module, function, None)):
        raise Refusal(f'patch: {path} has no function "{function}"')
    return getattr(module, function)


def _load(spec: Start, device: Any) -> tuple[Any, Any]:
    # Most processors emulate 16-bit arithmetic, slowly.
    dtype = spec.options.get("dtype", "float32" if device.type == "cpu" else "auto")
    if dtype != "auto" and not isinstance(getattr(torch, str(dtype), None), torch.dtype):
        raise Refusal(f'dtype "{dtype}" is not one of torch\'s; try float32, bfloat16 or float16')
    passed = {name: spec.options[name] for name in _LOAD_OPTIONS if name in spec.options}
    model = transformers.AutoModelForCausalLM.from_pretrained(spec.model, dtype=dtype, **passed)
    _refuse_misread_rotary(model)
    passed.pop("attn_implementation", None)
    return model.to(device).eval(), transformers.AutoTokenizer.from_pretrained(spec.model, **passed)


def _refuse_misread_rotary(model: Any) -> None:
    """An older transformers loads MiniMax-M2 without complaint, and rotates all of each head."""
    config = model.config
    if not type(model).__module__.startswith("transformers.models.minimax_m2."):
        return
    rotated = config.rope_parameters.get("partial_rotary_factor", 1) * config.head_dim
    if getattr(config, "rotary_dim", None) not in (None, round(rotated)):
        raise Refusal(
            f"transformers {transformers.__version__} ignores this model's rotary_dim, and so "
            "would compute another model; install 5.18 or later"
        )
