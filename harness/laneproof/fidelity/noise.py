"""The noise of the model at hand: how far harmless changes to the reference move its scores."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from laneproof.fidelity.distances import RESOLUTION, Distances, Tail, log_odds
from laneproof.fidelity.precision import FINEST_FIRST
from laneproof.fidelity.records import ControlNoise
from laneproof.fidelity.signals import GROSS_MARGIN, Measured
from laneproof.fidelity.tokens import Comparisons
from laneproof.records.scores import ControlScores, Scores
from laneproof.worker.wire import Precision

TOLERANCE = 1.3
"""A harmless change may be so many times noisier than the usual one."""
GROSS_LEVEL = 1.0
"""No healthy model is known to differ from itself by so many nats, token after token."""
STRAY_NATS = 15
"""A token so far off is no drift, and no part of a control's noise."""

_SPIKY, _SPIKE_NATS = 5, 1
_AGREEMENT, _LEAST_TOLERANCE = 2, 1.15
_FAR_DOWN = -5.0  # further down, rounding moves a log-probability more than it does a chosen one's
_FEWEST_TOKENS = 8
_BATCHED_LEVEL = 0.15  # as loud as 8 bits: a batch may take kernels that one request does not


@dataclass
class _Measured:
    """One control, over all the outputs that it scored."""

    control: ControlScores
    distances: Distances
    left_out: str | None = None

    @property
    def level(self) -> float:
        return self.distances.level

    @property
    def worst(self) -> float:
        return float(self.distances.sizes.max(initial=0))

    def summary(self) -> ControlNoise:
        return ControlNoise(
            name=self.control.name,
            tokens=len(self.distances.sizes),
            level=self.level,
            worst=self.worst,
            left_out=self.left_out,
        )


@dataclass(frozen=True)
class Noise:
    precision: Precision
    own: Distances
    """Between what the reference writes and how it scores that."""
    usual: Distances
    """The noisiest sample that can be trusted."""
    tolerance: float
    """A healthy lane may be so many times noisier than that."""
    tail: Tail
    is_controlled: bool
    """Controls show how noisy a healthy lane may be. Without them, it may be noisier than this."""
    is_corroborated: bool
    """Two samples agree, so neither is broken."""
    controls: list[ControlNoise]
    lifts: Mapping[str, list[list[float]]]
    """By output: for each control, how much likelier it finds each token than the reference."""
    scenarios: Mapping[str, "Noise"] = field(default_factory=dict)
    """As far as it was measured on the outputs of each."""

    @classmethod
    def of(
        cls, scores: Scores, own: Measured, precision: Precision, under_test: Mapping[str, Any]
    ) -> "Noise":
        """`under_test` has the settings in which the lane differs from the reference."""

        def on(scenario: str | None) -> "Noise":
            written = own.parts.get(scenario, Measured(Comparisons())).distances.where_changed()
            return cls._on(scores, scenario, written, precision, under_test)

        scored = (line.control.scenario for line in scores.values() if line.control)
        return replace(
            on(None), scenarios={name: on(name) for name in {*own.parts, *scored} if name}
        )

    def under(self, scenario: str | None, *, is_long: bool) -> "Noise":
        """With the noise of like load and length, where that is the greater.

        The reference may have a fault there too, so what only it shows counts only so far.
        """
        if scenario is None:
            return self
        like = self.scenarios.get(scenario)
        if like and like.is_controlled and not self.usual:  # nothing else was asked, as in a replay
            return like
        is_controlled = self.is_controlled and (not is_long or bool(like and like.is_controlled))
        if like is None:
            return replace(self, is_controlled=is_controlled)
        loudest = max(_AGREEMENT * self.usual.level, _BATCHED_LEVEL)
        furthest = max(_SPIKY * self.tail.worst, GROSS_MARGIN * TOLERANCE)
        others = [(like.usual, like.tail), (like.own, Tail.of(like.own, scale=TOLERANCE))]
        samples = [(self.usual, self.tail), *others[: like.is_corroborated]]
        samples += [
            (s, tail) for s, tail in others if s.level <= loudest and tail.worst <= furthest
        ]
        return replace(
            self,
            usual=max((sample for sample, _ in samples), key=_least_level),
            tail=max((tail for _, tail in samples), key=lambda tail: tail.worst),
            is_controlled=is_controlled,
            lifts=like.lifts,
        )

    @classmethod
    def _on(
        cls,
        scores: Scores,
        scenario: str | None,
        own: Distances,
        precision: Precision,
        under_test: Mapping[str, Any],
    ) -> Self:
        lines = _by_control(scores, scenario)
        every = [_Measured(each[0], _distances(each, scores)) for each in lines.values()]
        for measured in every:
            measured.left_out = _objection(measured, own, precision, under_test)
        covering = [m for m in every if not m.left_out and m.control.precision == precision]
        for measured in every if covering else ():
            if not measured.left_out and measured.control.precision != precision:
                measured.left_out = f"it does not round as coarsely as {precision}"
        is_disputed = _leave_out_the_loudest([m for m in every if not m.left_out], own)
        _leave_out_the_spiky([m for m in every if not m.left_out])
        valid = [m for m in every if not m.left_out]
        samples = [m.distances for m in valid]
        loudest = max((sample.level for sample in samples), default=own.level)
        trusted = [*samples, own] if own and own.level <= _AGREEMENT * loudest else samples
        middle = statistics.geometric_mean([sample.level for sample in samples] or [loudest])
        lifts = defaultdict(list)
        for line in (line for m in valid for line in lines[m.control.identity]):
            lifts[line.of].append(_lifts(line, scores))
        return cls(
            precision=precision,
            own=own,
            usual=max(trusted, key=_least_level, default=own),
            tolerance=max(TOLERANCE * middle / loudest, _LEAST_TOLERANCE),
            tail=Tail.of(*samples or [own], scale=TOLERANCE),
            is_controlled=bool(covering) and not is_disputed,
            is_corroborated=sum(s.level * _AGREEMENT >= loudest for s in trusted) > 1,
            controls=[measured.summary() for measured in every],
            lifts=lifts,
        )

    def rescored(self, key: str, index: int, margin: float) -> float:
        """A token's margin, less what most of the controls put down to the reference's rounding."""
        lifts = (each[index] for each in self.lifts.get(key, ()) if index < len(each))
        return max(margin - max(statistics.median([0, *lifts]), 0), 0) if margin else 0


def _least_level(sample: Distances) -> float:
    return sample.level / (1 + 2 * sample.usual_error)


def _by_control(scores: Scores, scenario: str | None) -> dict[str, list[ControlScores]]:
    lines = defaultdict(list)
    for line in (scored.control for scored in scores.values()):
        if line and line.scenario == scenario and line.of in scores:
            lines[line.identity].append(line)
    return lines


def _pairs(line: ControlScores, scores: Scores) -> Iterator[tuple[float | None, float | None]]:
    for token, logprob in zip(scores[line.of].tokens, line.logprobs, strict=False):
        yield token.logprob if token.exact and not token.alone else None, logprob


def _distances(lines: list[ControlScores], scores: Scores) -> Distances:
    found = Distances.of(
        (line.of, theirs, ours, 0)
        for line in lines
        for theirs, ours in _pairs(line, scores)
        if theirs is not None and ours is not None and theirs > _FAR_DOWN
    )
    return replace(found, sizes=found.sizes * lines[0].scale)


def _lifts(line: ControlScores, scores: Scores) -> list[float]:
    return [
        0 if theirs is None or ours is None else log_odds(ours) - log_odds(theirs)
        for theirs, ours in _pairs(line, scores)
    ]


def _objection(
    measured: _Measured, own: Distances, precision: Precision, under_test: Mapping[str, Any]
) -> str | None:
    control, distances = measured.control, measured.distances
    shared = [name for name, to in control.changes.items() if under_test.get(name, ...) == to]
    if shared:
        return f"it changes {shared[0]} as the lane does, and that cannot vouch for itself"
    if "model" in control.changes:
        return "it has other weights than the reference"
    if FINEST_FIRST.index(control.precision) > FINEST_FIRST.index(precision):
        return f"it rounds more coarsely than {precision}"
    if len(distances.sizes) < _FEWEST_TOKENS:
        return "it scored too few tokens"
    if distances.changed_share() < 0.5:
        return "it did not change the arithmetic"
    if control.is_shape and own.level > _AGREEMENT * measured.level:
        return "it changed the arithmetic less than the reference's own decoding does"
    if measured.level > GROSS_LEVEL or measured.worst > STRAY_NATS:
        return "it is too far from the reference for both to be healthy"
    return None


def _leave_out_the_spiky(valid: list[_Measured]) -> None:
    """A control with a rare fault has the usual level, and would excuse the same in a lane."""
    valid = sorted(valid, key=lambda measured: measured.worst)
    if valid[1:] and (last := valid[-1]).worst > max(_SPIKY * valid[-2].worst, _SPIKE_NATS):
        last.left_out = f"it moves a token by {last.worst:.2g} nats, far more than the others do"


def _leave_out_the_loudest(valid: list[_Measured], own: Distances) -> bool:
    """Those that nothing else comes near. True if too few are left to say who is right."""
    valid, is_split = sorted(valid, key=lambda measured: measured.level), False
    while valid[1:] and valid[-1].level > _AGREEMENT * max(valid[-2].level, own.level, RESOLUTION):
        loudest, is_split = valid.pop(), True
        loudest.left_out = f"it is {loudest.level / valid[-1].level:.1f} times as noisy as the next"
    return is_split and sum(m.level * _AGREEMENT >= valid[-1].level for m in valid) < 2
