"""Marking a sweep's cells against its baseline, and putting them in order."""

import math
import statistics
from collections.abc import Sequence

from laneproof.fidelity.records import Verdict
from laneproof.metrics.statistics import estimate
from laneproof.records.result import Estimate
from laneproof.sweep.records import WARM, CellResult, Mark, Measure, Speedup

LAUNCHES_FOR_AN_INTERVAL = 3

_TRUST: dict[Verdict, int] = {"identical": 0, "faithful": 0, "drifted": 1, "inconclusive": 2}
_UNRANKED: tuple[Mark, ...] = ("pending", "blocked", "corrupted")


def ranked(cells: Sequence[CellResult], baseline: int, noise: float) -> list[CellResult]:
    """Best first. If the baseline has no speed at all, the first cell that has stands in for it."""
    places = [baseline, *sorted(range(len(cells)), key=lambda i: cells[i].fidelity == "corrupted")]
    base = next((cells[i] for i in places if _speeds(cells[i])), cells[baseline])
    ordered = sorted((_marked(cell, base, noise) for cell in cells), key=_standing)
    return [
        cell.model_copy(update={"rank": None if cell.mark in _UNRANKED else place})
        for place, cell in enumerate(ordered, 1)
    ]


def noise_band(noise: float, launches: int) -> float:
    """The ratio that two equal lanes exceed, either way, less than one time in twenty."""
    return math.exp(2 * noise * math.sqrt(2 / launches))


def undelivered(cell: CellResult) -> list[Measure]:
    return [measure for measure in cell.measures if not all(measure.speeds)]


def can_be_best(cell: CellResult) -> bool:
    return bool(cell.rank) and cell.clean and not (undelivered(cell) or cell.objections)


def _speeds(cell: CellResult) -> dict[str, list[float]]:
    return {m.workload: m.speeds for m in cell.measures if m.speeds and all(m.speeds)}


def _marked(cell: CellResult, base: CellResult, noise: float) -> CellResult:
    theirs = _speeds(base)
    # Launches are paired by round, so that a machine which slows over the day slows both.
    ratios = {
        m.workload: [own / other for own, other in zip(m.speeds, theirs[m.workload], strict=False)]
        for m in cell.measures
        if m.speeds and m.workload in theirs
    }
    measures = [
        m.model_copy(update={"tok_s": _mean(m.speeds), "speedup": _mean(ratios.get(m.workload))})
        for m in cell.measures
    ]
    whole = not (cell.blocked or any(m.pending for m in measures))
    speedup = _speedup(list(ratios.values()), noise) if whole and ratios else None
    changes = {
        "measures": measures,
        "baseline": cell is base,
        "tok_s": _mean([m.tok_s or 0 for m in measures]) if whole else None,
        "speedup": speedup,
        "mark": _mark(cell, speedup),
    }
    return cell.model_copy(update=changes)


def _speedup(ratios: list[list[float]], noise: float) -> Speedup:
    """`ratios` has a list for each workload, with a ratio for each launch."""
    by_launch = [_mean(own) or 0 for own in zip(*ratios, strict=False)]
    by_workload = [_mean(own) or 0 for own in ratios]
    if len(by_launch) >= LAUNCHES_FOR_AN_INTERVAL and all(by_launch):
        mean = estimate(by_launch)
    else:  # too few to show their own noise, so it is assumed
        value, band = _mean(by_launch) or 0, noise_band(noise, len(by_launch))
        low, high = min(value / band, *by_launch), max(value * band, *by_launch)
        mean = Estimate(value=value, low=low, high=high, launches=len(by_launch))
    return Speedup(mean=mean, least=min(by_workload), greatest=max(by_workload))


def _mark(cell: CellResult, speedup: Speedup | None) -> Mark:
    if cell.fidelity == "corrupted":
        return "corrupted"
    if cell.blocked:
        return "blocked"
    if any(measure.pending for measure in cell.measures):
        return "pending"
    if speedup is None or (speedup.mean.high or 0) < 1:
        return "worse"
    is_earned = not (undelivered(cell) or any(note.code == WARM for note in cell.objections))
    return "better" if (speedup.mean.low or 0) > 1 and is_earned else "neutral"


def _standing(cell: CellResult) -> tuple[float, ...]:
    """Speed decides only between cells that deliver as much, and are trusted as far."""
    if cell.mark in _UNRANKED:
        return 1, _UNRANKED.index(cell.mark), -(cell.tok_s or 0)
    speedup = cell.speedup.mean.value if cell.speedup else 0
    return 0, len(undelivered(cell)), _TRUST[cell.fidelity], bool(cell.objections), -speedup


def _mean(values: Sequence[float] | None) -> float | None:
    """Geometric, so that no one workload outweighs the rest."""
    if not values:
        return None
    return statistics.geometric_mean(values) if all(values) else 0.0
