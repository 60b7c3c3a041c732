"""Testing a lane against measured noise: broad shifts and rare spikes apart.

Each test has two bars. Below the first the lane passes, past the second it is refused, and between
them there is doubt.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from scipy.special import ndtri

from laneproof.fidelity.distances import NEGLIGIBLE, RESOLUTION, Distances, Tail, least_mean
from laneproof.fidelity.noise import GROSS_LEVEL, STRAY_NATS, TOLERANCE, Noise
from laneproof.fidelity.records import Power, Signal
from laneproof.fidelity.sampling import ODDS, noise_of, sampler_faults
from laneproof.fidelity.signals import GROSS_MARGIN, Measured
from laneproof.fidelity.tokens import TokenComparison
from laneproof.printable import plural
from laneproof.records.result import Note

_REFUSE: dict[Signal, float] = {
    "margin": 0.0008,
    "mean_margin": 0.0004,
    "difference": 0.0008,
    "mean_difference": 0.005,
}
"""How often each test may refuse a healthy lane, at one look. With the sampler's, 1% in all."""
_LOOKS: dict[Signal, int] = {"margin": 3, "mean_margin": 3}
"""A campaign has new margins after its screening, its main run and its race."""
_DOUBT, DOUBT_A_MEAN = 0.01, 0.16

_SELF_GAP = 0.01
_ONE_EXPERT_NATS = 1.0  # a tie between two experts can move one token so far, even in float32
_PAST_THE_WORST: dict[Signal, float] = {"margin": 1.2, "difference": 2.5}
_PAST_ANY_KERNEL = 3  # times the reference's own noise, of which healthy lanes have shown 1.3
_UNKNOWN_SAMPLER_NOISE = 0.5
_STRAYS, _UNCUT_NATS = (STRAY_NATS, 2 * STRAY_NATS), 25
"""How far below the best token a stray one is taken to lie, and a sampled one can."""
_NINE_IN_TEN = 1.65  # standard errors, with room for a spread that is wider than usual

# A lane that overturns many near ties has a long tail of margins too, which is drift and no spike.
_BROAD_SHARE, _BROAD_COUNT, _NEAR_TIE_NATS = 0.1, 8, 1.5
_TAIL_TO_MEDIAN, _TAIL_TO_MEAN_DIFFERENCE = 25, 40

_OWN_NOISE = "the reference's own noise"
_MEANINGS: dict[Signal, str] = {
    "margin": "the reference prefers another token by as much as",
    "mean_margin": "the reference prefers other tokens by an average of",
    "difference": "a log-probability differs from the reference's by",
    "mean_difference": "log-probabilities differ from the reference's by an average of",
    "self_gap": "greedy decoding chose a token that the lane itself rated below its best, by",
}


@dataclass(frozen=True)
class Examination:
    """One lane beside the noise."""

    lane: Measured
    noise: Noise
    given: Mapping[Signal, float]
    """The user's limits. Each takes the place of its test."""
    is_quantized: bool = False
    """The lanes' weights or KV types differ."""
    looks: float = 1
    """So many examinations share the risk of one."""

    def corruption(self) -> list[Note]:
        """Tokens that stand out even from the lane's own drift, and faults of its sampler."""
        return [*self._sampler_faults(is_sure=True), *self._spikes()]

    def without_controls(self) -> "Examination":
        """By which only a gross fault is refused."""
        return replace(self, noise=replace(self.noise, is_controlled=False))

    def self_gap(self) -> list[Note]:
        """It takes no reference to see this."""
        is_beyond = self.lane.is_beyond("self_gap", self.limits["self_gap"])
        return [self._said("self_gap")] if is_beyond else []

    def drift(self) -> list[Note]:
        return [self._said(signal) for signal in _REFUSE if self._is_refused(signal)]

    def doubts(self) -> list[Note]:
        doubted = (signal for signal in _REFUSE if self._is_doubted(signal))
        return [*map(self._said, doubted), *self._sampler_faults(is_sure=False)]

    def needs_the_noise(self) -> bool:
        """Whether it would be doubted beside a reference that had none."""
        worst = max(self.lane.level("margin") or 0, self.lane.level("difference") or 0)
        return worst > NEGLIGIBLE or self.lane.distances.level > TOLERANCE * RESOLUTION

    @cached_property
    def limits(self) -> dict[Signal, float]:
        """What passes."""
        ours, theirs = self.lane.distances, self._usual
        is_noisier = ours.level > theirs.level
        mean = self.lane.level("mean_difference") if is_noisier else theirs.mean_difference()
        usual = (mean or 0) / self._ratio if is_noisier else max(mean or 0, theirs.level / 4)
        measured: dict[Signal, float] = {
            "margin": self._spike_limit("margin"),
            "mean_margin": theirs.mean_margin() * TOLERANCE**2,
            "difference": self._spike_limit("difference"),
            "mean_difference": usual * self._passing_ratio,
            "self_gap": _SELF_GAP,
        }
        return measured | dict(self.given)

    @property
    def margin_limit(self) -> float:
        """Past which a token is a suspect."""
        return min(self.limits["margin"], self.spike_bar or math.inf)

    @property
    def passing_level(self) -> float:
        return self._usual.level * self._passing_ratio

    def power(self) -> Power:
        risks = [self._risk(s) * _LOOKS.get(s, 1) for s in _REFUSE if self.lane.values[s]]
        of_the_sampler = 1 / ODDS if self.lane.comparisons.sampled else 0
        is_known = bool(self.lane.distances) and "mean_difference" not in self.given
        return Power(
            false_refusal=None if self.given else sum(risks) + of_the_sampler,
            stray_token=statistics.fmean([*map(self._catches_a_stray, self.lane.judged)] or [0]),
            smallest_shift=self._passing_ratio * math.exp(_NINE_IN_TEN * self._error)
            if is_known
            else None,
        )

    def _risk(self, signal: Signal) -> float:
        return _REFUSE[signal] / self.looks

    def _catches_a_stray(self, token: TokenComparison) -> float:
        reach, (nearest, furthest) = self.limits["margin"], _STRAYS
        if draw := token.draw:
            sampling = token.output.attempt.sampling
            is_cut = sampling.top_k > 0 or sampling.top_p < 1 or sampling.min_p > 0
            drawable = draw.top[0] - draw.top[-1] if is_cut else _UNCUT_NATS * sampling.temperature
            reach = 2 * reach + drawable
        return min(max((furthest - reach) / (furthest - nearest), 0), 1)

    @cached_property
    def _usual(self) -> Distances:
        return self.noise.usual.beside(self.lane.distances)

    @property
    def _ratio(self) -> float:
        return self.lane.distances.level / self._usual.level

    @property
    def _error(self) -> float:
        return self.lane.distances.usual_error_beside(self._usual)

    @property
    def _passing_ratio(self) -> float:
        """A lane's own spread is no part of it, or an uneven fault would excuse itself."""
        errors = float(ndtri(DOUBT_A_MEAN / self.looks) / ndtri(DOUBT_A_MEAN))
        return self.noise.tolerance * math.exp(errors * self._error)

    def _is_doubted(self, signal: Signal) -> bool:
        if signal in self.given:
            return False
        if signal == "mean_difference":
            return bool(self.lane.distances) and self._ratio > self._passing_ratio
        if signal == "mean_margin":
            return least_mean(self._free_margins, DOUBT_A_MEAN / self.looks) > self.limits[signal]
        worsts = self._worsts(signal)
        surprise, _ = self.noise.tail.surprise(worsts, self._exposure(signal))
        return surprise < _DOUBT / 2 / self.looks or max(worsts, default=0) > self.limits[signal]

    def _is_refused(self, signal: Signal) -> bool:
        if signal in self.given:
            return self.lane.is_beyond(signal, self.given[signal])
        ours, is_controlled = self.lane.distances, self.noise.is_controlled
        if signal == "mean_margin":
            limit = self.limits[signal] if is_controlled else GROSS_LEVEL
            return least_mean(self._free_margins, self._risk(signal)) > limit
        if signal == "mean_difference":
            least = ours.least_ratio(self._usual, self._risk(signal)) if ours else 0
            is_gauged = self.noise.own.shows_rounding and not self.lane.is_long
            is_gross = ours.level / math.exp(ours.usual_error) > GROSS_LEVEL
            is_gross |= is_gauged and least > _PAST_ANY_KERNEL
            is_sure = least > self.noise.tolerance
            return is_sure and (is_controlled or is_gross) and self._is_doubted(signal)
        return is_controlled and bool(self._convicting(self._worsts(signal), signal))

    def _convicting(self, worsts: Iterable[float], signal: Signal) -> list[float]:
        """Without controls, spikes must stand out from the lane's own noise as well."""
        tails, worsts = [self.noise.tail], list(worsts)
        if not self.noise.is_controlled:
            tails.append(Tail.of(self.lane.distances))
        found = (tail.surprise(worsts, self._exposure(signal)) for tail in tails)
        surprise, deciding = max(found)
        is_enough = bool(deciding[1:]) or max(deciding, default=0) > _ONE_EXPERT_NATS
        return deciding if surprise < self._risk(signal) and is_enough else []

    @cached_property
    def spike_bar(self) -> float | None:
        """The margin past which tokens are corrupt, if any are."""
        least, limit = self._drift_bar(), self.limits["margin"]
        if "margin" in self.given:
            return max(least, limit)
        least = least if self.noise.is_controlled else max(least, GROSS_MARGIN)
        worsts = [worst for worst in self._worsts("margin") if worst > least]
        is_garbage = least_mean(self._free_margins, self._risk("mean_margin")) > GROSS_LEVEL
        deciding = self._convicting(worsts, "margin") or worsts * is_garbage
        # A lane that is so many times noisier overturns near ties that are so many times wider.
        widened = max(limit, min(limit * self._ratio, _NEAR_TIE_NATS))
        if not deciding or (deciding[0] <= widened and self._has_drifted and not is_garbage):
            return None
        return max(least, min(limit, 0.99 * min(deciding)))

    def _spikes(self) -> Iterator[Note]:
        bar = math.inf if self.spike_bar is None else self.spike_bar
        over = [token for token in self.lane.flipped if self._margin(token) > bar]
        for is_greedy, said in [
            (True, "that the reference would not have chosen, by"),
            (False, "that the sampler could not have drawn, out of its reach by"),
        ]:
            if margins := [t.margin for t in over if t.output.attempt.sampling.greedy == is_greedy]:
                count = plural(len(margins), "token")
                yield Note(code="margin", message=f"{count} {said} up to {max(margins):.3g} nats")

    @cached_property
    def _has_drifted(self) -> bool:
        return self._is_refused("mean_difference") or self._is_refused("mean_margin")

    def _drift_bar(self) -> float:
        """Ties that noise alone overturns are no sign of drift."""
        bar, margins = 0.0, self.lane.values["mean_margin"]
        flips = [margin for margin in margins if margin > TOLERANCE * self._usual.level]
        is_broad = len(flips) >= max(_BROAD_COUNT, _BROAD_SHARE * len(margins))
        if is_broad and (usual := statistics.median(flips)) <= _NEAR_TIE_NATS:
            bar = _TAIL_TO_MEDIAN * usual
        if self.is_quantized and self._is_refused("mean_difference"):
            bar = max(bar, _TAIL_TO_MEAN_DIFFERENCE * (self.lane.level("mean_difference") or 0))
        return min(bar, STRAY_NATS)

    def _sampler_faults(self, *, is_sure: bool) -> list[Note]:
        """A lane that has drifted would look like a faulty sampler."""
        if self._has_drifted:
            return []
        if not (comparisons := self.lane.comparisons).sampled:
            return []
        noise = noise_of(comparisons.differences(), self._usual.level * TOLERANCE)
        if is_sure and not (self.noise.is_controlled or self.lane.distances):
            noise = max(noise, _UNKNOWN_SAMPLER_NOISE)
        if noise not in self._bets:
            self._bets[noise] = [*sampler_faults(comparisons.sampled, noise)]
        return self._bets[noise]

    @cached_property
    def _bets(self) -> dict[float, list[Note]]:
        return {}

    def _spike_limit(self, signal: Signal) -> float:
        """However heavy the tail may be, nothing passes that is far past the worst yet seen."""
        tail, tokens = self.noise.tail, self._exposure(signal) * self.looks
        seen = _PAST_THE_WORST[signal] * tail.worst * max(tokens / tail.tokens, 1) ** (1 / 3)
        return max(min(tail.limit(tokens, _DOUBT / 2), seen), NEGLIGIBLE)

    def _exposure(self, signal: Signal) -> float:
        """Only noise in one direction can overturn a choice."""
        return len(self.lane.values[signal]) / (2 if signal == "margin" else 1)

    def _margin(self, token: TokenComparison) -> float:
        return self.noise.rescored(token.output.key, token.index, token.margin)

    def _worsts(self, signal: Signal) -> list[float]:
        """One for each request, since what goes wrong in one token carries into the next."""
        worsts: defaultdict[str, float] = defaultdict(float)
        for token in self.lane.flipped if signal == "margin" else self.lane.with_logprobs:
            if size := self._margin(token) if signal == "margin" else token.difference:
                worsts[token.output.key] = max(worsts[token.output.key], size)
        return list(worsts.values())

    @cached_property
    def _free_margins(self) -> list[list[float]]:
        margins = defaultdict(list)
        for token in self.lane.comparisons.free():
            margins[token.output.key].append(token.margin)
        return list(margins.values())

    def _said(self, signal: Signal) -> Note:
        said = f"{_MEANINGS[signal]} {self.lane.level(signal):.3g} nats"
        is_known = self.noise.is_controlled or signal == "self_gap"
        if signal == "mean_difference" and signal not in self.given:
            usual = "a healthy lane's noise" if is_known else _OWN_NOISE
            return Note(code=signal, message=f"{said}, {self._ratio:.2g} times {usual}")
        if (self.lane.level(signal) or 0) > (limit := self.limits[signal]):
            whose = "a healthy lane stays under" if is_known else f"{_OWN_NOISE} explains"
            whose = "your limit is" if signal in self.given else whose
            return Note(code=signal, message=f"{said}, where {whose} {limit:.3g}")
        return Note(code=signal, message=f"{said}, and too many requests come near it")
