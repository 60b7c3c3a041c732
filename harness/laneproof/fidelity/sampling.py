"""Auditing sampled tokens: whether each could have been drawn, and whether all look drawn as asked.

The second is a sequential test by betting. Each bet is a guess at what is wrong, such as a sampler
that runs too hot, and multiplies its stake at every token. No bet has an expected gain under any
distribution that a healthy lane could have drawn from, rounding included. So by Ville's inequality
their mean ever reaches `ODDS` with a chance of at most 1 in `ODDS`, however often it is looked at.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from laneproof.definitions.derived import in_words
from laneproof.definitions.engine_registry import (
    LLAMA_CPP_ORDER,
    SGLANG_ORDER,
    VLLM_ORDER,
    SamplerStage,
)
from laneproof.definitions.task import Sampling
from laneproof.printable import plural
from laneproof.records.result import Note
from laneproof.records.scores import TOP_K
from laneproof.runner.scoring import penalty_reach

ODDS = 2000
_NEVER_DRAWN = 1e-8
"""A token fails if it and all that are less likely are together drawn less often than this."""
_VOCABULARY = 1 << 18
_ROUNDED_MASS = 1e-4
_FURTHEST_NATS = 100.0
_GUMBEL_VARIANCE = math.pi**2 / 6

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Order = Sequence[SamplerStage]


@dataclass(frozen=True)
class Sampler:
    """What a lane was asked to do."""

    sampling: Sampling
    order: tuple[SamplerStage, ...] | None

    @property
    def orders(self) -> list[Order]:
        return [self.order] if self.order else [VLLM_ORDER, LLAMA_CPP_ORDER, SGLANG_ORDER]


@dataclass(frozen=True, slots=True)
class Draw:
    """One sampled token, among the reference's top choices."""

    logprob: float
    rank: int | None
    """Only where the token is not among them, and nothing is masked or penalized."""
    top: list[float]
    """Best first, with the token's own if it is one of them."""
    place: int | None
    allowed: list[bool]
    """For each of `top`: the grammar surely allowed it."""
    seen: list[bool]
    """For each of `top`: the repetition penalty applies to it."""
    is_seen: bool = False


def shortfall(draw: Draw, sampler: Sampler) -> float:
    """The least noise, in nats, with which the token could have been drawn.

    Noise may lift the token and lower all the others, so a nat of it closes a gap of two.
    """

    def is_within_reach(lift: float) -> bool:
        return any(_survives(draw, sampler.sampling, order, lift) for order in sampler.orders)

    if draw.place == 0:
        return 0.0
    low, high = 0.0, 0.0 if is_within_reach(0) else _FURTHEST_NATS
    while high - low > max(high / 100, 1e-3):
        middle = math.sqrt(max(low, 1e-3) * high) if high > 4 * low + 0.01 else (low + high) / 2
        low, high = (low, middle) if is_within_reach(middle) else (middle, high)
    return max(low, _below_the_top_k(draw, sampler.sampling.top_k)) / 2


def _below_the_top_k(draw: Draw, top_k: int) -> float:
    """For a cut-off past the listed tokens. Log-probability falls with the logarithm of rank."""
    listed = len(draw.top)
    if not (draw.rank and 0 < listed <= top_k < draw.rank):
        return 0.0
    share = math.log(draw.rank / top_k) / math.log(draw.rank / listed)
    return (draw.top[-1] - draw.logprob) * share


def _survives(draw: Draw, sampling: Sampling, order: Order, lift: float) -> bool:
    """Whether the cut-offs leave the token, with all that is unknown counted in its favour."""
    factor, ahead, behind = sampling.repetition_penalty, [], []
    for place, logprob in enumerate(draw.top):
        gap, is_seen = logprob - draw.logprob, draw.seen[place]
        if is_seen and draw.is_seen:
            gap /= max(factor, 1 / factor)
        elif is_seen != draw.is_seen and is_seen == (factor > 1):
            gap = max(gap - penalty_reach(factor), min(gap, 0))
        elif is_seen != draw.is_seen and gap < 0:
            gap = min(gap + penalty_reach(factor), 0)
        if gap > lift and draw.allowed[place]:
            ahead.append(gap - lift)
        elif place != draw.place and gap <= lift:
            behind.append(min(gap, 0))

    boost = penalty_reach(factor) if draw.is_seen == (factor > 1) else 0

    def share_from_here(temperature: float, room: int) -> float:
        """Of the mass, that of the token and the `room` next likeliest."""
        top = max(ahead, default=0.0)
        listed = sorted(behind, reverse=True)[:room]
        rest = 1 + sum(math.exp(gap / temperature) for gap in listed)
        rest += _unlisted_weight(draw, temperature, room - len(listed), boost)
        rest *= math.exp(-top / temperature)
        return rest / (rest + sum(math.exp((gap - top) / temperature) for gap in ahead))

    temperature, room = 1.0, _VOCABULARY
    for stage in order:
        if stage == "temperature":
            temperature = sampling.temperature
        elif stage == "min_p" and math.exp(-max(ahead, default=0) / temperature) < sampling.min_p:
            return False
        elif stage == "top_k" and sampling.top_k > 0:
            if (room := sampling.top_k - len(ahead) - 1) < 0:
                return False
        elif stage == "top_p" and share_from_here(temperature, room) < 1 - sampling.top_p:
            return False
    return share_from_here(temperature, room) >= _NEVER_DRAWN


def _unlisted_weight(draw: Draw, temperature: float, count: int, boost: float) -> float:
    """The most that `count` unlisted tokens, none likelier than this one, weigh in units of it.

    A penalty may have favoured them by `boost`.
    """
    if not count:
        return 0
    mass = max(1 - sum(map(math.exp, draw.top)), _ROUNDED_MASS) * math.exp(min(boost, 50))
    each = min(draw.top[-1] + boost, draw.logprob)
    if temperature > 1:  # then the mass weighs most when it is spread thin
        each = min(each, math.log(mass / count))
    number = min(count, math.exp(min(math.log(mass) - each, 50)) + 1)
    return number * math.exp((each - draw.logprob) / temperature)


@dataclass(frozen=True)
class SampledOutput:
    task: str
    launch: int
    stream: Hashable
    """Equal for outputs that may have had the same random numbers."""
    answer: Hashable
    """Equal for equal answers to one prompt."""
    sampler: Sampler
    draws: list[Draw]
    scenario: str | None = None


_LOOKS = {
    "sampler_hot": "too hot",
    "sampler_cold": "too cold, or cut off more than was asked",
    "sampler_greedy": "greedy at some steps, as when speculation accepts drafts too readily",
    "sampler_uncut": "drawn with a cut-off ignored (top-k, top-p or min-p)",
    "sampler_penalty": "held back from repeating by more than the penalty can explain",
}
# Each tilts the log-probabilities by this share of the temperature's inverse.
_HOT_TILTS, _COLD_TILTS, _GREEDY_SHARES = (-0.12, -0.4), (0.15, 0.7), (0.2, 0.7)
_BETS = [
    *("sampler_hot" for _ in _HOT_TILTS),
    *("sampler_cold" for _ in _COLD_TILTS),
    *("sampler_greedy" for _ in _GREEDY_SHARES),
    "sampler_uncut",
    "sampler_penalty",
]
_DEEPEST_TILT, _TELLING_NATS = 12, 3
# How often rounding is taken to move a cut-off by more than so many times its usual size.
_LEAKS = {0.5: 0.3, 1.0: 0.1, 2.0: 0.02, 4.0: 0.004}
_UNSURE_LOGPROB, _FEWEST_UNSURE = -0.7, 16


def noise_of(differences: Sequence[tuple[float, float]], usual: float) -> float:
    """The standard deviation by which rounding moves a logit, in nats.

    `differences` pairs tokens' log-probabilities with how far the lane's own lay from them, and
    `usual` is a healthy lane's level. A token that is nearly certain hardly shows the noise.
    """
    telling = [difference for logprob, difference in differences if logprob < _UNSURE_LOGPROB]
    if len(telling) < _FEWEST_UNSURE:
        return 1.5 * usual
    return max(1.5 * statistics.fmean(telling), usual / 2)


def sampler_faults(outputs: Sequence[SampledOutput], noise: float) -> Iterator[Note]:
    outputs = [output for output in outputs if output.draws]
    if not outputs:
        return
    steps = _all_steps(outputs, noise)
    yield from _stuck(outputs, [likelihood for _, likelihood in steps])
    groups, lengths = _groups(outputs), [len(output.draws) for output in outputs]
    gains = np.concatenate([gain for gain, _ in steps])
    # Half of the stake goes on all the tokens together, and half on the parts.
    shares = np.log([0.5, *[0.5 / (len(groups) - 1)] * (len(groups) - 1)]) - math.log(len(_BETS))
    total, winnings = np.full(len(gains), -np.inf), {}
    for (name, members), share in zip(groups.items(), shares, strict=True):
        counted = np.repeat(members, lengths)
        wealth = np.cumsum(gains * counted[:, None], axis=0)
        total = np.logaddexp(total, logsumexp(wealth, axis=1) + share)
        winnings[name, int(counted.sum())] = wealth.max(axis=0)
    if total.max() >= math.log(ODDS):
        name, count = max(winnings, key=lambda group: winnings[group].max())
        code = _diagnosis(winnings[name, count])
        yield Note(
            code=code,
            message=f"{plural(count, 'sampled token')}{name} look {_LOOKS[code]}; a healthy "
            f"sampler strays this far less than once in {ODDS:,} campaigns",
        )


def _diagnosis(winnings: Array) -> str:
    """Heat also widens the cut-offs, but a missing cut-off leaves all within them as it was."""
    code = _BETS[int(winnings.argmax())]
    is_hot = winnings[: len(_HOT_TILTS)].max() > _TELLING_NATS
    return "sampler_hot" if code == "sampler_uncut" and is_hot else code


def _groups(outputs: Sequence[SampledOutput]) -> dict[str, list[bool]]:
    """Which outputs each test takes: one of each stream, or they would not be independent."""

    def first_of_each(wanted: Sequence[bool]) -> list[bool]:
        firsts: dict[Hashable, int] = {}
        return [
            want and firsts.setdefault(output.stream, at) == at
            for at, (output, want) in enumerate(zip(outputs, wanted, strict=True))
        ]

    groups = {"": [True] * len(outputs)}
    for task in dict.fromkeys(output.task for output in outputs):
        groups[f" of {in_words(task)}"] = [output.task == task for output in outputs]
    unseeded = [output.sampler.sampling.seed is None for output in outputs]
    if any(unseeded):
        groups[" with no seed"], groups[" with a seed"] = unseeded, [not one for one in unseeded]
    return {name: first_of_each(wanted) for name, wanted in groups.items()}


def _stuck(outputs: Sequence[SampledOutput], likelihoods: Sequence[float]) -> Iterator[Note]:
    """Independent draws do not give one long answer twice."""
    streams: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
    for output, likelihood in zip(outputs, likelihoods, strict=True):
        same = streams[output.launch, output.answer, output.sampler.sampling.seed is None]
        same.add(output.stream)
        if len(same) > 1 and likelihood + 2 * math.log(len(outputs)) < math.log(_NEVER_DRAWN):
            said = f"independent repeats of {in_words(output.task)} gave the same answer"
            yield Note(
                code="sampler_stuck", message=f"{said}, as a greedy or reseeded sampler does"
            )
            return


def _all_steps(outputs: Sequence[SampledOutput], noise: float) -> list[tuple[Array, float]]:
    """For each output: every bet's log gain at each token, and the most that its likelihood is."""
    by_sampler: defaultdict[Sampler, list[int]] = defaultdict(list)
    for at, output in enumerate(outputs):
        settings = output.sampler.sampling.model_copy(update={"seed": 0})
        by_sampler[Sampler(settings, output.sampler.order)].append(at)
    found: dict[int, tuple[Array, float]] = {}
    for sampler, places in by_sampler.items():
        steps = _Steps([draw for at in places for draw in outputs[at].draws], sampler, noise)
        edges = list(itertools.accumulate(len(outputs[at].draws) for at in places))[:-1]
        parts = np.split(steps.gains(), edges), np.split(steps.likelihoods(), edges)
        found |= {at: (g, float(p.sum())) for at, g, p in zip(places, *parts, strict=True)}
    return [found[at] for at in range(len(outputs))]


class _Steps:
    """Draws under one sampler, a row each.

    A bet is on which of the `open` tokens was drawn, given that one of them was. Those are the
    listed ones that neither a grammar nor a penalty can have touched. Noise moves the cut-offs
    most, so the bets on temperature take only the tokens that the cut-offs surely leave.
    """

    def __init__(self, draws: Sequence[Draw], sampler: Sampler, noise: float) -> None:
        self._sampling, width = sampler.sampling, max(len(draw.top) for draw in draws)

        def table(rows: Iterator[Sequence[float]], filler: float) -> Array:
            return np.array([[*row, *[filler] * (width - len(row))] for row in rows], dtype=float)

        self._top = table((draw.top for draw in draws), -np.inf)
        self._allowed = table((draw.allowed for draw in draws), 0) > 0
        self._seen = table((draw.seen for draw in draws), 0) > 0
        self._is_seen = np.array([draw.is_seen for draw in draws])
        self._open = self._allowed & ~self._seen
        self._drawn = np.arange(width) == np.array(
            [[-1 if d.place is None else d.place] for d in draws]
        )
        self._counts = (self._drawn & self._open).any(axis=1)
        self._open[~self._open.any(axis=1), 0] = True  # so that every row can be worked out
        self._gaps = self._top - np.where(self._open, self._top, -np.inf).max(axis=1, keepdims=True)
        self._best = np.arange(width) == self._open.argmax(axis=1)[:, None]
        self._noise, self._orders = noise, sampler.orders
        self._is_unlisted = np.array([draw.place is None for draw in draws])
        temperature, bias = self._sampling.temperature, 1.005 + noise / 20
        # Sampling adds Gumbel noise to the logits, and rounding adds a little more.
        self._hottest = hottest = math.sqrt(temperature**2 + noise**2 / _GUMBEL_VARIANCE) * bias
        self._narrowest = self._best.copy()
        if self._sampling.repetition_penalty >= 1:  # or seen tokens may have crowded out the rest
            rivals = (self._open, np.isfinite(self._top))
            kept = [self._kept(order, -noise, own) for order in sampler.orders for own in rivals]
            self._narrowest |= np.logical_and.reduce(kept) & self._open
        self._flat = self._spread(self._narrowest, hottest)
        self._sharp = self._spread(self._narrowest, temperature / bias)

    def gains(self) -> Array:
        """A column for each of `_BETS`."""
        temperature = max(self._sampling.temperature, self._noise)
        depth = np.clip(self._gaps / temperature, -_DEEPEST_TILT, 0)
        top = self._best / (self._sharp * self._best).sum(axis=1, keepdims=True)
        payoffs = [
            *(np.exp(tilt * depth) for tilt in (*_HOT_TILTS, *_COLD_TILTS)),
            *(1 - share + share * top for share in _GREEDY_SHARES),
        ]
        others = self._gain_past_the_cut_offs(), self._gain_on_the_penalty()
        return np.column_stack([*map(self._gain, payoffs), *others])

    def likelihoods(self) -> Array:
        """The logarithm of the greatest chance that each token can have had."""
        most = np.maximum(self._flat, self._sharp)
        is_first = self._gaps >= -2 * self._noise  # or rounding may have put it there
        most = np.where(is_first, most.max(axis=1, keepdims=True), most)
        return self._log_of_the_drawn(most, self._narrowest)

    def _gain(self, payoff: Array) -> Array:
        """Each payoff only rises or only falls with rank, so its mean is greatest at an extreme."""
        means = ((own * payoff).sum(axis=1, keepdims=True) for own in (self._flat, self._sharp))
        return self._log_of_the_drawn(payoff / np.maximum(*means), self._narrowest)

    def _gain_past_the_cut_offs(self) -> Array:
        """The further past them a token lies, the more it pays. Unlisted ones lie past the last."""
        leaks, is_last = np.ones_like(self._top), self._top == self._least_listed()
        for size, leak in _LEAKS.items():
            kept = [self._kept(order, size * self._noise, self._open) for order in self._orders]
            leaks[self._open & ~np.logical_or.reduce(kept)] = leak
        last_leak = np.where(is_last, leaks, 0).max(axis=1)
        weights = np.exp(np.where(self._open, self._gaps, -np.inf) / self._hottest)
        best = np.where(self._open, self._top, -np.inf).max(axis=1, keepdims=True)
        room = self._sampling.top_k if self._sampling.top_k > 0 else _VOCABULARY
        unlisted = self._unlisted(best, self._hottest, max(room - self._top.shape[1], TOP_K))[:, 0]
        at_stake = (weights * (1 - leaks)).sum(axis=1) + unlisted * (1 - last_leak)
        price = 1 + at_stake / (weights * self._narrowest).sum(axis=1)
        listed = self._log_of_the_drawn(1 / leaks / price[:, None], self._open)
        return np.where(self._is_unlisted, -np.log(last_leak * price), listed)

    def _least_listed(self) -> Array:
        least: Array = np.where(np.isfinite(self._top), self._top, 0).min(axis=1, keepdims=True)
        return least

    def _log_of_the_drawn(self, values: Array, among: Mask) -> Array:
        """Nothing is staked on a token that is not `among` these."""
        drawn = self._drawn & among & self._counts[:, None]
        logs: Array = np.log(np.where(drawn, np.maximum(values, 1e-300), 1)).sum(axis=1)
        return logs

    def _gain_on_the_penalty(self) -> Array:
        """Where a seen token is the best even after the penalty, the sampler often draws one."""
        factor, temperature = self._sampling.repetition_penalty, self._sampling.temperature
        shifted = self._top - np.where(self._seen, penalty_reach(factor) + 2 * self._noise, 0)
        best = np.where(self._seen & self._allowed, shifted, -np.inf).max(axis=1)
        others = np.where(self._seen, -np.inf, shifted)
        applies = (best > others.max(axis=1)) & (factor > 1) & (temperature <= 1)
        best = np.where(applies, best, 0)[:, None]
        unseen = np.exp(np.minimum(others - best, 0) / temperature).sum(axis=1)
        unseen += self._unlisted(best, temperature, _VOCABULARY)[:, 0]
        chance = np.maximum(unseen / (1 + unseen), _LEAKS[2.0])
        return np.log(np.where(applies, 0.5 + 0.5 * ~self._is_seen / chance, 1))

    def _spread(self, kept: Mask, temperature: float) -> Array:
        weights = np.exp(np.where(kept, self._gaps, -np.inf) / temperature)
        spread: Array = weights / weights.sum(axis=1, keepdims=True)
        return spread

    def _kept(self, order: Order, slack: float, rivals: Mask) -> Mask:
        """What the cut-offs leave of `rivals`, if `slack` nats and all unknowns work one way."""
        sampling, widest = self._sampling, slack > 0
        best = np.where(rivals, self._top, -np.inf).max(axis=1, keepdims=True)
        gaps, kept, temperature, room = self._top - best, rivals.copy(), 1.0, _VOCABULARY
        for stage in order:
            if stage == "temperature":
                temperature = sampling.temperature
            elif stage == "min_p" and sampling.min_p:
                kept &= gaps + slack >= temperature * math.log(sampling.min_p)
            elif stage == "top_k" and sampling.top_k > 0:
                kept &= np.cumsum(kept, axis=1) <= sampling.top_k
                room = sampling.top_k
            elif stage == "top_p" and sampling.top_p < 1:
                weights = np.exp(np.where(kept, gaps, -np.inf) / temperature)
                ahead = np.cumsum(weights, axis=1) - weights
                rest = weights.sum(axis=1, keepdims=True) - ahead
                if widest:
                    doubtful = np.where(rivals, -np.inf, np.minimum(gaps, 0))
                    rest += np.exp(doubtful / temperature).sum(axis=1, keepdims=True)
                    rest += self._unlisted(
                        best, temperature, room - kept.sum(axis=1, keepdims=True)
                    )
                lift = math.exp(min(slack / temperature, 50))
                kept &= ahead * (1 - sampling.top_p) < rest * sampling.top_p * lift
        if widest:  # a token that nearly ties with the last one may take its place
            last = np.where(kept, gaps, 0).min(axis=1, keepdims=True)
            kept = rivals & (gaps >= last - slack)
        return kept

    def _unlisted(self, unit: Array, temperature: float, count: int | Array) -> Array:
        """The most that `count` unlisted tokens weigh, if a log-probability of `unit` weighs 1."""
        mass = np.maximum(1 - np.exp(self._top).sum(axis=1, keepdims=True), _ROUNDED_MASS)
        each = self._least_listed()
        if temperature > 1:
            each = np.minimum(each, np.log(mass / np.maximum(count, 1)))
        number = np.minimum(count, np.exp(np.minimum(np.log(mass) - each, 50)) + 1)
        weight: Array = number * np.exp(np.minimum(each - unit, 0) / temperature)
        return weight
