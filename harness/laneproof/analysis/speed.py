"""Telling a gain in speed from the noise between launches."""

import math
import statistics
from collections.abc import Sequence

from laneproof.analysis.statistics import mean_interval
from laneproof.records.speed import Estimate

CONFIDENCE = 0.96
"""A little over 95%, so that equal lanes are safely called different under one time in twenty."""


def estimate(values: Sequence[float]) -> Estimate:
    """The geometric mean of positive values, one a launch, with Student's interval."""
    logs = [math.log(value) for value in values]
    interval = mean_interval(logs, CONFIDENCE)
    low, high = map(math.exp, interval) if interval else (None, None)
    return Estimate(value=math.exp(statistics.fmean(logs)), low=low, high=high, launches=len(logs))


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """Launches are paired in order, so that a machine which slows over the day slows both."""
    return estimate([own / other for own, other in zip(ours, theirs, strict=True)])
