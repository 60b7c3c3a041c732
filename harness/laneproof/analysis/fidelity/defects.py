"""What no healthy lane gives, and what therefore needs no reference to condemn it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from laneproof.analysis.fidelity.evidence import Evidence, Output
from laneproof.printable import plural
from laneproof.records.preflight import GRAMMAR_IGNORED
from laneproof.records.result import Note
from laneproof.records.scores import Scores

_ZEROS_IN_A_ROW = 8
# Decoders differ over spaces that part no words, and over characters that come in pieces.
_BY_DECODER = re.compile(r"(?<!\w) +| +(?!\w)| (?=n't)")
_AT_ALL = re.compile(r"[^!-~]")


def defects(run: Evidence, scores: Scores) -> list[Note]:
    found: defaultdict[str, list[str]] = defaultdict(list)
    for code, message in _each(run, scores):
        found[code].append(message)
    return [
        Note(code=code, message=first + (f", and {plural(len(rest), 'other')}" if rest else ""))
        for code, (first, *rest) in found.items()
    ]


def _each(run: Evidence, scores: Scores) -> Iterator[tuple[str, str]]:
    for preflight in (launch.preflight for launch in run.manifest.launches if launch.preflight):
        for finding in preflight.failures():
            if finding.detail.startswith(GRAMMAR_IGNORED):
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
        if run.manifest.definitions.lane.engine != "openai" and output.key in scores:
            tokens = [token.text for token in scores[output.key].tokens]
            yield from ((code, f"{said} {place}") for code, said in _against_text(output, tokens))


def _is_stuck_at_zero(output: Output) -> bool:
    zeros = "".join("x" if token else "0" for token in output.attempt.token_ids or ())
    return "0" * _ZEROS_IN_A_ROW in zeros


def _against_text(output: Output, tokens: list[str]) -> Iterator[tuple[str, str]]:
    attempt = output.attempt
    unsure = _AT_ALL if any("\ufffd" in token for token in tokens) else _BY_DECODER
    text, spelled, all_but_last = (
        unsure.sub("", "".join(parts)) for parts in (attempt.text, tokens, tokens[:-1])
    )
    met_a_stop = any(stop in attempt.text for stop in attempt.stop)
    if not (spelled.startswith(text) and (met_a_stop or text.startswith(all_but_last))):
        yield "text_differs", "the text is not what its tokens spell"
    elif attempt.finish_reason == "stop" and not met_a_stop and text != all_but_last:
        yield "no_end_token", "the output stopped with neither an end token nor a stop string"
