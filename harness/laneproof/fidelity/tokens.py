"""What each token says of its lane, once grammar, penalty and sampling are allowed for."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from laneproof.definitions.task import Sampling
from laneproof.fidelity.evidence import AuditedOutput, Evidence
from laneproof.grammar.choices import GrammarStep, UnfollowedError, open_rivals
from laneproof.records.scores import TOP_K, Scored, ScoredToken, Scores, TopLogprob

# At temperature 1, all tokens this far below the best are drawn once in 100,000 steps at most.
_UNSAMPLED_NATS = 25

# A grammar masks special tokens whatever their text, and a server need not say which they are.
_LOOKS_SPECIAL = re.compile(r"<[^\s<>]+>|\[/?[A-Z_]{3,}\]|[\[\]].*~.*[\[\]]")

Role = Literal["free", "forced", "sampled", "unjudged"]


@dataclass(frozen=True, slots=True)
class TokenComparison:
    output: AuditedOutput
    index: int
    role: Role
    margin: float = 0.0
    """How much likelier the reference finds `expected`, at the least."""
    expected: TopLogprob | None = None
    difference: float | None = None
    self_gap: float | None = None


@dataclass
class Comparisons:
    tokens: list[TokenComparison] = field(default_factory=list)
    unaudited: list[str] = field(default_factory=list)
    """The reason for each output that was not."""
    unscored: int = 0
    """Outputs that stand only because the reference gave the same."""

    def free(self) -> list[TokenComparison]:
        return [compared for compared in self.tokens if compared.role == "free"]


def compare_tokens(
    runs: Iterable[Evidence], scores: Scores, theirs: Mapping[str, AuditedOutput]
) -> Comparisons:
    """`theirs` are the reference's own outputs, which vouch for an equal one that has no scores."""
    comparisons = Comparisons()
    for run in runs:
        steering = run.steering()
        for identity, output in run.outputs.items():
            attempt, twin = output.attempt, theirs.get(identity)
            if attempt.token_ids is None:
                comparisons.unaudited.append("the engine gave no token ids")
                continue
            scored = scores.get(output.key)
            try:
                each = _choices(output, scored, steering)
            except UnfollowedError as reason:
                role: Role = "free" if twin and not output.grammar else "unjudged"
                each = [
                    TokenComparison(output, index, role) for index in range(len(attempt.token_ids))
                ]
                comparisons.unscored += twin is not None
                comparisons.unaudited += [] if twin else [str(reason)]
            comparisons.tokens += _with_logprobs(each, output, scored, twin, steered=bool(steering))
            if attempt.finish_reason == "length" and len(each) < attempt.max_tokens:
                comparisons.unaudited.append("the engine cut it off before its budget")
    return comparisons


def _choices(
    output: AuditedOutput, scored: Scored | None, steering: list[str]
) -> list[TokenComparison]:
    attempt, sampling = output.attempt, output.attempt.sampling
    ids, penalty = attempt.token_ids or [], sampling.repetition_penalty
    if scored is None or len(scored.tokens) != len(ids):
        raise UnfollowedError("the reference has not scored it")
    if steering:
        raise UnfollowedError(f"extra_body moves the choice ({', '.join(steering)})")
    if penalty != 1 and attempt.prompt_token_ids is None:
        raise UnfollowedError("a penalty applies to a prompt whose tokens are unknown")
    seen, allowance = set(attempt.prompt_token_ids or ()), _sampling_allowance(sampling)
    role: Role = "free" if sampling.greedy else "sampled"
    comparisons = []
    for index, likelier in enumerate(_allowed_alternatives(output, scored.tokens)):
        token = scored.tokens[index]
        # A penalty works on logits, which scores do not give. Leaving out whatever it might have
        # helped the emitted token against keeps the margin a lower bound.
        if likelier and penalty > 1:
            likelier = [other for other in likelier if other.id not in seen]
        elif penalty < 1 and ids[index] in seen:
            likelier = None
        seen.add(ids[index])
        if likelier is None or (not likelier and len(token.likelier) >= TOP_K - 1):
            comparisons.append(TokenComparison(output, index, "forced"))
        elif likelier and (margin := likelier[0].logprob - token.logprob - allowance) > 0:
            comparisons.append(TokenComparison(output, index, role, margin, likelier[0]))
        else:
            comparisons.append(TokenComparison(output, index, role))
    return comparisons + [
        TokenComparison(output, i, "unjudged") for i in range(len(comparisons), len(ids))
    ]


def _allowed_alternatives(
    output: AuditedOutput, tokens: list[ScoredToken]
) -> list[list[TopLogprob] | None]:
    if not (output.grammar or output.attempt.ignore_eos):
        return [token.likelier for token in tokens]
    plain = [[r for r in t.likelier if not _LOOKS_SPECIAL.fullmatch(r.text)] for t in tokens]
    if output.grammar is None:  # llama.cpp ignores its end tokens by masking them
        return [*plain]
    steps = [
        GrammarStep(t.text, [r.text for r in own]) for t, own in zip(tokens, plain, strict=True)
    ]
    allowed = open_rivals(output.grammar, output.attempt.text, steps)
    return [
        None if indices is None else [likelier[index] for index in indices]
        for likelier, indices in zip(plain, allowed, strict=False)
    ]


def _with_logprobs(
    each: list[TokenComparison],
    output: AuditedOutput,
    scored: Scored | None,
    twin: AuditedOutput | None,
    steered: bool,
) -> list[TokenComparison]:
    expected: list[float | None] = [None] * len(each)
    if scored:
        expected = [token.logprob if token.exact else None for token in scored.tokens]
    elif twin and twin.logprobs:
        expected = [logprob for logprob, _ in twin.logprobs]
    if not (output.logprobs and len(output.logprobs) == len(expected) == len(each)):
        return each
    return [
        replace(
            compared,
            difference=None if other is None else abs(own - other),
            self_gap=None if steered else best - own,
        )
        for compared, (own, best), other in zip(each, output.logprobs, expected, strict=True)
    ]


def _sampling_allowance(sampling: Sampling) -> float:
    """How far below the best a token can lie, and yet be drawn."""
    if sampling.greedy:
        return 0.0
    reach = min(-math.log(sampling.min_p), _UNSAMPLED_NATS) if sampling.min_p else _UNSAMPLED_NATS
    # llama.cpp applies min-p before the temperature, and vLLM after it.
    return reach * (max(sampling.temperature, 1) if sampling.min_p else sampling.temperature)
