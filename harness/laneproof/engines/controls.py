"""The harmless changes to a reference that each engine knows. They alter only its rounding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from pydantic import JsonValue

from laneproof.definitions.lane import Lane
from laneproof.engines.protocol import Engine
from laneproof.engines.worker_engine import WorkerEngine
from laneproof.worker.wire import Precision, TokenScore

_PADDING_TOKENS = 150
_SMALL_CHUNK = 48
# Rounding errors, in units of bfloat16's. A block of q8_0 has steps of 1/127 of its largest value.
_TIMES_BF16: dict[Precision | None, float] = {"float16": 1 / 8, "bfloat16": 1, "8bit": 3}


@dataclass(frozen=True)
class Control:
    name: str
    options: dict[str, JsonValue] = field(default_factory=dict)
    """What it changes. Without `score`, the reference is launched again with these."""
    score: Callable[[list[int], list[int]], list[TokenScore]] | None = None
    """Given a prompt and an output, has the running reference score them with the change."""
    is_shape: bool = False
    """It changes only the shape of a pass, which an engine may largely ignore."""
    rounds: bool = False
    """It stands for the coarser precision of the lane under test."""
    scale: float = 1
    """If it does so in another format: how many times more the lane's format rounds."""


Controls = Callable[[Lane, Engine, Precision | None], Iterator[Control]]
"""Takes the reference, and the precision of the lane under test if that is the coarser."""


def in_a_longer_pass(_lane: Lane, engine: Engine, _: Precision | None) -> Iterator[Control]:
    """For an engine that scores in one pass. What follows an output cannot rightly change it."""

    def score(prompt_ids: list[int], token_ids: list[int]) -> list[TokenScore]:
        length = len(prompt_ids) + len(token_ids)
        room = (engine.info.context_length or length + _PADDING_TOKENS + 1) - length - 1
        padding = (token_ids * _PADDING_TOKENS)[: max(min(room, _PADDING_TOKENS), 0)]
        return engine.score(prompt_ids, token_ids + padding, 1)[: len(token_ids)]

    yield Control("a longer pass", score=score, is_shape=True)


def embedded_controls(_lane: Lane, engine: Engine, coarser: Precision | None) -> Iterator[Control]:
    """Each rounds in a format of its own, so that a flaw in one shows beside the other."""
    other = "sdpa" if engine.info.settings.get("attn_implementation") == "eager" else "eager"
    score = partial(cast(WorkerEngine, engine).score, top_k=1)
    jitter = partial(score, jitter=True, rounding=coarser)
    yield Control("jitter in the last bit", {}, jitter, rounds=True)
    kernel = partial(score, attention=other, rounding=coarser and "bfloat16")
    changes: dict[str, JsonValue] = {"attn_implementation": other}
    scale = _TIMES_BF16.get(coarser, 1)
    yield Control(f"{other} attention", changes, kernel, rounds=True, scale=scale)


def vllm_controls(lane: Lane, engine: Engine, coarser: Precision | None) -> Iterator[Control]:
    yield from in_a_longer_pass(lane, engine, coarser)
    if coarser in ("float16", "bfloat16"):
        other: Precision = "float16" if coarser == "bfloat16" else "bfloat16"
        scale = _TIMES_BF16[coarser] / _TIMES_BF16[other]
        yield Control(f"{other}, scaled to {coarser}", {"dtype": other}, rounds=True, scale=scale)
    if coarser:
        return
    if isinstance(compilation := lane.options.get("compilation_config", {}), dict):
        given = compilation.get("custom_ops", ["all" if engine.info.mode == "eager" else "none"])
        kernels = "all" if given == ["none"] else "none"
        yield Control(
            f"{kernels.replace('none', 'no')} custom kernels",
            {"compilation_config": {**compilation, "custom_ops": [kernels]}},
        )
    chunks: dict[str, JsonValue] = {"max_num_batched_tokens": _SMALL_CHUNK, "max_num_seqs": 1}
    yield Control("small chunks", {**chunks, "enable_chunked_prefill": True}, is_shape=True)


def llama_controls(lane: Lane, _engine: Engine, coarser: Precision | None) -> Iterator[Control]:
    """No request will do, for llama.cpp gives nearly the same sums in any batch."""
    if coarser:
        keys: dict[str, JsonValue] = {"cache_type_k": "q8_0"}
        both: dict[str, JsonValue] = {"cache_type_k": "bf16", "cache_type_v": "bf16"}
        scale = _TIMES_BF16[coarser]
        yield Control(f"KV cache in bf16, for {coarser}", both, rounds=True, scale=scale)
        scale /= _TIMES_BF16["8bit"]
        yield Control(f"keys in q8_0, for {coarser}", keys, rounds=True, scale=scale)
        return
    yield Control("KV cache in f32", {"cache_type_k": "f32", "cache_type_v": "f32"})
    other = "on" if lane.options.get("flash_attn") == "off" else "off"
    yield Control(f"flash attention {other}", {"flash_attn": other})
    yield Control("weights not repacked", {"repack": False})
