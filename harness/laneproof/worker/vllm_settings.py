"""From a lane's mode and options to vLLM's arguments, and from its config to what really runs."""

from __future__ import annotations

import enum
from collections.abc import Container
from typing import Any

from .wire import Mode, ResolvedMode

# The resolved settings worth recording. The others include ports and sizes that vary by launch.
_RECORDED = {
    "model_config": "dtype quantization max_model_len seed",
    "cache_config": "block_size cache_dtype enable_prefix_caching",
    "scheduler_config": "max_num_seqs max_num_batched_tokens enable_chunked_prefill "
    "async_scheduling",
    "parallel_config": "tensor_parallel_size pipeline_parallel_size data_parallel_size "
    "enable_expert_parallel distributed_executor_backend disable_custom_all_reduce",
    "compilation_config": "mode backend cudagraph_mode custom_ops compile_sizes "
    "use_inductor_graph_partition",
    "attention_config": "backend",
    "structured_outputs_config": "backend disable_any_whitespace reasoning_parser",
    "speculative_config": "method num_speculative_tokens",
}
_FLAT_SECTIONS = ("model_config", "cache_config", "scheduler_config", "parallel_config")
_TABLES = ("compilation_config", "attention_config", "structured_outputs_config")
_RENAMED = {"kv_cache_dtype": "cache_dtype"}
_ALIASES = {"half": "float16", "float": "float32"}
# Names that vLLM expands or normalizes, so that a difference is no refusal.
_REWRITTEN = {"tokenizer", "tokenizer_mode", "revision", "quantization", "served_model_name"}
_MISSING = object()

SCORING_CHUNK = 512
"""Scoring holds a chunk's logits in 16 and in 32 bits: 0.6 GB at a vocabulary of 200,000."""


def arguments_for(mode: Mode | None, options: dict[str, Any]) -> dict[str, Any]:
    """The mode wins over an option that contradicts it; `unhonoured` then reports the option."""
    if mode is None:
        return dict(options)
    arguments = {**options, "enforce_eager": mode == "eager"}
    given = options.get("compilation_config", {})
    compilation = dict(given) if isinstance(given, dict) else {"mode": given}
    if mode == "cudagraph_none":
        compilation["cudagraph_mode"] = "NONE"
    elif mode == "graph" and str(compilation.get("cudagraph_mode")).upper() in ("NONE", "0"):
        compilation.pop("cudagraph_mode", None)
    if compilation or given:
        arguments["compilation_config"] = compilation
    return arguments


def scoring_arguments(options: dict[str, Any], known: Container[str]) -> dict[str, int]:
    """vLLM budgets no memory for a prompt's log-probabilities, so have it read small chunks.

    Either argument only tells the scheduler how much to take at once. Unlike a smaller
    `max_num_batched_tokens`, it leaves the lane's buffers, kernels and fingerprint as they are.
    """
    # The older one is now passed over for a request that runs alone.
    newer, older = "max_num_scheduled_tokens", "long_prefill_token_threshold"
    name = newer if newer in known else older
    limits = (options.get(limit) for limit in ("max_num_batched_tokens", "max_model_len"))
    is_small = any(isinstance(limit, int) and 0 < limit <= SCORING_CHUNK for limit in limits)
    if is_small or name in options or options.get("enable_chunked_prefill") is False:
        return {}
    return {name: SCORING_CHUNK}


def compilation_state(config: Any) -> dict[str, str]:
    compilation = config.compilation_config
    return {
        "compile": str(_plain(compilation.mode)),
        "cudagraph": str(_plain(compilation.cudagraph_mode)),
    }


def resolved_mode(config: Any, ranks: list[dict[str, str]]) -> tuple[ResolvedMode, str]:
    """The mode and the evidence for it. The ranks have the last word, where they could be asked."""
    states = {(r["compile"], r["cudagraph"]) for r in ranks or [compilation_state(config)]}
    source = "vLLM's workers report" if ranks else "vLLM's front end (not its workers) reports"
    found = "; ".join(f"compilation {c}, cudagraph_mode {g}" for c, g in sorted(states))
    modes = {mode_of(*state) for state in states}
    return modes.pop() if len(modes) == 1 else "unknown", f"{source} {found}"


def mode_of(compile_mode: str, cudagraph_mode: str) -> ResolvedMode:
    if "None" in (compile_mode, cudagraph_mode):
        return "unknown"
    if cudagraph_mode != "NONE":
        return "graph"
    return "eager" if compile_mode == "NONE" else "cudagraph_none"


def resolved(config: Any) -> dict[str, Any]:
    settings = {}
    for section, names in _RECORDED.items():
        for name in names.split():
            value = getattr(getattr(config, section, None), name, _MISSING)
            if value is not _MISSING:
                settings[name if section in _FLAT_SECTIONS else f"{section}.{name}"] = _plain(value)
    return settings


def unhonoured(options: dict[str, Any], config: Any) -> dict[str, str]:
    """The options that vLLM dropped or overrode."""
    found = {}
    for name, wanted in options.items():
        if name in _TABLES and isinstance(wanted, dict):
            for key, value in wanted.items():
                actual = getattr(getattr(config, name, None), key, _MISSING)
                if actual is _MISSING:
                    found[f"{name}.{key}"] = "this vLLM does not keep such a setting"
                elif _overridden(value, actual):
                    found[f"{name}.{key}"] = f"vLLM used {_plain(actual)} instead of {value}"
        elif name not in _REWRITTEN:
            for section in _FLAT_SECTIONS:
                actual = getattr(getattr(config, section, None), _RENAMED.get(name, name), _MISSING)
                if actual is not _MISSING:
                    if _overridden(wanted, actual):
                        found[name] = f"vLLM used {_plain(actual)} instead of {wanted}"
                    break
    return found


def _overridden(wanted: object, actual: object) -> bool:
    if isinstance(wanted, (dict, list)) or wanted in ("auto", -1, None) or wanted == actual:
        return False
    if isinstance(actual, enum.Enum) and wanted == actual.value:
        return False
    name = str(wanted).lower()
    return _ALIASES.get(name, name) != str(_plain(actual)).lower()


def _plain(value: object) -> object:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, (bool, int, float)):
        return value
    return str(value).removeprefix("torch.")
