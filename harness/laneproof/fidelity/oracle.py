"""Judging a launch by what a good lane said once, so that it need not be started again.

Its scores judge any output as far as the first token that departs from its own. What follows a
harmless departure is scored by the launch itself, if that scores the good lane's outputs as it did.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from laneproof.fidelity.assessment import assess, in_context
from laneproof.fidelity.departures import compare_to_departures
from laneproof.fidelity.distances import Distances
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.noise import TOLERANCE, Noise
from laneproof.fidelity.pairing import settings_differences
from laneproof.fidelity.precision import precision_of
from laneproof.fidelity.records import (
    FAILING_VERDICTS,
    Fidelity,
    Strictness,
    TokenInContext,
    Verdict,
)
from laneproof.fidelity.tokens import compare_tokens
from laneproof.fidelity.verdict import Findings, decide
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Manifest
from laneproof.records.result import Note
from laneproof.records.scores import Scored, ScoredToken, Scores, output_key

# Far down the tail, rounding moves a log-probability by more than it does a chosen token's.
_TAIL_NATS = -5.0
_DOUBT = 0.05


@dataclass(frozen=True)
class Judgement:
    fidelity: Verdict
    reasons: list[Note]
    worst: TokenInContext | None = None
    stood_in: bool = False
    """The launch's own scores were needed."""
    tokens: int = 0
    """Those that were judged."""
    is_shifted: bool = False
    """Its usual distance is past what passes."""

    @property
    def faults(self) -> list[Note]:
        return self.reasons if self.fidelity in FAILING_VERDICTS else []

    @property
    def glaring(self) -> bool:
        """Whether the fault is one that a single output shows, unlike a mean."""
        return any(not fault.code.startswith("mean_") for fault in self.faults)


class Oracle:
    def __init__(
        self, good: Evidence, scores: Scores, strictness: Strictness, load: str | None = None
    ) -> None:
        """`load` names a scenario whose noise is allowed for in every request."""
        self._good, self._strictness, self._load = good, strictness, load
        self._own = Findings.of([good], scores, compare_tokens([good], scores, {}))
        self._scored: dict[str, Attempt] = {}
        self.scores: dict[str, Scored] = {}
        self._noise_scores: dict[str, Scored] = {}
        self._bad = good.manifest
        self.learn((output.attempt for output in good.outputs.values()), scores)
        self.own_keys = frozenset(self.scores)

    def allow_for(self, bad: Manifest) -> None:
        """One noise for every mix, or a finer mix would be blamed for what the bad lane hides."""
        self._bad, precision = bad, precision_of(self._good.manifest, bad)
        differing = settings_differences(Evidence("", bad), self._good)
        under_test = {name: own for name, (own, _) in differing.items()}
        own = self._own
        noise = Noise.of(self._noise_scores, own.measured, precision, under_test)
        self._noise = noise.under(self._load, is_long=False)
        self.floor = decide(own, own, self._noise, self._strictness, differing={}).floor

    def learn(self, attempts: Iterable[Attempt], scores: Scores) -> None:
        """`scores` must be the good lane's, with those of its controls."""
        for attempt in attempts:
            if attempt.token_ids is not None and (key := output_key(attempt)) in scores:
                self._scored[key] = attempt
                self.scores[key] = scores[key]
        self._noise_scores |= scores
        self.allow_for(self._bad)

    def assessment(self, run: Evidence, more: Scores) -> Fidelity:
        """Of a whole launch, with `more` that the good lane has scored."""
        return assess(run, [self._good], {**self._noise_scores, **more}, self._strictness)

    def judge(
        self, manifest: Manifest, attempts: Sequence[Attempt], own: Scores, looks: float = 1
    ) -> Judgement:
        """`own` is what the launch made of the good lane's outputs, and of its own."""
        known = self._judge(manifest, attempts, self.scores, looks)
        if known.fidelity != "inconclusive" or not self._can_stand_in(own):
            return known
        return replace(
            self._judge(manifest, attempts, {**own, **self.scores}, looks), stood_in=True
        )

    def _judge(
        self, manifest: Manifest, attempts: Sequence[Attempt], scores: Scores, looks: float
    ) -> Judgement:
        run = Evidence.of("", manifest, attempts)
        known = self._good.outputs, self._scored.values()
        comparisons, shown = compare_to_departures(run, scores, *known)
        findings = Findings.of([run], scores, comparisons)
        ruling = decide(
            findings,
            self._own,
            self._noise,
            self._strictness,
            differing=settings_differences(run, self._good),
            looks=looks,
        )
        found = Judgement(
            ruling.verdict,
            ruling.reasons,
            tokens=len(findings.measured.judged),
            is_shifted=(ruling.floor.lane_level or 0) > (ruling.floor.passing_level or math.inf),
        )
        worst = max(comparisons.tokens, key=lambda compared: compared.margin, default=None)
        if worst is None or worst.margin <= ruling.floor.margin_in(worst.output.attempt.scenario):
            return found
        return replace(found, worst=in_context(worst, shown))

    def _can_stand_in(self, own: Scores) -> bool:
        """Scoring is one pass over the prompt, which a fault in decoding leaves alone."""
        if not self.own_keys or self.own_keys - own.keys() or any(s.saw_nan for s in own.values()):
            return False
        apart = Distances.of(
            (key, *_pair(theirs, ours), 0)
            for key in self.own_keys
            for ours, theirs in zip(own[key].tokens, self.scores[key].tokens, strict=True)
        )
        usual, worst = self._noise.usual, self._noise.tail.limit(len(apart.sizes), _DOUBT)
        passing = usual.level * TOLERANCE * math.exp(apart.usual_error + usual.usual_error)
        return apart.level <= passing and apart.sizes.max(initial=0) <= worst


def _pair(theirs: ScoredToken, ours: ScoredToken) -> tuple[float, float]:
    least = max([_TAIL_NATS, *(token.logprob for token in (ours, theirs) if not token.exact)])
    return max(theirs.logprob, least), max(ours.logprob, least)
