"""What each token says of its lane, once grammar, penalty and sampling are allowed for."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from laneproof.analysis.fidelity.evidence import Evidence, Output
from laneproof.definitions.task import Sampling
from laneproof.grammar.choices import Step, UnfollowedError, open_rivals
from laneproof.records.scores import Rival, Scored, ScoredToken

TOP_K = 20
"""The rivals that a reference is asked for: vLLM gives no more."""

# At temperature 1, all tokens this far below the best are drawn once in 100,000 steps at most.
_UNSAMPLED_NATS = 25

Role = Literal["free", "forced", "sampled"]


@dataclass(frozen=True, slots=True)
class Reading:
    output: Output
    index: int
    role: Role
    margin: float = 0.0
    """How much likelier the reference finds `expected`, at the least."""
    expected: Rival | None = None
    difference: float | None = None
    self_gap: float | None = None


@dataclass
class Readings:
    tokens: list[Reading] = field(default_factory=list)
    unaudited: list[tuple[Output, str]] = field(default_factory=list)

    def free(self) -> list[Reading]:
        return [reading for reading in self.tokens if reading.role == "free"]


def read(run: Evidence, scores: Mapping[str, Scored], vouched: Collection[str] = ()) -> Readings:
    """An output that the reference itself gave, and so has `vouched` for, can do without scores."""
    readings, steering = Readings(), run.steering()
    for identity, output in run.outputs.items():
        ids, scored = output.attempt.token_ids, scores.get(output.key)
        try:
            if ids is None:
                raise UnfollowedError("the engine gave no token ids")
            if steering:
                raise UnfollowedError(f"extra_body moves the choice ({', '.join(steering)})")
            if scored is None or len(scored.tokens) != len(ids):
                raise UnfollowedError("the reference has not scored it")
            readings.tokens += list(_read_output(output, scored.tokens))
        except UnfollowedError as reason:
            if ids is not None and identity in vouched:
                role: Role = "forced" if output.grammar else "free"
                readings.tokens += (Reading(output, index, role) for index in range(len(ids)))
            else:
                readings.unaudited.append((output, str(reason)))
    return readings


def _read_output(output: Output, tokens: list[ScoredToken]) -> Iterator[Reading]:
    attempt, sampling = output.attempt, output.attempt.sampling
    ids, penalty = attempt.token_ids or [], sampling.repetition_penalty
    if penalty != 1 and attempt.prompt_token_ids is None:
        raise UnfollowedError("a penalty applies to a prompt whose tokens are unknown")
    seen = set(attempt.prompt_token_ids or ())
    allowance = _sampling_allowance(sampling)
    own = output.logprobs if len(output.logprobs or ()) == len(ids) else None
    for index, rivals in enumerate(_allowed_rivals(output, tokens)):
        token = tokens[index]
        # A penalty works on logits, which scores do not give. Leaving out whatever it might have
        # helped the emitted token against keeps the margin a lower bound.
        if rivals and penalty > 1:
            rivals = [rival for rival in rivals if rival.id not in seen]
        elif penalty < 1 and ids[index] in seen:
            rivals = None
        seen.add(ids[index])
        if rivals is None or (not rivals and len(token.rivals) >= TOP_K - 1):
            yield Reading(output, index, "forced")
            continue
        margin = max(rivals[0].logprob - token.logprob - allowance, 0.0) if rivals else 0.0
        yield Reading(
            output,
            index,
            "free" if sampling.greedy else "sampled",
            margin,
            expected=rivals[0] if rivals and margin else None,
            difference=abs(own[index][0] - token.logprob) if own and token.exact else None,
            self_gap=own[index][1] - own[index][0] if own else None,
        )


def _allowed_rivals(output: Output, tokens: list[ScoredToken]) -> list[list[Rival] | None]:
    if output.grammar is None:
        return [token.rivals for token in tokens]
    steps = [Step(token.text, [rival.text for rival in token.rivals]) for token in tokens]
    allowed = open_rivals(output.grammar, output.attempt.text, steps)
    return [
        None if indices is None else [token.rivals[index] for index in indices]
        for token, indices in zip(tokens, allowed, strict=True)
    ]


def _sampling_allowance(sampling: Sampling) -> float:
    """How far below the best a token can lie, and yet be drawn."""
    if sampling.greedy:
        return 0.0
    reach = min(-math.log(sampling.min_p), _UNSAMPLED_NATS) if sampling.min_p else _UNSAMPLED_NATS
    # llama.cpp applies min-p before the temperature, and vLLM after it.
    return reach * (max(sampling.temperature, 1) if sampling.min_p else sampling.temperature)
