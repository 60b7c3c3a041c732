"""Mixed into each of vLLM's workers, which can give up graphs without telling the front end.

It has this folder to itself, so that a server's PYTHONPATH gains nothing else. vLLM imports it
before it captures anything, and from then on torch's graph replays are counted. vLLM's own count,
`cudagraph_metrics`, goes only to its log, and only where it also logs every other statistic.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

_GRAPH_CLASSES = {"cuda": "CUDAGraph", "xpu": "XPUGraph"}
_COMPILED = ("num_inductor_compiles", "num_eager_compiles", "num_aot_compiles")
_LOADED = ("num_aot_artifacts_loaded", "num_compiled_artifacts_loaded", "num_backend_compilations")
_replays: dict[str, int] = {}


def _count_replays(device_type: str, graph_class: Any) -> None:
    replay = graph_class.replay

    @functools.wraps(replay)
    def counted(graph: Any) -> Any:
        _replays[device_type] += 1
        return replay(graph)

    graph_class.replay, _replays[device_type] = counted, 0


for _type, _name in _GRAPH_CLASSES.items():
    if hasattr(_class := getattr(getattr(torch, _type, None), _name, None), "replay"):
        _count_replays(_type, _class)


class RankProbe:
    vllm_config: Any
    device: Any

    def laneproof_rank_report(self) -> dict[str, Any]:
        compilation = self.vllm_config.compilation_config
        name_of = getattr(torch.get_device_module(self.device), "get_device_name", None)
        return {
            "compile": str(getattr(compilation.mode, "name", compilation.mode)),
            "cudagraph": str(getattr(compilation.cudagraph_mode, "name", None)),
            "replays": _replays.get(self.device.type),
            "compiled": _has_compiled(),
            "device": name_of(self.device) if name_of else self.device.type,
        }


def _has_compiled() -> bool | None:
    """False if its compiled code came from the cache, and None if it has none or does not say."""
    from vllm.compilation.counter import compilation_counter

    if any(getattr(compilation_counter, name, 0) for name in _COMPILED):
        return True
    return False if any(getattr(compilation_counter, name, 0) for name in _LOADED) else None
