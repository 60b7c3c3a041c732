"""Confidence bounds on pass rates and speeds, and percentiles."""

import math
import statistics
from collections.abc import Sequence

from laneproof.records.result import Estimate, Percentiles

CONFIDENCE = 0.95


def percentiles(values: list[float]) -> Percentiles | None:
    """By nearest rank, so that each is a value that was really seen."""
    ordered = sorted(values)
    if not ordered:
        return None
    p50, p90, p99 = (ordered[math.ceil(len(ordered) * p / 100) - 1] for p in (50, 90, 99))
    return Percentiles(p50=p50, p90=p90, p99=p99)


def pass_rate_lower_bound(passes: int, trials: int) -> float | None:
    """The one-sided Clopper-Pearson bound, which assumes independent trials."""
    return _lowest_rate(passes, trials, 1 - CONFIDENCE) if trials else None


def repeats_to_show(rate: float) -> int:
    """The fewest trials that, all passing, show this pass rate."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(rate))


def pass_rate_interval(passes: int, trials: int) -> tuple[float, float] | None:
    """The two-sided Clopper-Pearson interval."""
    if not trials:
        return None
    risk = (1 - CONFIDENCE) / 2
    return _lowest_rate(passes, trials, risk), 1 - _lowest_rate(trials - passes, trials, risk)


def _lowest_rate(count: int, trials: int, risk: float) -> float:
    if not count:
        return 0.0
    from scipy.special import betaincinv

    return float(betaincinv(count, trials - count + 1, risk))


def mean_interval(
    values: list[float], confidence: float = CONFIDENCE
) -> tuple[float, float] | None:
    """Student's two-sided interval for the mean."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    reach = float(stdtrit(len(values) - 1, (1 + confidence) / 2))
    mean, half = statistics.fmean(values), reach * statistics.stdev(values) / math.sqrt(len(values))
    return mean - half, mean + half


SPEED_CONFIDENCE = 0.96
"""A little over 95%, so that equal lanes are safely called different under one time in twenty."""


def estimate(values: Sequence[float], confidence: float = SPEED_CONFIDENCE) -> Estimate:
    """The geometric mean of positive values, one a launch, with Student's interval."""
    logs = [math.log(value) for value in values]
    interval = mean_interval(logs, confidence)
    low, high = map(math.exp, interval) if interval else (None, None)
    return Estimate(value=math.exp(statistics.fmean(logs)), low=low, high=high, launches=len(logs))


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """Launches are paired in order, so that a machine which slows over the day slows both."""
    return estimate([own / other for own, other in zip(ours, theirs, strict=True)])
