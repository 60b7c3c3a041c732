"""Faults to plant in vLLM, to see the gate work.

Put this folder on the lane's PYTHONPATH, and set `logits_processors = ["vllm_faults:RunnerUp"]`.
"""

from typing import Any

from vllm.v1.sample.logits_processor import LogitsProcessor

_PERIOD = 23


class _Periodic(LogitsProcessor):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, device: Any, is_pin_memory: bool) -> None:
        self._steps = 0

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        pass

    def apply(self, logits: Any) -> Any:
        self._steps += 1
        return logits if self._steps % _PERIOD else self.spoiled(logits)


class RunnerUp(_Periodic):
    """Every 23rd step of the engine passes over the best token, unless no other is allowed."""

    def spoiled(self, logits: Any) -> Any:
        return logits.scatter(-1, logits.argmax(-1, keepdim=True), -1e4)


class CrossedRows(_Periodic):
    """At every 23rd step, each request of a batch gets its neighbour's logits."""

    def spoiled(self, logits: Any) -> Any:
        return logits.roll(1, 0)
