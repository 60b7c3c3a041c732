"""What no healthy lane gives, and what therefore needs no reference to condemn it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from laneproof.analysis.fidelity.evidence import Evidence, Output
from laneproof.printable import plural
from laneproof.records.result import Note
from laneproof.records.scores import Scored

_ZEROS_IN_A_ROW = 8


def defects(run: Evidence, scores: Mapping[str, Scored]) -> list[Note]:
    found: defaultdict[str, list[str]] = defaultdict(list)
    for code, message in _each(run, scores):
        found[code].append(message)
    return [
        Note(code=code, message=first + (f", and {plural(len(rest), 'other')}" if rest else ""))
        for code, (first, *rest) in found.items()
    ]


def _each(run: Evidence, scores: Mapping[str, Scored]) -> Iterator[tuple[str, str]]:
    for preflight in (launch.preflight for launch in run.manifest.launches if launch.preflight):
        for finding in preflight.failures():
            if finding.detail.startswith("the grammar is ignored"):
                yield "outside_grammar", f"in preflight, {finding.detail}"
    for row in run.rows:
        for code, failure in {f.code: f for f in reversed(row.failures)}.items():
            if code == "nan_logprobs" or (row.judged and failure.class_ == "engine"):
                yield code, f"{failure.message} ({row.task}, request {row.request_number})"
    for output in run.outputs.values():
        place = f"({output.attempt.task}, request {output.attempt.request_number})"
        if _is_stuck_at_zero(output):
            yield "token_zero", f"token 0 over and over, as from NaN or zeroed logits {place}"
        # An OpenAI server may file part of its tokens elsewhere, or drop the special ones.
        if run.manifest.definitions.lane.engine != "openai" and _misspelt(output, scores):
            yield "text_differs", f"the text is not what its tokens spell {place}"


def _is_stuck_at_zero(output: Output) -> bool:
    zeros = "".join("x" if token else "0" for token in output.attempt.token_ids or ())
    return "0" * _ZEROS_IN_A_ROW in zeros


def _misspelt(output: Output, scores: Mapping[str, Scored]) -> bool:
    """White space and parts of characters depend on who decodes, so only the rest is compared."""

    def letters(text: str) -> str:
        return "".join(char for char in text if "!" <= char <= "~")

    scored = scores.get(output.key)
    if scored is None:
        return False
    spelled = letters("".join(token.text for token in scored.tokens))
    return not spelled.startswith(letters(output.attempt.text))
