"""Harmless changes to the embedded engine's arithmetic, each for one pass of scoring."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .wire import Precision, Score

_BLOCK, _LARGEST_INT8 = 32, 127


@contextlib.contextmanager
def as_a_control(model: Any, request: Score) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if request.attention:
            undo.callback(model.set_attn_implementation, model.config._attn_implementation)
            model.set_attn_implementation(request.attention)
        if request.jitter:
            undo.enter_context(model.get_input_embeddings().register_forward_hook(_jittered))
        if request.rounding:
            undo.enter_context(_Rounding(request.rounding))
        yield


def _jittered(_module: Any, _inputs: Any, output: Any) -> Any:
    """Moves values by their last bit, after which no rounding falls as it did."""
    noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    scale = 1 + torch.finfo(output.dtype).eps / 2 * noise.to(output.device)
    return (output * scale).to(output.dtype)


class _Rounding(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Rounds where an engine of a coarser precision would, but with none of its kernels."""

    def __init__(self, precision: Precision) -> None:
        super().__init__()
        self._is_8bit = precision == "8bit"
        self._dtype = torch.float32 if self._is_8bit else getattr(torch, precision)

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = func is torch.nn.functional.linear
        if is_product:
            args = (*map(_in_blocks if self._is_8bit else self._rounded, args[:2]), *args[2:])
        result = func(*args, **kwargs or {})
        # Not the sum within a norm, which engines keep in float32, for it would overflow.
        is_residual = func is torch.Tensor.add and torch.is_tensor(args[1])
        return self._rounded(result) if is_product or is_residual else result

    def _rounded(self, values: Any) -> Any:
        return values.to(self._dtype).to(values.dtype) if values.is_floating_point() else values


def _in_blocks(values: Any) -> Any:
    """To 8 bits, with a scale for each few."""
    blocks = values.unflatten(-1, (-1, _BLOCK)) if values.shape[-1] % _BLOCK == 0 else values
    step = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-12) / _LARGEST_INT8
    return ((blocks / step).round() * step).reshape(values.shape)
