"""Marking a sweep's cells against its baseline, and putting them in order.

Only noise that was measured speaks for a cell. The fastest of many single launches is mostly the
luckiest, so the leaders are launched again, and are then judged by those launches alone.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from laneproof.fidelity.records import Verdict
from laneproof.metrics.statistics import SPEED_CONFIDENCE, estimate
from laneproof.records.result import Estimate
from laneproof.sweep.file import LAUNCHES_FOR_AN_INTERVAL
from laneproof.sweep.records import WARM, CellResult, Mark, Measure, Speedup

MOST_LEADERS = 2

_TRUST: dict[Verdict, int] = {"identical": 0, "faithful": 0, "drifted": 1, "inconclusive": 2}
_UNRANKED: tuple[Mark, ...] = ("pending", "blocked", "corrupted")


@dataclass(frozen=True)
class Ranking:
    cells: Sequence[CellResult]
    baseline: int
    launches: int
    """Of every cell. Any further speeds are those of its relaunches."""
    noise: float
    trusts_noise: bool = False
    """The first release took `noise` for measured, and its sweeps keep the marks that it gave."""

    def ranked(self) -> list[CellResult]:
        """Best first. If the baseline has no speed at all, the first cell that has stands in."""
        cells = self.cells
        sound_first = sorted(cells, key=lambda cell: cell.fidelity == "corrupted")
        base = next(filter(_speeds, [cells[self.baseline], *sound_first]), cells[self.baseline])
        ordered = sorted((self._marked(cell, base) for cell in cells), key=self._standing)
        return [
            cell.model_copy(update={"rank": None if cell.mark in _UNRANKED else place})
            for place, cell in enumerate(ordered, 1)
        ]

    def leaders(self) -> list[str]:
        """The cells to launch again, with the baseline. None, if no cell might beat it."""
        cells = self.ranked()
        base = next(cell for cell in cells if cell.baseline)
        rivals = [cell for cell in cells if can_be_best(cell) and cell is not base]
        if can_be_best(base) or len(rivals) < 2:
            rivals = [cell for cell in rivals if _gain(cell) > 1 + self.noise]
        chosen = sorted(rivals, key=_gain, reverse=True)[:MOST_LEADERS]
        is_settled = all(cell.mark == "better" for cell in chosen)
        return [] if is_settled else [base.name, *(cell.name for cell in chosen)]

    def ties(self) -> list[str]:
        """The cells that could be the best, and that the first of them was not shown to outrun."""
        fit = [*filter(can_be_best, self.ranked())]
        return [cell.name for cell in fit[1:] if not self._outruns(fit[0], cell)]

    def _outruns(self, best: CellResult, rival: CellResult) -> bool:
        direct = self._speedup(best, rival)
        if direct and direct.mean.low is not None:
            return direct.mean.low > 1
        least = best.speedup.mean.low if best.speedup and not best.baseline else None
        return least is not None and _gain(rival) < least

    def _marked(self, cell: CellResult, base: CellResult) -> CellResult:
        ratios = self._ratios(cell, base)
        measures = [
            m.model_copy(update={"tok_s": self._tok_s(m), "speedup": _mean(ratios.get(m.workload))})
            for m in cell.measures
        ]
        whole = not (cell.blocked or any(m.pending for m in measures))
        speedup = self._speedup(cell, base) if whole else None
        changes = {
            "measures": measures,
            "baseline": cell is base,
            "tok_s": _mean([m.tok_s or 0 for m in measures]) if whole else None,
            "speedup": speedup,
            "mark": _mark(cell, speedup),
        }
        return cell.model_copy(update=changes)

    def _tok_s(self, measure: Measure) -> float | None:
        return _mean(measure.speeds[self.launches :] or measure.speeds)

    def _was_relaunched(self, cell: CellResult) -> bool:
        return any(measure.speeds[self.launches :] for measure in cell.measures)

    def _ratios(self, cell: CellResult, other: CellResult) -> dict[str, list[float]]:
        """By workload, one a launch. Rounds are paired, for a machine may slow over the day."""
        are_both = self._was_relaunched(cell) and self._was_relaunched(other)
        rounds = slice(self.launches, None) if are_both else slice(self.launches)
        theirs, ratios = _speeds(other), {}
        for measure in (m for m in cell.measures if m.workload in theirs):
            own, against = measure.speeds[rounds], theirs[measure.workload][rounds]
            later = _mean(theirs[measure.workload][self.launches :])
            if later and not are_both and self.launches < LAUNCHES_FOR_AN_INTERVAL:
                against = [later] * len(own)  # its first launch may be what was unlucky
            ratios[measure.workload] = [a / b for a, b in zip(own, against, strict=False)]
        return {workload: own for workload, own in ratios.items() if own}

    def _speedup(self, cell: CellResult, other: CellResult) -> Speedup | None:
        if not (ratios := self._ratios(cell, other).values()):
            return None
        by_launch = [_mean(own) or 0 for own in zip(*ratios, strict=False)]
        by_workload = [_mean(own) or 0 for own in ratios]
        if len(by_launch) >= LAUNCHES_FOR_AN_INTERVAL and all(by_launch):
            # Each cell that is tried is another chance of luck, so they share the risk of it.
            confidence = 1 - (1 - SPEED_CONFIDENCE) / self._chances(cell, other)
            low = estimate(by_launch, confidence).low
            mean = estimate(by_launch).model_copy(update={"low": low})
        else:  # too few to show their own noise, and a guess at it may only count against a cell
            value, band = _mean(by_launch) or 0, noise_band(self.noise, len(by_launch))
            low = min(value / band, *by_launch) if self.trusts_noise else None
            high = max(value * band, *by_launch)
            mean = Estimate(value=value, low=low, high=high, launches=len(by_launch))
        return Speedup(mean=mean, least=min(by_workload), greatest=max(by_workload))

    def _chances(self, *pair: CellResult) -> int:
        are_both = all(map(self._was_relaunched, pair))
        tried = sum(map(self._was_relaunched, self.cells)) if are_both else len(self.cells)
        return 1 if self.trusts_noise else max(tried - 1, 1)

    def _standing(self, cell: CellResult) -> tuple[float, ...]:
        """Speed decides only between cells that deliver as much, and are trusted as far."""
        if cell.mark in _UNRANKED:
            return 1, _UNRANKED.index(cell.mark), -(cell.tok_s or 0)
        trust = len(undelivered(cell)), _TRUST[cell.fidelity], bool(cell.objections)
        # The baseline gives way only to a cell that was shown to be faster.
        proof = () if self.trusts_noise else (cell.mark != "better", not cell.baseline)
        return 0, *trust, *proof, -_gain(cell)


def noise_band(noise: float, launches: int) -> float:
    """The ratio that two equal lanes exceed, either way, less than one time in twenty."""
    return math.exp(2 * noise * math.sqrt(2 / launches))


def undelivered(cell: CellResult) -> list[Measure]:
    return [measure for measure in cell.measures if not all(measure.speeds)]


def can_be_best(cell: CellResult) -> bool:
    return bool(cell.rank) and cell.clean and not (undelivered(cell) or cell.objections)


def _speeds(cell: CellResult) -> dict[str, list[float]]:
    return {m.workload: m.speeds for m in cell.measures if m.speeds and all(m.speeds)}


def _gain(cell: CellResult) -> float:
    return cell.speedup.mean.value if cell.speedup else 0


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


def _mean(values: Sequence[float] | None) -> float | None:
    """Geometric, so that no one workload outweighs the rest."""
    if not values:
        return None
    return statistics.geometric_mean(values) if all(values) else 0.0
