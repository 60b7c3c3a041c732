"""Judging outputs that the reference has not scored, by the scores of others with the same prompt.

Those hold as far as the first token that departs from them, and for that token too.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from laneproof.fidelity.evidence import AuditedOutput, Evidence
from laneproof.fidelity.tokens import Comparisons, compare_tokens
from laneproof.keys import key_of
from laneproof.records.attempt import Attempt
from laneproof.records.scores import TOP_K, Scored, ScoredToken, Scores, TopLogprob, output_key
from laneproof.runner.prompts import shared_length

_WORD = re.compile(r"\s*(?:\w+|\W)?")

_Path = tuple[list[int], list[ScoredToken]]


def compare_to_departures(
    run: Evidence,
    scores: Scores,
    theirs: Mapping[str, AuditedOutput],
    others: Iterable[Attempt] = (),
) -> tuple[Comparisons, Scores]:
    """As `compare_tokens`, but an unscored output is judged as far as `theirs` and `others` reach.

    It stays unaudited, so this can only fail a lane. The scores that come back are for showing it.
    """
    comparisons = compare_tokens([run], scores, theirs)
    unscored = {i: o for i, o in run.outputs.items() if o.key not in scores and i not in theirs}
    paths = defaultdict(list)
    for attempt in [*(output.attempt for output in theirs.values()), *others] if unscored else ():
        if attempt.token_ids and (scored := scores.get(output_key(attempt))):
            paths[_asked(attempt)].append((attempt.token_ids, scored.tokens))
    judged, shown = {}, dict(scores)
    for identity, output in unscored.items() if paths else ():
        if known := _beginning(output.attempt, paths[_asked(output.attempt)]):
            begun = replace(run, outputs={identity: _cut(output, len(known))})
            partial = {output.key: Scored(key=output.key, tokens=known, elapsed_s=0)}
            for token in compare_tokens([begun], partial, {}).tokens:
                judged[id(output), token.index] = replace(token, output=output)
            shown[output.key] = Scored(key=output.key, tokens=_whole(output, known), elapsed_s=0)
    if judged:
        comparisons.tokens = [judged.get((id(t.output), t.index), t) for t in comparisons.tokens]
    return comparisons, shown


def _asked(attempt: Attempt) -> tuple[object, ...]:
    return key_of(attempt.prompt), *(attempt.prompt_token_ids or ())


def _beginning(attempt: Attempt, paths: list[_Path]) -> list[ScoredToken]:
    if not (paths and (ids := attempt.token_ids)):
        return []
    path, known = max(paths, key=lambda each: shared_length(ids, each[0]))
    tokens = known[: (shared := shared_length(ids, path))]
    if shared < min(len(ids), len(known)):
        tokens.append(_instead(known[shared], path[shared], ids[shared], _rest(attempt, tokens)))
    return tokens


def _rest(attempt: Attempt, tokens: list[ScoredToken]) -> str:
    return attempt.text[sum(len(token.text) for token in tokens) :]


def _instead(step: ScoredToken, scored_id: int, token_id: int, rest: str) -> ScoredToken:
    """The score of another token at that step. One outside the top is at most the last in it."""
    top = [*step.likelier, *step.runners_up]
    if step.exact and len(step.likelier) < TOP_K - 1:
        top.insert(
            len(step.likelier), TopLogprob(id=scored_id, text=step.text, logprob=step.logprob)
        )
    listed = next((other for other in top if other.id == token_id), None)
    # Any that follow the first TOP_K may have been asked for singly, and so bound nothing.
    logprob = listed.logprob if listed else min((o.logprob for o in top[:TOP_K]), default=0.0)
    word = _WORD.match(rest)
    return ScoredToken(
        text=listed.text if listed else word[0] if word else "",
        logprob=logprob,
        exact=listed is not None,
        likelier=[other for other in top if other.logprob > logprob],
    )


def _cut(output: AuditedOutput, length: int) -> AuditedOutput:
    """Its text stays whole, for a grammar to follow."""
    ids, logprobs = output.attempt.token_ids or [], output.logprobs
    return replace(
        output,
        attempt=output.attempt.model_copy(update={"token_ids": ids[:length]}),
        logprobs=logprobs[:length] if logprobs and len(logprobs) == len(ids) else None,
    )


def _whole(output: AuditedOutput, known: list[ScoredToken]) -> list[ScoredToken]:
    """The first token past the known ones takes all the rest of the text."""
    texts = [_rest(output.attempt, known), *[""] * len(output.attempt.token_ids or ())]
    rest = (ScoredToken(text=text, logprob=0, exact=False) for text in texts)
    return [*known, *rest][: len(texts) - 1]
