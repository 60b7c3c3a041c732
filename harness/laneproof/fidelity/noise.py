"""The five signals, and the floor below which each is put down to rounding."""

import math
import re
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, get_args

from laneproof.fidelity.records import NoiseFloor, Precision, Signal, Signals, Strictness
from laneproof.fidelity.tokens import Comparisons
from laneproof.records.manifest import Manifest

SIGNALS: tuple[Signal, ...] = get_args(Signal)


def _limits(*values: float) -> dict[Signal, float]:
    return dict(zip(SIGNALS, values, strict=True))


# Finest first. The columns: margin, mean_margin, difference, mean_difference, self_gap.
FLOORS: dict[Precision, dict[Signal, float]] = {
    "float32": _limits(0.02, 0.0005, 0.02, 0.001, 0.01),
    "float16": _limits(0.25, 0.003, 0.15, 0.006, 0.01),
    "bfloat16": _limits(1.0, 0.01, 0.6, 0.022, 0.01),
    "8bit": _limits(1.5, 0.02, 1.2, 0.06, 0.01),
}
# No reference's noise raises a floor past these. In 16 bits, rounding can switch a model's experts.
CAPS: dict[Precision, dict[Signal, float]] = {
    "float32": _limits(0.1, 0.002, 0.1, 0.004, 0.01),
    "float16": _limits(3.0, 0.03, 3.0, 0.04, 0.01),
    "bfloat16": _limits(3.0, 0.03, 3.0, 0.08, 0.01),
    "8bit": _limits(3.0, 0.05, 3.0, 0.12, 0.01),
}
_HEADROOM = _limits(3, 3, 3, 1.3, 0)

_DTYPES: dict[str, Precision] = {p: p for p in FLOORS}
_QUANTIZED_ACTIVATIONS = re.compile(r"fp8|fp4|w\da[48]|int8")


@dataclass(frozen=True)
class Measured:
    """Each signal's values over some tokens."""

    values: dict[Signal, list[float]]

    @classmethod
    def of(cls, comparisons: Comparisons) -> Self:
        tokens = comparisons.tokens
        differences = [r.difference for r in tokens if r.difference is not None]
        return cls(
            {
                "margin": [r.margin for r in tokens if r.role in ("free", "sampled") or r.margin],
                "mean_margin": [r.margin for r in comparisons.free()],
                "difference": differences,
                "mean_difference": differences,
                "self_gap": [r.self_gap for r in tokens if r.self_gap is not None],
            }
        )

    def level(self, signal: Signal) -> float | None:
        summary = statistics.fmean if signal.startswith("mean") else max
        return summary(self.values[signal]) if self.values[signal] else None

    def levels(self) -> Signals:
        return {signal: self.level(signal) for signal in SIGNALS}

    def beyond(self, limits: dict[Signal, float]) -> list[Signal]:
        """A mean must clear its limit by two standard errors, so that no one token decides it."""
        return [s for s in SIGNALS if (self.level(s) or 0) - 2 * self.error(s) > limits[s]]

    def error(self, signal: Signal) -> float:
        """The standard error of a mean."""
        values = self.values[signal]
        if not (signal.startswith("mean") and values):
            return 0.0
        return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.inf


def noise_floor(precision: Precision, own: Measured, strictness: Strictness) -> NoiseFloor:
    def limit(signal: Signal) -> float:
        raised = (own.level(signal) or 0) * _HEADROOM[signal]
        return min(max(FLOORS[precision][signal], raised), CAPS[precision][signal])

    return NoiseFloor(
        precision=precision,
        limits={signal: limit(signal) for signal in SIGNALS} | strictness.limits,
        reference_signals=own.levels(),
        reference_tokens=len(own.values["mean_margin"]),
    )


def most_noise(floor: NoiseFloor) -> dict[Signal, float]:
    """A reference that disagrees with itself by more than this is no reference."""
    return {s: max(CAPS[floor.precision][s], floor.limits[s]) for s in SIGNALS}


def precision_of(manifests: Iterable[Manifest]) -> Precision | None:
    """The coarsest among the lanes. Coarser than 8 bits is drift, not noise."""
    lanes = [(manifest, manifest.last_started()) for manifest in manifests]
    settings = [launch.engine.settings if launch and launch.engine else {} for _, launch in lanes]
    if len({own["quantization"] for own in settings if "quantization" in own}) > 1:
        return "8bit"
    each = [_precision(manifest, own) for (manifest, _), own in zip(lanes, settings, strict=True)]
    known = [precision for precision in each if precision]
    if len(known) < len(each) and "8bit" not in known:
        return None
    return max(known, key=list(FLOORS).index)


def _precision(manifest: Manifest, settings: dict[str, object]) -> Precision | None:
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
    return _DTYPES.get(str(settings.get("dtype")))
