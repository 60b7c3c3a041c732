"""From a lane's mode and options to vLLM's arguments, and from its config to what really runs."""

from __future__ import annotations

import enum
from collections.abc import Container
from typing import Any, NamedTuple

from .wire import Features, Mode, ResolvedMode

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

COUNTERS = {
    "vllm:num_requests_running": "running",
    "vllm:prefix_cache_hits": "cached_tokens",
    "vllm:spec_decode_num_draft_tokens": "draft_tokens",
    "vllm:spec_decode_num_accepted_tokens": "accepted_draft_tokens",
    "vllm:num_preemptions": "preemptions",
}

Rank = dict[str, Any]
"""What the probe reports of one of vLLM's workers."""
PROBE = "laneproof_rank_probe"
TRIAL_TOKENS = 4
"""Of the request in which replays are counted."""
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


def probe_arguments(options: dict[str, Any], module: str) -> dict[str, str]:
    """Ray's workers could not import the probe, and vLLM takes only one extension."""
    backends = (options.get(n) for n in ("distributed_executor_backend", "data_parallel_backend"))
    if "ray" in backends or "worker_extension_cls" in options:
        return {}
    return {"worker_extension_cls": f"{module}.RankProbe"}


def described(
    options: dict[str, Any], config: Any, before: list[Rank], after: list[Rank]
) -> dict[str, Any]:
    """The fields of `EngineInfo` that say what runs.

    The ranks have the last word, where they could be asked `before` and `after` a request.
    """
    compilation = config.compilation_config
    planned = _State(str(_plain(compilation.mode)), str(_plain(compilation.cudagraph_mode)), None)
    settings = resolved(config)
    # With several engines, the request may have gone to one whose ranks were not asked.
    is_counted = settings.get("data_parallel_size", 1) == 1
    states = [_State.of(*pair, is_counted) for pair in zip(before, after, strict=True)]
    source = "vLLM's workers report" if states else "vLLM's front end (not its workers) reports"
    states = states or [planned]
    modes = {state.mode for state in states}
    left = sorted({state.graphs for state in states})
    cut_to = " and ".join(left) if left != [planned.graphs] else None
    said = f"vLLM's workers used {cut_to} instead of {planned.graphs}"
    cut = {"compilation_config.cudagraph_mode": said} if cut_to else {}
    return {
        "mode": states[0].mode if len(modes) == 1 else "unknown",
        "mode_evidence": f"{source} {'; '.join(sorted(set(map(str, states))))}",
        "graphs_cut_to": cut_to,
        "graphs_assumed": modes == {"graph"} and any(state.replays is None for state in states),
        "compiled": max((r["compiled"] for r in after if r["compiled"] is not None), default=None),
        "settings": settings,
        "features": _features(config, settings),
        "unhonoured": unhonoured(options, config) | cut,
    }


def _features(config: Any, settings: dict[str, Any]) -> Features:
    block = settings.get("block_size")
    blocks = getattr(getattr(config, "cache_config", None), "num_gpu_blocks", None)
    speculation = getattr(config, "speculative_config", _MISSING)
    is_chunked = settings.get("enable_chunked_prefill") is not False
    return Features(
        capture_sizes=[*(getattr(config.compilation_config, "cudagraph_capture_sizes", ()) or ())],
        prefix_cache=settings.get("enable_prefix_caching"),
        block_size=block,
        chunk=settings.get("max_num_batched_tokens") if is_chunked else 0,
        speculation=None if speculation is _MISSING else speculation is not None,
        kv_tokens=block * blocks if block and blocks else None,
        preempts=True,
    )


class _State(NamedTuple):
    compile: str
    cudagraph: str
    replays: int | None

    @classmethod
    def of(cls, before: Rank, after: Rank, is_counted: bool) -> _State:
        is_counted &= after["replays"] is not None and after["cudagraph"] != "NONE"
        replays = after["replays"] - before["replays"] if is_counted else None
        return cls(after["compile"], after["cudagraph"], replays)

    @property
    def graphs(self) -> str:
        return "NONE" if self.replays == 0 else self.cudagraph

    @property
    def mode(self) -> ResolvedMode:
        if "None" in (self.compile, self.graphs):
            return "unknown"
        if self.graphs != "NONE":
            return "graph"
        return "eager" if self.compile == "NONE" else "cudagraph_none"

    def __str__(self) -> str:
        counted = f", {self.replays} replays in {TRIAL_TOKENS} tokens" * (self.replays is not None)
        return f"compilation {self.compile}, cudagraph_mode {self.cudagraph}{counted}"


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
