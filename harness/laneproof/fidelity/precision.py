"""How coarsely a lane rounds. Only a control that rounds as coarsely can show what is healthy."""

import re
from typing import get_args

from laneproof.records.manifest import Manifest
from laneproof.worker.wire import Precision

FINEST_FIRST: tuple[Precision, ...] = get_args(Precision)

_QUANTIZED_ACTIVATIONS = re.compile(r"fp8|fp4|w\da[48]|int8")


def precision_of(*manifests: Manifest) -> Precision:
    """The coarsest among the lanes. One that does not say is taken for bfloat16, and anything
    coarser than 8 bits is drift, not noise."""
    launches = [manifest.last_started() for manifest in manifests]
    settings = [launch.engine.settings if launch and launch.engine else {} for launch in launches]
    if len({own["quantization"] for own in settings if "quantization" in own}) > 1:
        return "8bit"
    return max(map(_precision, manifests, settings), key=FINEST_FIRST.index)


def _precision(manifest: Manifest, settings: dict[str, object]) -> Precision:
    lane = manifest.definitions.lane
    if isinstance(bits := settings.get("bits_per_weight"), float):
        told = f"{lane.options} {lane.command} {lane.model if bits >= 16 else ''}".lower()
        # llama.cpp rounds activations to suit quantized weights, and its KV cache has 16 bits.
        if bits < 16 or re.search(r"""(?:cache.type.[kv]|-ct[kv])\W+i?q\d""", told):
            return "8bit"
        return "bfloat16" if "bf16" in told else "float16"
    if _QUANTIZED_ACTIVATIONS.search(
        f"{settings.get('quantization')} {settings.get('cache_dtype')}"
    ):
        return "8bit"
    return next((each for each in FINEST_FIRST if each == settings.get("dtype")), "bfloat16")
