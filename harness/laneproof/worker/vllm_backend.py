"""vLLM's offline `LLM`, through the API that 0.20.1 and later releases share."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
import time
import uuid
from pathlib import Path
from typing import Any

import vllm
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams

from . import provenance, vllm_settings
from .channel import Refusal
from .tokens import Tokens
from .wire import (
    Capabilities,
    Completion,
    EngineInfo,
    Generate,
    GrammarKind,
    Score,
    Start,
    TokenScore,
)


class RankProbe:
    """Mixed into each of vLLM's workers, which can drop graph capture without telling anyone."""

    vllm_config: Any
    device: Any

    def laneproof_rank_report(self) -> dict[str, str]:
        import torch

        name_of = getattr(torch.get_device_module(self.device), "get_device_name", None)
        return {
            **vllm_settings.compilation_state(self.vllm_config),
            "device": name_of(self.device) if name_of else self.device.type,
        }


class VllmBackend:
    def __init__(self, spec: Start) -> None:
        self._spec = spec
        _refuse_unknown(spec.options)
        self._arguments = vllm_settings.arguments_for(spec.mode, spec.options)
        # Ray's workers could not import the probe, and vLLM takes only one extension.
        self._probed = "worker_extension_cls" not in spec.options and not any(
            spec.options.get(name) == "ray"
            for name in ("distributed_executor_backend", "data_parallel_backend")
        )
        probe = {"worker_extension_cls": f"{__name__}.RankProbe"} if self._probed else {}
        self._llm = vllm.LLM(model=spec.model, **self._arguments, **probe)
        self._config = self._llm.llm_engine.vllm_config
        self.tokens = Tokens(self._llm.get_tokenizer(), _chat_template(spec.options))

    def describe(self) -> EngineInfo:
        options = self._spec.options
        ranks = self._llm.collective_rpc("laneproof_rank_report") if self._probed else []
        mode, evidence = vllm_settings.resolved_mode(self._config, ranks)
        unhonoured = vllm_settings.unhonoured(options, self._config)
        if self._spec.patch:
            unhonoured["patch"] = "only the embedded engine takes a patch"
        return EngineInfo(
            mode=mode,
            mode_evidence=evidence,
            capabilities=Capabilities(
                grammars=["regex", "json_schema"], token_ids=True, score=True, concurrent=False
            ),
            settings=vllm_settings.resolved(self._config),
            unhonoured=unhonoured,
            versions={**provenance.versions(), "vllm": vllm.__version__},
            build_sha256=provenance.build_sha256(vllm),
            tokenizer_sha256=self.tokens.sha256(),
            special_tokens=self.tokens.special(),
            context_length=self._config.model_config.max_model_len,
            devices=[rank["device"] for rank in ranks],
            **provenance.model_identity(
                self._spec.model, options.get("revision"), options.get("download_dir")
            ),
        )

    def compile_grammar(self, kind: GrammarKind, grammar: str) -> str | None:
        """vLLM compiles a grammar on first use, so use it once, for one token."""
        request = Generate(self.tokens.encode("Hello"), 1, grammar_kind=kind, grammar=grammar)
        params = self._params(request)
        output = self._run({"prompt_token_ids": request.prompt_token_ids}, params)
        if output.outputs[0].finish_reason == "error":
            raise Refusal("vLLM could not compile the grammar; its log has the reason")
        # With backend "auto", the only trace of vLLM's choice.
        backend: str | None = getattr(params.structured_outputs, "_backend", None)
        return backend

    def generate(self, request: Generate) -> Completion:
        prompt: dict[str, Any] = {"prompt_token_ids": request.prompt_token_ids}
        if request.cold:
            prompt["cache_salt"] = uuid.uuid4().hex
        params = self._params(request)
        started_at, clock = time.time(), time.perf_counter()
        output = self._run(prompt, params)
        elapsed_s = time.perf_counter() - clock
        choice = output.outputs[0]
        if choice.finish_reason in ("abort", "error"):
            raise RuntimeError(f'vLLM ended the request with "{choice.finish_reason}"')
        text, ids = choice.text, list(choice.token_ids)
        if choice.finish_reason == "stop" and not isinstance(choice.stop_reason, str):
            # Keeping stop strings keeps the end token's text as well.
            text = text.removesuffix(self.tokens.decode(ids[-1:]))
        return Completion(
            text=text,
            token_ids=ids,
            generated_tokens=len(ids),
            finish_reason=choice.finish_reason,
            started_at=started_at,
            elapsed_s=elapsed_s,
            prompt_tokens=len(request.prompt_token_ids),
            normal_tokens=len(self.tokens.encode(text)),
            cached_tokens=output.num_cached_tokens,
        )

    def score(self, request: Score) -> list[TokenScore]:
        params = vllm.SamplingParams(max_tokens=1, prompt_logprobs=request.top_k, detokenize=False)
        prompt = {"prompt_token_ids": request.prompt_token_ids + request.token_ids}
        positions = self._run(prompt, params).prompt_logprobs[len(request.prompt_token_ids) :]
        scores = []
        for token, entries in zip(request.token_ids, positions, strict=True):
            rivals = sorted(((i, e.logprob) for i, e in entries.items()), key=lambda r: -r[1])
            scores.append(TokenScore(entries[token].logprob, rivals[: request.top_k]))
        return scores

    def _params(self, request: Generate) -> Any:
        grammar = None
        if request.grammar_kind:
            field = "regex" if request.grammar_kind == "regex" else "json"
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
            stop_token_ids=self._spec.stop_token_ids,
            include_stop_str_in_output=True,
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
            structured_outputs=grammar,
        )

    def _run(self, prompt: dict[str, Any], params: Any) -> Any:
        try:
            return self._llm.generate([prompt], params, use_tqdm=False)[0]
        except (ValueError, VLLMValidationError) as error:  # one class in 0.20.1, two later
            raise Refusal(f"vLLM refuses the request: {error}") from error


def _refuse_unknown(options: dict[str, Any]) -> None:
    known = {field.name for field in dataclasses.fields(vllm.EngineArgs)}
    known |= set(inspect.signature(vllm.LLM.__init__).parameters)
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
