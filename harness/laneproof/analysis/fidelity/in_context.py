"""A token with the text around it, as a verdict shows it."""

from laneproof.analysis.fidelity import side_by_side
from laneproof.analysis.fidelity.evidence import Evidence, Output
from laneproof.analysis.fidelity.readings import Reading
from laneproof.records.fidelity import TokenInContext
from laneproof.records.scores import Scores

_CONTEXT_CHARACTERS = 40


def first_difference(
    candidate: Evidence, reference: Evidence, flipped: list[Reading], scores: Scores
) -> TokenInContext | None:
    if not (parting := side_by_side.first_parting(candidate, reference)):
        return None
    output, other, index = parting
    margin = next((r.margin for r in flipped if r.output is output and r.index == index), 0.0)
    return _in_context(output, index, _texts(other, scores)[index], margin, scores)


def suspect(reading: Reading, scores: Scores) -> TokenInContext:
    expected = reading.expected.text if reading.expected else None
    return _in_context(reading.output, reading.index, expected, reading.margin, scores)


def _texts(output: Output, scores: Scores) -> list[str]:
    if scored := scores.get(output.key):
        return [token.text for token in scored.tokens]
    return [f"<{token}>" for token in output.attempt.token_ids or ()]


def _in_context(
    output: Output, index: int, expected: str | None, margin: float, scores: Scores
) -> TokenInContext:
    attempt, texts = output.attempt, _texts(output, scores)
    return TokenInContext(
        **attempt.model_dump(include={"task", "case", "launch", "request_number"}),
        index=index,
        before="".join([attempt.prompt.prefill, *texts[:index]])[-_CONTEXT_CHARACTERS:],
        token=texts[index],
        after="".join(texts[index + 1 :])[:_CONTEXT_CHARACTERS],
        expected=expected,
        margin=margin,
    )
