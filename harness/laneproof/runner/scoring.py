"""Having a reference score the tokens of stored outputs.

Scores are log-probabilities before any mask or penalty. Where they cannot show what a lane should
have chosen, the reference is asked to choose that one token itself.
"""

import math
import time
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

from laneproof.definitions.derived import in_words
from laneproof.definitions.files import shown
from laneproof.definitions.grammar import Grammar
from laneproof.definitions.task import Sampling
from laneproof.engines.failures import with_retries
from laneproof.engines.protocol import Engine, Rendered, Request
from laneproof.errors import DefinitionError
from laneproof.grammar.choices import Choice, choices
from laneproof.printable import quote
from laneproof.records.attempt import Attempt
from laneproof.records.base import finite
from laneproof.records.manifest import gives_logits
from laneproof.records.scores import (
    TOP_K,
    ControlScores,
    Scored,
    ScoredToken,
    TopLogprob,
    depth_for,
    output_key,
)
from laneproof.records.store import RunStore, StoredRun
from laneproof.runner.batches import Output, scored_in_batches
from laneproof.runner.context import Observer
from laneproof.runner.prompts import shared_length
from laneproof.worker.wire import TokenScore

_SHOWN_TOKENS = 4
_DECIMALS = 7
_LARGEST_LOGIT, _SMALL_LOGIT = 50, 5
_LEEWAY = 1.06  # of the penalty, which at a usual logit moves a token by a nat or so
_MOST_REFINEMENTS, _MOST_REPEATS_CHECKED = 8, 4


def penalty_reach(factor: float) -> float:
    """The most nats by which a repetition penalty moves a token. It scales the token's logit."""
    return _LARGEST_LOGIT * (max(factor, 1 / factor) - 1)


class Penalty:
    """A repetition penalty, at one step of an output."""

    def __init__(self, factor: float, prompt_ids: Iterable[int]) -> None:
        self.factor, self.seen = factor, set(prompt_ids)

    def favours(self, token: int, other: int) -> bool:
        is_seen = token in self.seen
        return self.factor != 1 and is_seen != (other in self.seen) and is_seen == (self.factor < 1)

    def least_gap(self, gap: float, token: int, other: int) -> float:
        """What must be left, after the penalty, of the `gap` by which `other` is the likelier."""
        if self.favours(token, other):
            return gap - penalty_reach(self.factor)
        return gap / max(self.factor, 1 / self.factor) if other in self.seen else gap

    def kinder_to(self, token: int) -> float:
        return self.factor / _LEEWAY if token in self.seen else self.factor * _LEEWAY


class Scorer:
    """Keeps the scores in the reference's own run. Identical outputs are scored once."""

    def __init__(self, engine: Engine, store: RunStore, observer: Observer) -> None:
        self._engine, self._store, self._observer = engine, store, observer
        self._render = lru_cache(64)(engine.render)
        self._texts: dict[int, str] = {}
        self._done = {scored.key for scored in store.scores()}
        self._penalizes_context = store.manifest().definitions.lane.traits.penalizes_prompt

    def score_run(self, run: StoredRun, skip: Container[str], *, runners_up: bool) -> None:
        if gives_logits(self._store.manifest()):
            raise DefinitionError("a reference must give log-probabilities; drop its logprobs_mode")
        self._refuse_another_tokenizer(run)
        grammars = {task.name: task.grammar for task in run.manifest().definitions.tasks}
        counts_prompt = run.manifest().definitions.lane.traits.penalizes_prompt
        outputs = self._unscored(run, skip)
        for output, scores, spent_s in scored_in_batches(outputs, self._score, self._engine.info):
            attempt = output.attempt
            self._observer.doing(f"scoring output {len(self._done) + 1}")
            grammar = grammars.get(attempt.task) if attempt.grammar else None
            keeps_all = runners_up or not attempt.sampling.greedy
            factor = attempt.sampling.repetition_penalty if attempt.sampling.greedy else 1
            penalty = Penalty(factor, output.prompt_ids if counts_prompt else ())
            scored = self._scored(output, scores, spent_s, grammar, penalty, keeps_all)
            self._store.append_scores(scored)
            self._done.add(scored.key)

    def _unscored(self, run: StoredRun, skip: Container[str]) -> Iterator[Output]:
        seen, room = set(), self._engine.info.context_length
        for attempt in run.attempts():
            key = output_key(attempt)
            if attempt.token_ids is not None and key not in seen and key not in skip:
                seen.add(key)
                prompt_ids = self._same_prompt(run, attempt)  # even if another run gave it too
                output = Output(attempt, prompt_ids)
                # The verdict says so, and what follows in the run may yet show a fault.
                is_too_long = attempt.part and output.length > (room or math.inf)
                if key not in self._done and not is_too_long:
                    yield output

    def as_a_control(
        self,
        outputs: Iterable[Attempt],
        line: Callable[..., ControlScores],
        reference: RunStore,
        score: Callable[[list[int], list[int]], list[TokenScore]] | None = None,
    ) -> None:
        """Adds lines to the `reference`'s scores. `line` knows all but the output."""
        score = score or partial(self._engine.score, top_k=1)
        self._refuse_another_tokenizer(reference)
        for output, scores, elapsed_s in scored_in_batches(
            (Output(attempt, self._same_prompt(reference, attempt)) for attempt in outputs),
            lambda output: score(output.prompt_ids, output.token_ids),
            self._engine.info,
        ):
            logprobs = [_stored(each.logprob) if each.exact else None for each in scores]
            attempt = output.attempt
            control = line(of=output_key(attempt), scenario=attempt.scenario, logprobs=logprobs)
            key = f"{control.of}/{control.identity}"
            reference.append_scores(
                Scored(key=key, tokens=[], elapsed_s=elapsed_s, control=control)
            )

    def _score(self, output: Output) -> list[TokenScore]:
        depth = depth_for(output.attempt.sampling, self._engine.info.capabilities.top_logprobs)
        ids = output.token_ids
        return self._engine.score(output.prompt_ids, ids, depth) if ids else []

    def _scored(
        self,
        output: Output,
        scores: list[TokenScore],
        spent_s: float,
        grammar: Grammar | None,
        penalty: Penalty,
        keeps_all: bool,
    ) -> Scored:
        clock, attempt, ids = time.perf_counter(), output.attempt, output.token_ids
        is_penalized = attempt.sampling.repetition_penalty != 1
        kept = [
            [(i, p) for i, p in s.top if keeps_all or is_penalized or p > s.logprob] for s in scores
        ]
        self._learn([*ids, *(i for top in kept for i, _ in top)])
        tokens = list(map(self._scored_token, ids, scores, kept))
        if grammar or is_penalized or attempt.prompt.conversation:
            tokens = list(self._with_choices(attempt, output.prompt_ids, grammar, penalty, tokens))
        return Scored(
            key=output_key(attempt),
            tokens=tokens
            if keeps_all
            else [t.model_copy(update={"runners_up": []}) for t in tokens],
            saw_nan=any(math.isnan(score.logprob) for score in scores),
            elapsed_s=spent_s + time.perf_counter() - clock,
        )

    def _scored_token(
        self, token: int, score: TokenScore, top: list[tuple[int, float]]
    ) -> ScoredToken:
        listed, own = [i for i, _ in score.top], score.logprob
        return ScoredToken(
            text=self._texts[token],
            logprob=_stored(own),
            exact=score.exact,
            likelier=[self._top_logprob(i, p) for i, p in top if p > own],
            runners_up=[self._top_logprob(i, p) for i, p in top if p <= own and i != token],
            rank=None if token in listed else score.rank or len(listed) + 1,
            alone=len(listed) < 2,
        )

    def _with_choices(
        self,
        attempt: Attempt,
        prompt_ids: list[int],
        grammar: Grammar | None,
        penalty: Penalty,
        tokens: list[ScoredToken],
    ) -> Iterator[ScoredToken]:
        """The tokens, with the reference's own choice wherever their scores leave a doubt."""
        ids = attempt.token_ids or []
        least_reach = _SMALL_LOGIT * (1 - _LEEWAY / penalty.factor)
        repeats_left = _MOST_REPEATS_CHECKED
        each = choices(grammar, attempt, [token.text for token in tokens])
        for index, (own, token, choice) in enumerate(zip(ids, tokens, each, strict=True)):
            if choice and not (choice.forced or token.alone):
                allowed = (other for other in token.likelier if choice.allows(other.text))
                first = next(allowed, None)
                is_hidden = first is None and not token.is_listed
                is_excused = first is not None and any(
                    penalty.favours(own, other.id) for other in [first, *allowed]
                )
                # A repeat that the penalty should have stopped shows a lane that ignores it.
                is_close = repeats_left > 0 and any(
                    penalty.favours(other.id, own) and token.logprob - other.logprob < least_reach
                    for other in token.runners_up
                    if least_reach > 0 and choice.allows(other.text)
                )
                repeats_left -= is_close
                if is_hidden or is_excused or is_close:
                    context = replace(
                        self._render(attempt.prompt), text=None, token_ids=prompt_ids + ids[:index]
                    )
                    token = self._put_to_the_reference(context, own, token, choice, penalty)
            yield token
            penalty.seen.add(own)

    def _put_to_the_reference(
        self, context: Rendered, own: int, token: ScoredToken, choice: Choice, penalty: Penalty
    ) -> ScoredToken:
        factor = penalty.kinder_to(own) if penalty.factor != 1 else 1
        if factor != 1 and not self._penalizes_context:  # the output so far goes in as a prompt
            return token.model_copy(update={"confirmed": False})
        chosen = self._choose(context, choice, Sampling(repetition_penalty=factor))
        if chosen is None or penalty.favours(own, chosen) or penalty.favours(chosen, own):
            return token.model_copy(update={"confirmed": False})
        likelier = token.likelier
        if chosen != own and all(other.id != chosen for other in likelier):
            (score,) = self._engine.score(context.token_ids or [], [chosen], TOP_K)
            if not score.exact:  # so how much likelier it is cannot be told
                return token.model_copy(update={"confirmed": False})
            if score.logprob > token.logprob:
                likelier = [*likelier, self._top_logprob(chosen, score.logprob)]
        return token.model_copy(update={"confirmed": True, "likelier": likelier})

    def _choose(self, context: Rendered, choice: Choice, sampling: Sampling) -> int | None:
        """The reference's best among the tokens that `choice` allows."""
        refuted: list[str] = []
        for _ in range(_MOST_REFINEMENTS):
            pattern = choice.pattern(refuted)
            if choice.constrained and pattern is None:
                return None
            grammar = Grammar(name="one token", kind="regex", text=pattern) if pattern else None
            request = Request(context, 1, sampling, grammar=grammar)
            ids = with_retries(partial(self._engine.generate, request)).token_ids
            if not ids:
                return None
            self._learn(ids)
            if choice.allows(text := self._texts[ids[0]]):
                return ids[0]
            if text in refuted:
                return None
            refuted.append(text)
        return None

    def _top_logprob(self, token: int, logprob: float) -> TopLogprob:
        return TopLogprob(id=token, text=self._texts[token], logprob=_stored(logprob))

    def _learn(self, token_ids: Iterable[int]) -> None:
        if new := sorted(set(token_ids) - self._texts.keys()):
            self._texts.update(zip(new, self._engine.decode_tokens(new), strict=True))

    def _refuse_another_tokenizer(self, run: StoredRun) -> None:
        launch, ours = run.manifest().last_started(), self._engine.info.tokenizer_sha256
        theirs = launch.engine.tokenizer_sha256 if launch and launch.engine else None
        if ours and theirs and ours != theirs:
            raise DefinitionError(
                f"{shown(run.folder)}: its tokenizer is not the reference's, so the reference "
                "cannot score its tokens; choose a reference with the same model",
                code="tokenizers_differ",
            )

    def _same_prompt(self, run: StoredRun, attempt: Attempt) -> list[int]:
        ours, theirs = self._render(attempt.prompt).token_ids or [], attempt.prompt_token_ids
        if theirs == ours or (theirs is None and attempt.prompt_tokens == len(ours)):
            return ours
        if theirs is None:
            how = f"it counted {attempt.prompt_tokens} tokens, and the reference has {len(ours)}"
        else:
            at = shared_length(ours, theirs)
            expected = quote("".join(self._engine.decode_tokens(ours[at : at + _SHOWN_TOKENS])))
            how = f"they part at token {at}, where the reference has {expected}"
        raise DefinitionError(
            f"{shown(run.folder)}: a prompt of {in_words(attempt.task)} is not the reference's: "
            f"{how}. "
            "Both lanes need the same tokenizer and chat template",
            code="prompts_differ",
        )


def _stored(logprob: float) -> float:
    return round(finite(logprob), _DECIMALS)
