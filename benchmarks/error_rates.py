"""The verdict's error rates, in simulated campaigns: `python benchmarks/error_rates.py RUN`.

RUN is a reference's run with controls, such as detection.py leaves. It gives how sure the model is
at each token, and the noise. A campaign has the default policy's greedy probes and its three looks.
"""

import argparse
import math
from collections import Counter
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np
from scipy.special import log_expit

from laneproof.definitions.task import Sampling
from laneproof.fidelity.distances import log_odds
from laneproof.fidelity.noise import Noise
from laneproof.fidelity.records import FAILING_VERDICTS, Strictness
from laneproof.fidelity.signals import Measured
from laneproof.fidelity.tokens import Comparisons, TokenComparison
from laneproof.fidelity.verdict import Findings, decide
from laneproof.records.scores import ControlScores
from laneproof.records.store import StoredRun

REQUESTS, TOKENS, SCREENED, WITH_LOGPROBS, RESCORED, OWN = 128, 32, 8, 32, 47, 8
ATTEMPT = SimpleNamespace(task="probes", sampling=Sampling())
# Published for MiniMax M2.7: a mean KL of 0.09 between two implementations in bfloat16.
M27_KL = 0.09
# The rest is assumed.
M27_RMS = math.sqrt(2 * M27_KL * 1.4 / 0.45)  # of log-odds, where 1 - sum(p * p) is 0.45
M27_FREEDOM, M27_FLIP_RATE, M27_FLIP_NATS = 3, 1e-5, (5, 15)
BETWEEN_REQUESTS, BETWEEN_LANES, OWN_SHARE = 0.15, (0.85, 1.15), 0.1
STRAY_NATS, RUNNER_UP_SHARE = (15, 30), 0.6


class World:
    def __init__(self, run, is_m27, seed):
        scores = {scored.key: scored for scored in StoredRun(run).scores()}
        pairs = [
            (token.logprob, moved)
            for line in scores.values()
            if line.control
            for token, moved in zip(
                scores[line.control.of].tokens, line.control.logprobs, strict=True
            )
            if moved is not None and not token.likelier
        ]
        self.rng, self.is_m27 = np.random.default_rng(seed), is_m27
        self.best = np.minimum([best for best, _ in pairs], -1e-6)
        self.recorded = np.array([log_odds(a) - log_odds(b) for a, b in pairs if a < -0.02])

    def rounding(self):
        """One lane's own, at each token. Two lanes differ by that of both."""
        shape, rng = (REQUESTS, TOKENS), self.rng
        sign = rng.choice([-1, 1], shape)
        if not self.is_m27:
            return sign * rng.choice(self.recorded, shape) / math.sqrt(2)
        usual = rng.standard_t(M27_FREEDOM, shape) * M27_RMS / math.sqrt(2 * 3)
        flips = (rng.random(shape) < M27_FLIP_RATE) * rng.uniform(*M27_FLIP_NATS, shape)
        return usual + sign * flips


class Campaign:
    def __init__(self, world, strays=(), shift=None):
        rng = world.rng
        best = rng.choice(world.best, (REQUESTS, TOKENS))
        odds = best - np.log(-np.expm1(best))
        gaps = np.maximum(odds - math.log(RUNNER_UP_SHARE), rng.exponential(0.3, best.shape))
        texts, reference = rng.lognormal(0, BETWEEN_REQUESTS, (REQUESTS, 1)), world.rounding()

        def moved(scale):
            return scale * texts * (world.rounding() - reference)

        def written(noise):
            """The reference's log-odds of each chosen token, the lane's own, and the margin."""
            flipped = noise < -gaps
            theirs = np.where(flipped, -gaps + np.minimum(odds, 0), odds)
            return theirs, theirs + np.where(flipped, -noise, noise), gaps * flipped, flipped

        healthy, *of_controls = rng.uniform(*BETWEEN_LANES, 3)
        scale = shift * max(of_controls) if shift else healthy
        self.odds, self.lane_odds, self.margins, flipped = written(moved(scale))
        self.own = written(moved(OWN_SHARE))[:3]
        self.controls = [self.odds + np.where(flipped, -1, 1) * moved(s) for s in of_controls]
        for request in strays:
            at, size = (request, rng.integers(TOKENS)), rng.uniform(*STRAY_NATS)
            self.margins[at] = size
            for each in (self.odds, *self.controls):
                each[at] = -size

    def verdict(self):
        screen = findings(self.odds[:SCREENED], self.lane_odds, self.margins, 0)
        whole = findings(self.odds, self.lane_odds, self.margins, WITH_LOGPROBS)
        own = findings(self.own[0][-OWN:], self.own[1][-OWN:], self.own[2][-OWN:], OWN, "own")
        for lane, scores in [(screen, dict), (whole, dict), (whole, self.scores)]:
            noise = Noise.of(scores(), own.measured, "bfloat16", {})
            ruling = decide(lane, own, noise, Strictness(), differing={})
            if ruling.verdict in FAILING_VERDICTS and not ruling.floor.wants_controls:
                break
        return ruling

    def scores(self):
        suspects = np.argsort(-self.margins.max(axis=1))[:4].tolist()
        scores = {}
        for request in {*range(RESCORED), *suspects}:
            key, logprobs = str(request), log_expit(self.odds[request]).tolist()
            tokens = [SimpleNamespace(logprob=p, exact=True, alone=False) for p in logprobs]
            scores[key] = SimpleNamespace(tokens=tokens, control=None)
            for name, odds in zip("ab", self.controls, strict=True):
                fields = {"changes": {}, "precision": "bfloat16", "is_shape": False, "of": key}
                line = ControlScores(
                    name=name, logprobs=log_expit(odds[request]).tolist(), **fields
                )
                scores[f"{key}/{name}"] = SimpleNamespace(control=line)
        return scores


def findings(odds, own_odds, margins, with_logprobs, name=""):
    tokens = []
    for request, theirs in enumerate(log_expit(odds).tolist()):
        output = SimpleNamespace(key=f"{name}{request}", attempt=ATTEMPT)
        ours = log_expit(own_odds[request]).tolist() if request < with_logprobs else [None] * TOKENS
        steps = enumerate(zip(margins[request].tolist(), theirs, ours, strict=True))
        tokens += (TokenComparison(output, i, "free", m, None, t, o) for i, (m, t, o) in steps)
    comparisons = Comparisons(tokens)
    return Findings([], comparisons, Measured(comparisons))


def outcomes(rulings):
    names = {"inconclusive": "inconclusive", **dict.fromkeys(FAILING_VERDICTS, "refused")}
    counts = Counter(names.get(ruling.verdict, "passed") for ruling in rulings)
    return " | ".join(str(counts[name]) for name in ("passed", "inconclusive", "refused"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--campaigns", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    print("| Noise | Lane | Passed | Inconclusive | Refused | Stated |\n" + "|---" * 6 + "|")
    for name, is_m27 in [("recorded", False), ("M2.7", True)]:
        world, count = World(given.run, is_m27, given.seed), given.campaigns

        def show(lane, stated, campaigns, name=name):
            rulings = [campaign.verdict() for campaign in campaigns]
            print(f"| {name} | {lane} | {outcomes(rulings)} | {stated} |", flush=True)
            return rulings

        healthy = show("healthy", "at most 1% refused", (Campaign(world) for _ in range(count)))
        caught = fmean(ruling.power.stray_token for ruling in healthy)
        shift = fmean(filter(None, (ruling.power.smallest_shift for ruling in healthy)))
        for lane, stated, fault in [
            ("a stray token in one request of ten", "", {"strays": range(9, REQUESTS, 10)}),
            ("one stray token", f"{1 - caught:.0%} pass", {"strays": [REQUESTS - 1]}),
            (f"{shift:.2f} times the noise", "10% pass", {"shift": shift}),
        ]:
            show(lane, stated, (Campaign(world, **fault) for _ in range(count // 4)))


if __name__ == "__main__":
    main()
