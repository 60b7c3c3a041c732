"""How far two lanes lie apart over many tokens: usually, and at the worst.

A distance is the change in a token's log-odds, in nats. Unlike that in its log-probability, it is
much the same whether or not the model is sure, so it carries over from one text to another.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainc, stdtrit

Array = NDArray[np.float64]

RESOLUTION = 1e-3
"""No distance counts as less: two engines can lie nearly so far apart in float32."""
NEGLIGIBLE = 0.02
"""No single token counts for this or less."""

_SUREST = math.log(0.99)
_LAST_DIGIT = 1e-5  # of a stored log-probability, as a change in the surest token's log-odds
_UNSURE_ENOUGH, _MOST = 0.2, 0.7
# What is assumed before anything is seen, and how many observations that is worth.
_SPREAD_BETWEEN_REQUESTS, _PRIOR_REQUESTS, _WIDEST_SPREAD = 0.2, 4, 1.5
_TAIL_INDEX, _PRIOR_PEAKS = 3, 10
_PEAKS_SHARE, _FAR_PAST_THE_WORST = 0.05, 5


def log_odds(logprob: float) -> float:
    logprob = min(logprob, _SUREST)
    return logprob - math.log1p(-math.exp(logprob))


@dataclass(frozen=True)
class Distances:
    requests: list[str]
    """For each token, the key of its output."""
    sizes: Array
    weights: Array
    """How unsure the reference was, and so how well the token shows noise. Zero where only a
    margin is known."""

    @classmethod
    def of(cls, tokens: Iterable[tuple[str, float | None, float | None, float]]) -> Self:
        """Each has its output's key, the reference's log-probability, the other's, and a margin."""
        requests, sizes, weights = [], [], []
        for request, theirs, ours, margin in tokens:
            size, weight = margin, 0.0
            if theirs is not None and ours is not None:
                size = max(abs(log_odds(ours) - log_odds(theirs)), margin)
                weight = -math.expm1(min(theirs, _SUREST))
            requests.append(request)
            sizes.append(size)
            weights.append(weight)
        return cls(requests, np.array(sizes, dtype=float), np.array(weights, dtype=float))

    def __bool__(self) -> bool:
        """Whether it has a level."""
        return bool(self.weights.any())

    @cached_property
    def level(self) -> float:
        """The usual distance. As a mean of square roots, it hardly feels a few large ones."""
        return float(np.average(self._roots, weights=self._shares) ** 2) if self else RESOLUTION

    @cached_property
    def usual_error(self) -> float:
        """The standard error of the level's logarithm, for a healthy sample of this size."""
        if not self:
            return 0.0
        shares = self._shares
        by_request = np.array([*self._by_request(shares).values()])
        return math.sqrt(shares @ shares + _SPREAD_BETWEEN_REQUESTS**2 * by_request @ by_request)

    def beside(self, other: "Distances") -> "Distances":
        """Only the requests that `other` has too, if they are most of it. Some texts are noisier
        than others, and that then cancels."""
        if not (shared := self._influences.keys() & other._influences.keys()):
            return self
        covered = other._shares[[request in shared for request in other.requests]].sum()
        if covered < _MOST:
            return self
        return self._only([request in shared for request in self.requests])

    def where_changed(self) -> "Distances":
        """Without the tokens that the same arithmetic gave twice, which are no sample of rounding.

        If those are most of them, the others may be a rare fault, and are not let stand for all.
        """
        return self._only(list(~self._repeated)) if self._has_mostly_changed else self

    @property
    def shows_rounding(self) -> bool:
        """Coarse rounding turns any small change into much the same noise, so this is near it."""
        return self._has_mostly_changed and self.level > NEGLIGIBLE

    @property
    def _has_mostly_changed(self) -> bool:
        return bool(2 * self._repeated.sum() < self._telling.sum())

    @property
    def _repeated(self) -> NDArray[np.bool_]:
        return self._telling & (self.sizes < _LAST_DIGIT)

    def _only(self, kept: list[bool]) -> "Distances":
        requests = list(itertools.compress(self.requests, kept))
        return Distances(requests, self.sizes[kept], self.weights[kept])

    @property
    def _telling(self) -> NDArray[np.bool_]:
        return self.weights > -math.expm1(_SUREST)

    def changed_share(self) -> float:
        """Of the tokens that can show it, those that moved at all."""
        return float((self.sizes[self._telling] > 0).mean()) if self._telling.any() else 0.0

    def mean_margin(self) -> float:
        """The most that noise like this makes the mean margin, as near ties are overturned."""
        moved = self.weights * self.sizes * np.minimum(self.sizes, 1)
        return max(float(moved.mean()) if self else 0.0, RESOLUTION / 2)

    def mean_difference(self) -> float:
        return float((self.weights * self.sizes)[self.weights > 0].mean()) if self else 0.0

    def usual_error_beside(self, other: "Distances") -> float:
        """That of the ratio of their levels."""
        is_paired = other._influences.keys() <= self._influences.keys()
        return (
            max(self.usual_error, other.usual_error)
            if is_paired
            else math.hypot(self.usual_error, other.usual_error)
        )

    def least_ratio(self, other: "Distances", chance: float) -> float:
        """A bound on this level over the other, that is too high with this `chance`.

        Requests are the units. A fault is often uneven, so their spread counts only as far as a
        healthy lane's could go.
        """
        ours, theirs = self._influences, other._influences
        count, assumed = max(len(ours), 1), self.usual_error_beside(other)
        seen = sum((ours.get(key, 0) - theirs.get(key, 0)) ** 2 for key in ours | theirs)
        freedom = count - 1 + _PRIOR_REQUESTS
        error = math.sqrt((seen * count + assumed**2 * _PRIOR_REQUESTS) / freedom)
        error = min(error, _WIDEST_SPREAD * assumed)
        return self.level / other.level * math.exp(error * float(stdtrit(freedom, chance)))

    @cached_property
    def _shares(self) -> Array:
        weights = np.minimum(self.weights, _UNSURE_ENOUGH)
        return weights / float(weights.sum())

    @cached_property
    def _roots(self) -> Array:
        return np.sqrt(np.maximum(self.sizes, RESOLUTION))

    @cached_property
    def _influences(self) -> dict[str, float]:
        """How far each request moves the level's logarithm."""
        if not self:
            return {}
        return self._by_request(2 * self._shares * (self._roots / math.sqrt(self.level) - 1))

    def _by_request(self, values: Array) -> dict[str, float]:
        sums: dict[str, float] = {}
        for request, value, weight in zip(self.requests, values, self.weights, strict=True):
            if weight:
                sums[request] = sums.get(request, 0) + float(value)
        return sums


def least_mean(requests: Sequence[Sequence[float]], chance: float) -> float:
    """A bound on the mean over all their tokens, that is too high with this `chance`."""
    values = np.concatenate([[], *requests])
    if len(values) < 2:
        return 0.0
    pulls = np.array([sum(own) - len(own) * values.mean() for own in requests])
    error = math.sqrt(max(pulls @ pulls, values.var(ddof=1) * len(values))) / len(values)
    return float(values.mean() + error * stdtrit(len(requests) - 1 + _PRIOR_REQUESTS, chance))


@dataclass(frozen=True)
class Tail:
    """How often noise is large: a power law, fitted to the peaks over a threshold.

    Its index is averaged over all that the peaks allow, so few peaks give a heavy tail.
    """

    threshold: float
    share: float
    peaks: float
    log_excess: float
    """The sum over the peaks."""
    worst: float
    tokens: float

    @classmethod
    def of(cls, *samples: Distances, scale: float = 1) -> Self:
        """The samples may be of the same tokens, so together they count as one."""
        sizes, copies = scale * np.concatenate([[0], *(s.sizes for s in samples)]), len(samples)
        worst = float(sizes.max())
        # Where nearly all tokens agree exactly, the few that do not have to set the threshold.
        threshold = max(float(np.quantile(sizes, 1 - _PEAKS_SHARE)), worst / 8, 1e-9)
        excesses = np.log(sizes[sizes > threshold] / threshold)
        return cls(
            threshold=threshold,
            share=(len(excesses) + copies) / (len(sizes) + copies),
            peaks=len(excesses) / copies + _PRIOR_PEAKS,
            log_excess=float(excesses.sum()) / copies + _PRIOR_PEAKS / _TAIL_INDEX,
            worst=worst,
            tokens=len(sizes) / copies,
        )

    def beyond(self, size: float) -> float:
        """The chance that one token's noise is this large."""
        if size <= max(self.threshold, NEGLIGIBLE):
            return 1.0
        excess = math.log(size / self.threshold)
        fitted = self.share * math.pow(1 + excess / self.log_excess, -self.peaks)
        # Far past all that was seen, the fit says more of its own doubt than of the noise.
        is_far = size > _FAR_PAST_THE_WORST * self.worst
        return min(fitted, (self.worst / size) ** _TAIL_INDEX / self.tokens) if is_far else fitted

    def limit(self, tokens: float, chance: float) -> float:
        """What the worst of so many tokens exceeds with this `chance`."""
        rarity = max(self.share * tokens / chance, 1)
        excess = self.log_excess * (rarity ** (1 / self.peaks) - 1)
        return max(self.threshold * math.exp(min(excess, 50)), NEGLIGIBLE)

    def surprise(self, worsts: Iterable[float], tokens: float) -> tuple[float, list[float]]:
        """How likely noise is to give the `worsts` of some requests, and those that decide it.

        For each k, that is the chance of k requests as bad as the k-th worst. The weights
        k (k + 1) allow for trying every k.
        """
        ranked = sorted(worsts, reverse=True)
        chances = (
            (float(gammainc(k, tokens * self.beyond(size))) * k * (k + 1), k)
            for k, size in enumerate(ranked, 1)
        )
        chance, count = min(chances, key=lambda pair: (pair[0], -pair[1]), default=(1.0, 0))
        return chance, ranked[:count]
