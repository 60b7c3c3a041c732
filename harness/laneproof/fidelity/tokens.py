"""What each token says of its lane, once grammar, penalty and sampling are allowed for.

A token is judged, or forced by the grammar, or unjudged. An output with an unjudged token is not
audited, and no other output can make up for that.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from laneproof.fidelity.evidence import AuditedOutput, Evidence, random_stream
from laneproof.fidelity.records import Role
from laneproof.fidelity.sampling import Draw, SampledOutput, Sampler, shortfall
from laneproof.grammar.choices import Choice, choices
from laneproof.printable import quote
from laneproof.records.attempt import MISCOUNT, Attempt
from laneproof.records.scores import Scored, ScoredToken, Scores, TopLogprob
from laneproof.runner.scoring import Penalty
from laneproof.worker.tokens import LOOKS_SPECIAL

_NO_ALTERNATIVES = "the reference gave no top log-probabilities; turn off its speculation, if any"
_UNFOLLOWED = "llguidance cannot follow its grammar, or the text under it; see grammar lint"
_UNKNOWN_MASK = "what its grammar allowed is not known at every step; compare it with the reference"
_PENALTY = "the reference did not choose alike under the repetition penalty; check that setting"
_NO_RUNNERS_UP = "it was sampled, and its scores are too shallow for that; audit it again"


@dataclass(slots=True)
class TokenComparison:
    output: AuditedOutput
    index: int
    role: Role
    margin: float = 0.0
    """How much likelier the reference finds `expected`, at the least. For a sampled token, how
    much noise it would take to draw it."""
    expected: TopLogprob | None = None
    logprob: float | None = None
    """The reference's, if it is known exactly."""
    own_logprob: float | None = None
    self_gap: float | None = None
    doubt: str | None = None
    """Why it is unjudged."""
    draw: Draw | None = None

    @property
    def context(self) -> int:
        """The tokens before it."""
        attempt = self.output.attempt
        return (attempt.prompt_tokens or len(attempt.prompt_token_ids or ())) + self.index

    @property
    def difference(self) -> float | None:
        if self.logprob is None or self.own_logprob is None:
            return None
        return abs(self.own_logprob - self.logprob)


@dataclass
class Comparisons:
    tokens: list[TokenComparison] = field(default_factory=list)
    unaudited: list[tuple[str, str]] = field(default_factory=list)
    """The task and the reason, for each output that was not."""
    unscored: int = 0
    """Outputs that stand only because the reference gave the same."""
    sampled: list[SampledOutput] = field(default_factory=list)

    def by_scenario(self) -> dict[str | None, "Comparisons"]:
        """The tokens of ordinary requests come first, under None."""
        parts: dict[str | None, Comparisons] = {None: Comparisons()}
        for token in self.tokens:
            if (name := token.output.attempt.scenario) not in parts:
                parts[name] = Comparisons()
            parts[name].tokens.append(token)
        for output in self.sampled:
            parts[output.scenario].sampled.append(output)
        return parts

    def free(self) -> list[TokenComparison]:
        return [token for token in self.tokens if token.role == "free"]

    def differences(self) -> list[tuple[float, float]]:
        """Each of the lane's own log-probabilities, and how far the reference's lies from it."""
        return [(t.own_logprob or 0, t.difference) for t in self.tokens if t.difference is not None]

    def roles(self) -> dict[str, Counter[Role]]:
        """By task."""
        roles = defaultdict[str, Counter[Role]](Counter)
        for token in self.tokens:
            roles[token.output.attempt.task][token.role] += 1
        return roles


def compare_tokens(
    runs: Iterable[Evidence], scores: Scores, theirs: Mapping[str, AuditedOutput]
) -> Comparisons:
    """`theirs` are the reference's own outputs, which vouch for all the tokens of an equal one."""
    comparisons, is_fair = Comparisons(), True
    for run in runs:
        order = run.manifest.definitions.lane.traits.sampler_order
        end_tokens = _end_tokens([*run.outputs.values(), *theirs.values()])
        for identity, output in run.outputs.items():
            attempt, twin, scored = output.attempt, theirs.get(identity), scores.get(output.key)
            sampler = Sampler(attempt.sampling, tuple(order) if order else None)
            steering = run.steering(attempt.sampling)
            if (doubt := _why_unscored(attempt, scored, steering)) or scored is None:
                indices = range(len(attempt.token_ids or ()))
                each = [TokenComparison(output, i, "unjudged", doubt=doubt) for i in indices]
                comparisons.unscored += bool(twin and each)
            else:
                each = list(_compared(output, scored, sampler, end_tokens))
            if twin:
                each = [_vouched_for(token) if token.doubt else token for token in each]
            doubts = [token.doubt for token in each] if attempt.token_ids is not None else [doubt]
            if reason := _why_incomplete(attempt) or next(filter(None, doubts), None):
                comparisons.unaudited.append((attempt.task, reason))
            # Past an unscored output, only those that repeat an earlier one have scores.
            is_fair &= attempt.sampling.greedy or scored is not None or not attempt.token_ids
            if is_fair and (draws := [token.draw for token in each if token.draw]):
                comparisons.sampled.append(
                    SampledOutput(
                        attempt.task,
                        attempt.launch,
                        random_stream(attempt),
                        output.key,
                        sampler,
                        draws,
                        attempt.scenario,
                    )
                )
            _add_logprobs(each, output, scored, twin, bool(steering))
            comparisons.tokens += each
    return comparisons


def _end_tokens(outputs: Iterable[AuditedOutput]) -> set[int]:
    """A server need not say which they are, but answers end with them."""
    ended = (o.attempt for o in outputs if o.attempt.finish_reason == "stop")
    return {a.token_ids[-1] for a in ended if a.token_ids and not a.met_a_stop_string}


def _why_unscored(attempt: Attempt, scored: Scored | None, steering: list[str]) -> str | None:
    if attempt.token_ids is None:
        return "the engine gave no token ids; use a dialect that has them"
    if scored is None or len(scored.tokens) != len(attempt.token_ids):
        return "the reference has not scored it"
    if steering:
        return f"extra_body moves the choice; take {', '.join(steering)} out of it"
    if attempt.sampling.repetition_penalty != 1 and attempt.prompt_token_ids is None:
        return "a penalty applies to a prompt whose tokens are unknown; use a native dialect"
    is_shallow = not any(t.runners_up for t in scored.tokens) and any(
        not (t.likelier or t.alone) for t in scored.tokens
    )
    return _NO_RUNNERS_UP if is_shallow and not attempt.sampling.greedy else None


def _why_incomplete(attempt: Attempt) -> str | None:
    """Then the tokens that there are cannot show that the output is the model's."""
    for failure in attempt.validation.failures:
        if failure.code == MISCOUNT:
            return failure.message
    if attempt.finish_reason not in ("stop", "length"):
        return f"the engine ended it for {quote(str(attempt.finish_reason))}"
    count = max(attempt.counted_tokens or 0, attempt.generated_tokens or 0)
    is_early = attempt.finish_reason == "length" and 0 < count < attempt.max_tokens
    return "the engine cut it off before its budget" if is_early else None


def _vouched_for(token: TokenComparison) -> TokenComparison:
    is_free = token.output.attempt.sampling.greedy and not token.output.grammar
    return TokenComparison(token.output, token.index, "free" if is_free else "matched")


def _compared(
    output: AuditedOutput, scored: Scored, sampler: Sampler, end_tokens: set[int]
) -> Iterator[TokenComparison]:
    attempt = output.attempt
    penalty = Penalty(attempt.sampling.repetition_penalty, attempt.prompt_token_ids or ())
    each = choices(output.grammar, attempt, [token.text for token in scored.tokens])
    steps = zip(attempt.token_ids or (), scored.tokens, each, strict=True)
    for index, (token_id, token, choice) in enumerate(steps):
        if choice and choice.forced:
            yield TokenComparison(output, index, "forced")
        elif token.alone:
            yield TokenComparison(output, index, "unjudged", doubt=_NO_ALTERNATIVES)
        elif choice is None and (token.likelier or not attempt.sampling.greedy):
            yield TokenComparison(output, index, "unjudged", doubt=_UNFOLLOWED)
        elif choice is None:  # it is the reference's best, whatever the grammar allowed
            yield TokenComparison(output, index, "matched")
        else:
            step = _Step(output, index, token_id, token, choice, penalty, end_tokens)
            yield step.chosen() if attempt.sampling.greedy else step.drawn(sampler)
        penalty.seen.add(token_id)


@dataclass(frozen=True)
class _Step:
    output: AuditedOutput
    index: int
    token_id: int
    token: ScoredToken
    choice: Choice
    penalty: Penalty
    end_tokens: set[int]

    def chosen(self) -> TokenComparison:
        token, penalty = self.token, self.penalty
        margin, expected = 0.0, None
        # Past the listed tokens there may be a likelier one that the lane should have chosen.
        doubt = None if token.is_listed or token.confirmed else _UNKNOWN_MASK
        doubts = [_PENALTY] if token.confirmed is False and penalty.factor != 1 else []
        for other in token.likelier:
            is_allowed = self._allows(other)
            is_held_back = penalty.favours(self.token_id, other.id)
            if is_allowed is False or (is_held_back and token.confirmed):
                continue
            if is_allowed is None or is_held_back:
                doubts.append(_PENALTY if is_allowed else _UNKNOWN_MASK)
            gap = penalty.least_gap(other.logprob - token.logprob, self.token_id, other.id)
            if is_allowed and gap > margin:
                margin, expected = gap, other
            if is_allowed and not is_held_back:
                doubt = None
                if penalty.factor == 1:
                    break
        return self._as("free", margin, expected, next(iter(doubts), doubt))

    def drawn(self, sampler: Sampler) -> TokenComparison:
        token, seen = self.token, self.penalty.seen if self.penalty.factor != 1 else ()
        own = TopLogprob(id=self.token_id, text=token.text, logprob=token.logprob)
        top = [*token.likelier, *[own] * token.is_listed, *token.runners_up]
        place = len(token.likelier) if token.is_listed else None
        allowed = [self._allows(other) for other in top]
        is_plain = not (self.choice.constrained or seen)
        draw = Draw(
            logprob=token.logprob,
            rank=token.rank if is_plain else None,
            top=[other.logprob for other in top],
            place=place,
            allowed=[*map(bool, allowed)],
            seen=[other.id in seen for other in top],
            is_seen=self.token_id in seen,
        )
        margin = shortfall(draw, sampler)
        expected = next((o for o, yes in zip(token.likelier, allowed, strict=False) if yes), None)
        doubt = None if token.is_listed or token.confirmed or expected else _UNKNOWN_MASK
        return self._as("sampled", margin, expected if margin else None, doubt, draw)

    def _as(
        self,
        role: Role,
        margin: float,
        expected: TopLogprob | None,
        doubt: str | None,
        draw: Draw | None = None,
    ) -> TokenComparison:
        role = "unjudged" if doubt else role
        return TokenComparison(
            self.output, self.index, role, margin, expected, doubt=doubt, draw=draw
        )

    def _allows(self, other: TopLogprob) -> bool | None:
        if not LOOKS_SPECIAL.fullmatch(other.text):
            return self.choice.allows(other.text)
        if self.output.attempt.ignore_eos:  # llama.cpp ignores its end tokens by masking them
            return False
        if self.choice.constrained and self.choice.allows(other.text):  # a tag of a call's markup
            return True
        if not self.choice.constrained or not self.choice.may_end:
            return self.choice.may_end
        return other.id in self.end_tokens if self.end_tokens else None


def _add_logprobs(
    each: list[TokenComparison],
    output: AuditedOutput,
    scored: Scored | None,
    twin: AuditedOutput | None,
    is_steered: bool,
) -> None:
    expected: list[float | None] = [None] * len(each)
    if scored:
        expected = [t.logprob if t.exact and not t.alone else None for t in scored.tokens]
    elif twin and twin.logprobs:
        expected = [logprob for logprob, _ in twin.logprobs]
    if len(expected) != len(each):
        return
    for token, other in zip(each, expected, strict=True):
        token.logprob = other
    if output.logprobs and len(output.logprobs) == len(each):
        for token, (own, best) in zip(each, output.logprobs, strict=True):
            token.own_logprob, token.self_gap = own, None if is_steered else best - own
