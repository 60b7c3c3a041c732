"""Having a reference score the tokens of stored outputs."""

import math
import time
from collections.abc import Container, Iterable
from functools import lru_cache

from laneproof.definitions.files import shown
from laneproof.engines.protocol import Engine
from laneproof.errors import DefinitionError
from laneproof.printable import quote
from laneproof.records.attempt import Attempt
from laneproof.records.base import finite
from laneproof.records.manifest import gives_logits
from laneproof.records.scores import TOP_K, Scored, ScoredToken, TopLogprob, output_key
from laneproof.records.store import RunStore, StoredRun
from laneproof.runner.context import Observer

_SHOWN_TOKENS = 4


class Scorer:
    """Keeps the scores in the reference's own run. Identical outputs are scored once."""

    def __init__(self, engine: Engine, store: RunStore, observer: Observer) -> None:
        self._engine, self._store, self._observer = engine, store, observer
        self._render = lru_cache(64)(engine.render)
        self._texts: dict[int, str] = {}
        self._done: set[str] = set()

    def score_run(self, run: StoredRun, skip: Container[str], *, runners_up: bool) -> None:
        if gives_logits(self._store.manifest()):
            raise DefinitionError("a reference must give log-probabilities; drop its logprobs_mode")
        self._refuse_another_tokenizer(run)
        for attempt in run.attempts():
            key = output_key(attempt)
            if attempt.token_ids is not None and key not in self._done and key not in skip:
                self._observer.doing(f"scoring output {len(self._done) + 1}")
                prompt_ids = self._same_prompt(run, attempt)
                scored = self._score(key, prompt_ids, attempt.token_ids, runners_up)
                self._store.append_scores(scored)
                self._done.add(key)

    def _score(
        self, key: str, prompt_ids: list[int], token_ids: list[int], runners_up: bool
    ) -> Scored:
        clock = time.perf_counter()
        scores = self._engine.score(prompt_ids, token_ids, TOP_K) if token_ids else []
        kept = [[(i, p) for i, p in s.top if runners_up or p > s.logprob] for s in scores]
        self._learn([*token_ids, *(i for top in kept for i, _ in top)])
        tokens = [
            ScoredToken(
                text=self._texts[token],
                logprob=finite(score.logprob),
                exact=score.exact,
                likelier=[self._top_logprob(i, p) for i, p in top if p > score.logprob],
                runners_up=[
                    self._top_logprob(i, p) for i, p in top if p <= score.logprob and i != token
                ],
            )
            for token, score, top in zip(token_ids, scores, kept, strict=True)
        ]
        saw_nan = any(math.isnan(score.logprob) for score in scores)
        return Scored(
            key=key, tokens=tokens, saw_nan=saw_nan, elapsed_s=time.perf_counter() - clock
        )

    def _top_logprob(self, token: int, logprob: float) -> TopLogprob:
        return TopLogprob(id=token, text=self._texts[token], logprob=finite(logprob))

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
            pairs = enumerate(zip(ours, theirs, strict=False))
            at = next((i for i, (a, b) in pairs if a != b), min(len(ours), len(theirs)))
            expected = quote("".join(self._engine.decode_tokens(ours[at : at + _SHOWN_TOKENS])))
            how = f"they part at token {at}, where the reference has {expected}"
        raise DefinitionError(
            f"{shown(run.folder)}: task {attempt.task}: its prompt is not the reference's: {how}. "
            "Both lanes need the same tokenizer and chat template",
            code="prompts_differ",
        )
