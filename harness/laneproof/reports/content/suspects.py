"""The outputs that an audit has most against, token by token."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from laneproof.fidelity.evidence import Evidence, Output, request_key
from laneproof.fidelity.records import FAILING_VERDICTS, Fidelity
from laneproof.fidelity.tokens import TokenComparison, read
from laneproof.printable import quote
from laneproof.records.scores import Scores
from laneproof.reports.content.excerpts import excerpt, some_of
from laneproof.reports.content.runs import OpenRun
from laneproof.reports.document import Passage, Piece, Section, Style

_MOST_ACCUSED, _MOST_TIES, _MOST_REMARKS = 16, 3, 3
_GROSS_NATS = 5

Suspect = tuple[str, str | None, str | None]
"""An output's task, case and token hash."""


class Suspects:
    def __init__(
        self,
        candidate: Evidence,
        references: Sequence[Evidence],
        scores: Scores,
        found: Fidelity,
        *,
        strict: bool = False,
    ) -> None:
        """With `strict`, a token over the floor accuses its output whatever the verdict."""
        self._scores, self._limits = scores, found.noise_floor.limits
        self._theirs = {request_key(o.attempt): o for r in references for o in r.outputs.values()}
        marked: defaultdict[int, dict[int, TokenComparison]] = defaultdict(dict)
        for reading in read([candidate], scores, {}).tokens:
            if self._style(reading) != "plain":
                marked[id(reading.output)][reading.index] = reading
        worst = [(max(own.values(), key=_weight), own) for own in marked.values()]
        self._ranked = sorted(worst, key=lambda pair: _weight(pair[0]), reverse=True)
        accusing = strict or found.fidelity in FAILING_VERDICTS
        self._accused = [pair for pair in self._ranked if accusing and self._is_over(pair[0])]

    def accused(self) -> set[Suspect]:
        attempts = (worst.output.attempt for worst, _ in self._accused)
        return {(attempt.task, attempt.case, attempt.token_sha256) for attempt in attempts}

    def section(self, run: OpenRun) -> Section:
        shown = self._accused[:_MOST_ACCUSED] or self._ranked[:_MOST_TIES]
        count = len(self._accused or self._ranked)
        return Section(
            "Suspect outputs" if self._accused else "Closest calls",
            [self._passage(run, worst.output, marked) for worst, marked in shown],
            f"{some_of(len(shown), count, 'output')}, worst first. A token is shaded by its "
            "margin: how much likelier the reference finds the token that it expected. "
            f"Up to {self._limits['margin']:.2g} nats is noise.",
        )

    def _is_over(self, reading: TokenComparison) -> bool:
        return reading.margin > self._limits["margin"] or self._differs(reading)

    def _differs(self, reading: TokenComparison) -> bool:
        return (reading.difference or 0) > self._limits["difference"]

    def _style(self, reading: TokenComparison) -> Style:
        if reading.margin > self._limits["margin"]:
            return "strong" if reading.margin > _GROSS_NATS else "clear"
        return "faint" if reading.margin or self._differs(reading) else "plain"

    def _passage(
        self, run: OpenRun, output: Output, marked: Mapping[int, TokenComparison]
    ) -> Passage:
        texts = [token.text for token in self._scores[output.key].tokens]
        pieces = [*map(Piece, texts)]
        for index, reading in marked.items():
            expected = reading.expected.text if reading.expected else None
            pieces[index] = Piece(texts[index], self._style(reading), _said(reading), expected)
        worst = sorted(marked.values(), key=_weight, reverse=True)[:_MOST_REMARKS]
        remarks = [f"token {r.index}, {quote(texts[r.index])}: {_said(r)}" for r in worst]
        prefill, beside = Piece(output.attempt.prompt.prefill, "given"), None
        if other := self._theirs.get(request_key(output.attempt)):
            beside = Passage("The reference wrote", excerpt([prefill, Piece(other.attempt.text)]))
        return Passage(run.place(output.attempt), excerpt([prefill, *pieces]), remarks, beside)


def _weight(reading: TokenComparison) -> tuple[float, float]:
    return reading.margin, reading.difference or 0


def _said(reading: TokenComparison) -> str:
    if reading.expected:
        expected = quote(reading.expected.text)
        return f"the reference expected {expected}, by {reading.margin:.3g} nats"
    return f"the lanes' log-probabilities differ by {reading.difference:.3g} nats"
