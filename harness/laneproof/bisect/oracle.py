"""Judging a launch by what the good lane said once, so that it need not be started again.

Its scores judge any output as far as the first token that departs from its own. What follows a
harmless departure is scored by the mix itself, if that scores the good lane's outputs as it did.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from laneproof.fidelity.assessment import suspect
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.noise import Measured, noise_floor
from laneproof.fidelity.records import Precision, Strictness, TokenInContext
from laneproof.fidelity.tokens import read
from laneproof.fidelity.verdict import Findings, defects
from laneproof.hashing import sha256_json
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Manifest
from laneproof.records.result import Note
from laneproof.records.scores import TOP_K, Scored, ScoredToken, Scores, TopLogprob, output_key

# Far down the tail, rounding moves a log-probability by more than the floors allow for.
_TAIL_NATS = -5.0
_WORD = re.compile(r"\s*(?:\w+|\W)?")


@dataclass(frozen=True)
class Judgement:
    faults: list[Note]
    gaps: list[str] = field(default_factory=list)
    """Why, with no fault, it is still not known to be clean."""
    worst: TokenInContext | None = None
    stood_in: bool = False
    """The mix's own scores were needed."""

    @property
    def glaring(self) -> bool:
        """Whether the fault is one that a single output shows, unlike a mean."""
        return any(not fault.code.startswith("mean_") for fault in self.faults)


class Oracle:
    def __init__(self, good: Evidence, scores: Scores, strictness: Strictness) -> None:
        self._good, self._strictness = good, strictness
        self._noise = Measured.of(read([good], scores, {}))
        self._paths: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
        self.scores: dict[str, Scored] = {}
        self.learn((output.attempt for output in good.outputs.values()), scores)
        self.own_keys = frozenset(self.scores)
        self.allow_for("bfloat16")

    def allow_for(self, precision: Precision) -> None:
        """One floor for every mix, or a finer mix would be blamed for what the bad lane hides."""
        chosen = self._strictness.precision or precision
        self.floor = noise_floor(chosen, self._noise, self._strictness)

    def learn(self, attempts: Iterable[Attempt], scores: Scores) -> None:
        """`scores` must be the good lane's."""
        for attempt in attempts:
            if attempt.token_ids is not None and (key := output_key(attempt)) in scores:
                self._paths[_prompt_key(attempt)][key] = attempt.token_ids
                self.scores[key] = scores[key]

    def judge(self, manifest: Manifest, attempts: Sequence[Attempt], own: Scores) -> Judgement:
        """`own` is what the launch made of the good lane's outputs, and of its own."""
        known = self._judge(manifest, attempts, self.scores, stood_in=False)
        if known.faults or not known.gaps or not self._can_stand_in(own):
            return known
        return self._judge(manifest, attempts, {**own, **self.scores}, stood_in=True)

    def _judge(
        self, manifest: Manifest, attempts: Sequence[Attempt], scores: Scores, stood_in: bool
    ) -> Judgement:
        run = Evidence.of("", manifest, attempts)
        readings = read([run], scores, self._good.outputs)
        gaps = list(dict.fromkeys(readings.unaudited))
        if len(readings.free()) < self._strictness.min_free_tokens:
            gaps.append("too few free tokens")
        unscored = (o for o in run.outputs.values() if o.key not in scores)
        begun = list(filter(None, (self._beginning(o.attempt, o.logprobs) for o in unscored)))
        partial = {scored.key: scored for _, scored in begun}
        beginnings = Evidence.of("", manifest, (attempt for attempt, _ in begun))
        readings.tokens += read([beginnings], partial, {}).tokens
        found = Findings(defects(run, scores), readings, Measured.of(readings))
        faults = [*found.defects, *found.excesses(self.floor.limits).values()]
        worst = max(readings.tokens, key=lambda reading: reading.margin, default=None)
        if worst is None or worst.margin <= self.floor.limits["margin"]:
            return Judgement(faults, gaps, None, stood_in)
        return Judgement(faults, gaps, suspect(worst, {**partial, **scores}), stood_in)

    def _beginning(
        self, attempt: Attempt, logprobs: list[tuple[float, float]] | None
    ) -> tuple[Attempt, Scored] | None:
        """The output as far as the scores reach. Its text stays whole, for a grammar to follow."""
        ids, paths = attempt.token_ids, self._paths.get(_prompt_key(attempt))
        if not (ids and paths):
            return None
        shared, key = max((_shared(ids, path), key) for key, path in paths.items())
        known = self.scores[key].tokens
        tokens = known[:shared]
        if shared < min(len(ids), len(known)):
            rest = attempt.text[sum(len(token.text) for token in tokens) :]
            tokens.append(_instead(known[shared], paths[key][shared], ids[shared], rest))
        whole = logprobs if logprobs and len(logprobs) == len(ids) else None
        cut = {"token_ids": ids[: len(tokens)], "logprobs": whole and whole[: len(tokens)]}
        attempt = attempt.model_copy(update=cut)
        return attempt, Scored(key=output_key(attempt), tokens=tokens, elapsed_s=0)

    def _can_stand_in(self, own: Scores) -> bool:
        """Scoring is one pass over the prompt, which a fault in decoding leaves alone."""
        if not self.own_keys or self.own_keys - own.keys() or any(s.saw_nan for s in own.values()):
            return False
        apart = [
            _apart(ours, theirs)
            for key in self.own_keys
            for ours, theirs in zip(own[key].tokens, self.scores[key].tokens, strict=True)
        ]
        none = Measured.of(read([], {}, {})).values
        measured = Measured(none | {"difference": apart, "mean_difference": apart})
        return not measured.beyond(self.floor.limits)


def _prompt_key(attempt: Attempt) -> str:
    return sha256_json([attempt.prompt.model_dump(), attempt.prompt_token_ids])


def _shared(ours: list[int], theirs: list[int]) -> int:
    parting = (i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
    return next(parting, min(len(ours), len(theirs)))


def _instead(step: ScoredToken, scored_id: int, token_id: int, rest: str) -> ScoredToken:
    """The score of another token at that step. One outside the top is at most the last in it."""
    top = [*step.rivals, *step.runners_up]
    if step.exact and len(step.rivals) < TOP_K - 1:
        top.insert(len(step.rivals), TopLogprob(id=scored_id, text=step.text, logprob=step.logprob))
    listed = next((rival for rival in top if rival.id == token_id), None)
    logprob = listed.logprob if listed else min((rival.logprob for rival in top), default=0.0)
    word = _WORD.match(rest)
    return ScoredToken(
        text=listed.text if listed else word[0] if word else "",
        logprob=logprob,
        exact=listed is not None,
        rivals=[rival for rival in top if rival.logprob > logprob],
    )


def _apart(ours: ScoredToken, theirs: ScoredToken) -> float:
    least = max([_TAIL_NATS, *(token.logprob for token in (ours, theirs) if not token.exact)])
    return abs(max(ours.logprob, least) - max(theirs.logprob, least))
