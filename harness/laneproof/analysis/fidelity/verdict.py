"""The decision, and the reasons for it."""

import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from laneproof.analysis.fidelity.noise import Measured, most_noise
from laneproof.analysis.fidelity.readings import Readings
from laneproof.definitions.strictness import Signal, Strictness
from laneproof.printable import plural
from laneproof.records.fidelity import NoiseFloor, Verdict
from laneproof.records.result import Note

# A lane that overturns many near ties has a long tail of margins too, which is drift and no spike.
_BROAD_SHARE, _BROAD_COUNT, _NEAR_TIE_NATS = 0.1, 8, 1.5
_TAIL_TO_MEDIAN, NEVER_DRIFT_NATS = 25, 15

_MEANINGS: dict[Signal, str] = {
    "margin": "the worst margin is",
    "mean_margin": "the mean margin is",
    "difference": "the worst log-probability difference is",
    "mean_difference": "the mean log-probability difference is",
    "self_gap": "a greedy token lies below the lane's own best by",
}


@dataclass(frozen=True)
class Findings:
    """About one lane."""

    defects: list[Note]
    readings: Readings
    measured: Measured

    def excesses(self, limits: dict[Signal, float]) -> dict[Signal, Note]:
        return {
            signal: Note(
                code=signal,
                message=f"{_MEANINGS[signal]} {self.measured.level(signal):.3g} nats "
                f"(limit {limits[signal]:.3g})",
            )
            for signal in self.measured.beyond(limits)
        }


def decide(
    candidate: Findings,
    reference: Findings,
    floor: NoiseFloor,
    strictness: Strictness,
    *,
    unfinished: list[Note],
    same_tokens: bool,
) -> tuple[Verdict, list[Note]]:
    excesses = candidate.excesses(floor.limits)
    beyond_doubt = candidate.defects + [n for s, n in excesses.items() if s == "self_gap"]
    broken = reference.defects + list(reference.excesses(most_noise(floor)).values())
    spikes = [] if broken else list(_spikes(candidate.readings, floor))
    if beyond_doubt or spikes:
        return "corrupted", beyond_doubt + spikes
    if broken:
        said = "the reference is itself broken"
        return "inconclusive", [
            Note(code="reference_broken", message=f"{said}: {note.message}") for note in broken
        ]
    if excesses:
        return "drifted", list(excesses.values())
    if gaps := unfinished or list(_gaps(candidate.readings, strictness)):
        return "inconclusive", gaps
    return "identical" if same_tokens else "faithful", []


def _spikes(readings: Readings, floor: NoiseFloor) -> Iterator[Note]:
    free, bar = readings.free(), floor.limits["margin"]
    flips = [reading.margin for reading in free if reading.margin]
    is_broad = len(flips) >= max(_BROAD_COUNT, _BROAD_SHARE * len(free))
    if is_broad and (usual := statistics.median(flips)) <= _NEAR_TIE_NATS:
        bar = max(bar, min(_TAIL_TO_MEDIAN * usual, NEVER_DRIFT_NATS))
    if margins := [reading.margin for reading in readings.tokens if reading.margin > bar]:
        yield Note(
            code="margin",
            message=f"{plural(len(margins), 'token')} that the reference would not have chosen, "
            f"by up to {max(margins):.3g} nats",
        )


def _gaps(readings: Readings, strictness: Strictness) -> Iterator[Note]:
    for reason, count in Counter(readings.unaudited).items():
        yield Note(code="unaudited", message=f"{plural(count, 'output')} not audited: {reason}")
    if (free := len(readings.free())) < strictness.min_free_tokens:
        yield Note(
            code="too_few_free_tokens",
            message=f"only {plural(free, 'free token')}, of the {strictness.min_free_tokens} "
            "needed; run greedy tasks without a grammar too, as with --tag fidelity",
        )
