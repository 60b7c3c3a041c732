"""What was found in one lane's tokens, and the five signals that sum it up."""

import math
import statistics
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from laneproof.fidelity.distances import Distances
from laneproof.fidelity.records import Signal, Signals
from laneproof.fidelity.tokens import Comparisons, TokenComparison

SIGNALS: tuple[Signal, ...] = get_args(Signal)
GROSS_MARGIN = 2.0
"""Without controls, no smaller margin convicts."""
_USUAL_CONTEXT = 768


@dataclass(frozen=True)
class Measured:
    comparisons: Comparisons

    @cached_property
    def parts(self) -> dict[str | None, "Measured"]:
        """By scenario, for a fault that needs one is lost among the tokens of all the others."""
        parts = self.comparisons.by_scenario()
        return (
            {name: Measured(own) for name, own in parts.items()} if len(parts) > 1 else {None: self}
        )

    @cached_property
    def is_long(self) -> bool:
        """Whether rounding may have built up over more context than the probes have."""
        return any(token.context > _USUAL_CONTEXT for token in self.comparisons.tokens)

    @cached_property
    def judged(self) -> list[TokenComparison]:
        return [t for t in self.comparisons.tokens if t.role in ("free", "sampled") or t.margin]

    @cached_property
    def flipped(self) -> list[TokenComparison]:
        return [token for token in self.comparisons.tokens if token.margin]

    @cached_property
    def with_logprobs(self) -> list[TokenComparison]:
        return [token for token in self.comparisons.tokens if token.difference is not None]

    @cached_property
    def values(self) -> dict[Signal, list[float]]:
        tokens = self.comparisons.tokens
        differences = [token.difference or 0.0 for token in self.with_logprobs]
        return {
            "margin": [token.margin for token in self.judged],
            "mean_margin": [token.margin for token in self.comparisons.free()],
            "difference": differences,
            "mean_difference": differences,
            "self_gap": [token.self_gap for token in tokens if token.self_gap is not None],
        }

    @cached_property
    def distances(self) -> Distances:
        """From the reference, but for gross ones, which are no part of any lane's noise."""
        return Distances.of(
            (token.output.key, token.logprob, token.own_logprob, token.margin)
            for token in self.comparisons.tokens
            if token.margin <= GROSS_MARGIN
            if token.role in ("free", "sampled") or token.difference is not None
        )

    def level(self, signal: Signal) -> float | None:
        summary = statistics.fmean if signal.startswith("mean") else max
        return summary(self.values[signal]) if self.values[signal] else None

    def levels(self) -> Signals:
        return {signal: self.level(signal) for signal in SIGNALS}

    def is_beyond(self, signal: Signal, limit: float) -> bool:
        """A mean must clear its limit by two standard errors, so that no one token decides it."""
        return (self.level(signal) or 0) - 2 * self.error(signal) > limit

    def error(self, signal: Signal) -> float:
        """The standard error of a mean."""
        values = self.values[signal]
        if not (signal.startswith("mean") and values):
            return 0.0
        return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.inf
