"""What every report says of fidelity: the verdict, its signals, and the tokens it rests on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

from laneproof.fidelity.departures import compare_to_departures
from laneproof.fidelity.evidence import AuditedOutput, Evidence, request_key
from laneproof.fidelity.records import (
    FAILING_VERDICTS,
    Fidelity,
    NoiseFloor,
    Side,
    Signal,
    TokenInContext,
)
from laneproof.fidelity.tokens import TokenComparison
from laneproof.metrics.rows import place_of
from laneproof.printable import plural, quote, visible
from laneproof.records.scores import Scores
from laneproof.reports.document import (
    Badge,
    Dot,
    Fact,
    Facts,
    Levels,
    Passage,
    Piece,
    Plot,
    Section,
    Style,
    Table,
    TableRow,
    badge,
)
from laneproof.reports.formats.text import figure
from laneproof.reports.sections.account import what_passed
from laneproof.reports.sections.attempts import OutputId, describe_lane
from laneproof.reports.sections.outputs import excerpt, some_of
from laneproof.reports.stored import OpenRun, StoredAudit

_SIGNALS: dict[Signal, str] = {
    "margin": "worst margin",
    "mean_margin": "mean margin",
    "difference": "worst difference",
    "mean_difference": "mean difference",
    "self_gap": "below own best",
}
_MOST_FAILING, _MOST_TIES, _MOST_REMARKS = 16, 3, 3
_BEFORE, _AFTER = 28, 16
_GROSS_NATS, _MILLION_NATS = 5, math.log(1e6)
_STRETCHES = 60


def fidelity_badge(found: Fidelity) -> Badge:
    verdict = badge(found.fidelity)
    return badge("not identical") if verdict.tone == "good" and not found.passed else verdict


def reasons_for(found: Fidelity) -> list[str]:
    return [reason.message for reason in found.reasons] or [what_passed(found)]


def fidelity_figures(found: Fidelity) -> Iterator[tuple[str, str]]:
    yield "free tokens audited", f"{found.coverage.free_tokens:,}"
    if found.coverage.sampled_tokens:
        yield "sampled tokens audited", f"{found.coverage.sampled_tokens:,}"
    if (margin := found.signals["margin"]) is not None:
        yield (
            f"nats, the worst margin (limit {figure(found.noise_floor.limits['margin'])})",
            figure(margin),
        )
    if found.speed_ratio:
        yield "the reference's speed", f"{found.speed_ratio.ratio:.2f}×"


def fidelity_section(found: Fidelity) -> Section:
    """The two lanes, how much was audited, and each signal against the noise floor."""
    floor, causes = found.noise_floor, {reason.code for reason in found.reasons}
    lanes = Facts(
        [
            ("candidate", _lane(found.candidate)),
            *_differences(found),
            *_coverage(found),
            *_noise(found),
            *_power(found),
        ]
    )
    if all(level is None for level in found.signals.values()):
        return Section("Fidelity", [lanes], is_verbose=True)
    ours = [Badge(figure(v), "bad") if k in causes else figure(v) for k, v in found.signals.items()]
    rows = [
        TableRow(["lane", *ours]),
        TableRow(["reference", *(figure(floor.reference_signals[k]) for k in found.signals)]),
        TableRow(
            ["limit", *(figure(floor.limits[k]) for k in found.signals)], [floor_caveat(floor)]
        ),
    ]
    return Section(
        "Fidelity",
        [lanes, Table(["in nats", *(_SIGNALS[k] for k in found.signals)], rows)],
        is_verbose=True,
    )


def floor_caveat(floor: NoiseFloor) -> str:
    counted = sum(not control.left_out for control in floor.controls)
    source = plural(counted, "control") if counted else "the reference's own output"
    return f"the noise was measured by {source}; a smaller fault cannot be seen"


def noise_section(found: Fidelity) -> Section:
    """The lane beside the controls."""
    floor = found.noise_floor
    if not (floor.lane_level and floor.passing_level and floor.controls):
        return Section("Noise", [])
    levels = [("the lane", floor.lane_level, fidelity_badge(found))]
    others = [("the reference's own output", floor.reference_level, None)]
    others += [(c.name, c.level, None) for c in floor.controls if not c.left_out]
    left_out = [(c.name, c.level, badge("left out")) for c in floor.controls if c.left_out]
    shown = [(name, level, mark) for name, level, mark in [*levels, *others, *left_out] if level]
    return Section(
        "Noise",
        [Levels(shown, "nats", floor.passing_level, "the healthy band")],
        "How far a token's log-odds usually lie from the reference's. A control is the reference "
        "with one harmless change, so it shows how far a healthy lane lies.",
    )


def coverage_section(found: Fidelity) -> Section:
    if not ((own := found.coverage.conditions) and (reach := found.coverage.longest_context)):
        return Section("Coverage", [])
    lengths = [
        ("longest context audited", reach, None),
        ("longest answer", own.longest_answer, None),
    ]
    limit = own.context_limit
    facts: list[Fact] = [(Badge("ran", "good"), f"{name}: {n}") for name, n in own.seen.items()]
    for name, why in own.unseen.items():
        facts.append((badge("not covered"), f"{name}: {why.partition(':')[0]}"))
    return Section(
        "Coverage",
        [
            *([Levels(lengths, "tokens", limit, "the lane's context")] if limit else []),
            Facts([*facts, ("sampling", " and ".join(own.sampling))]),
        ],
        "A feature counts only if the engine's counters, or the timing of its streams, show it.",
    )


def _noise(found: Fidelity) -> Iterator[Fact]:
    for number, control in enumerate(found.noise_floor.controls):
        said = f"left out, because {control.left_out}" if control.left_out else "counts"
        yield "" if number else "controls", f"{control.name}, {figure(control.level)} nats: {said}"


def _power(found: Fidelity) -> Iterator[Fact]:
    if not ((power := found.power) and found.signals["margin"] is not None):
        return
    said = [f"one stray token is caught {math.floor(100 * power.stray_token)}% of the time"]
    if power.bit_identical:
        said.append("the lanes' log-probabilities are the same to the bit")
    elif power.smallest_shift:
        said.append(f"a broad shift shows from {power.smallest_shift:.1f} times the noise")
    if power.false_refusal is not None:
        said.append(f"a healthy lane is refused at most {power.false_refusal:.1%} of the time")
    yield from (("" if number else "power", each) for number, each in enumerate(said))


def tokens_over_the_floor(found: Fidelity, most: int) -> list[TokenInContext]:
    return [t for t in found.worst_tokens if t.margin > found.noise_floor.margin_in(t.scenario)][
        :most
    ]


def token_facts(label: str, tokens: Iterable[TokenInContext]) -> Iterator[Fact]:
    for number, token in enumerate(tokens):
        place = f"{place_of(token)}, token {token.index}"
        context = f"{token.before[-_BEFORE:]}[{token.token}]{token.after[:_AFTER]}"
        yield "" if number else label, f"{place}:  ...{visible(context)}..."
        if token.expected is None:
            continue
        expected = quote(token.expected)
        if token.margin:
            said = f"by {token.margin:.3g} nats{_odds(token.margin)}"
            yield "", f"  the reference expected {expected}, {said}"
        else:
            yield "", f"  near tie: the reference chose {expected}, and rates this token as likely"


def _odds(margin: float) -> str:
    odds = math.exp(min(margin, _MILLION_NATS))
    times = "over a million" if margin > _MILLION_NATS else figure(float(f"{odds:.2g}"))
    return f" ({times} times as likely)" * (odds >= 1.05)


def _lane(side: Side) -> str:
    accepted = side.attempts - side.rejected_attempts
    delivered = f"; its checks accepted {accepted} of {side.attempts}" if side.attempts else ""
    return describe_lane(side.runtime) + delivered


def _differences(found: Fidelity) -> Iterator[Fact]:
    if found.reference is None:
        return
    yield "reference", _lane(found.reference)
    agreed = [
        f"{level} {a.equal}/{a.compared}" for level, a in found.hash_agreement.items() if a.compared
    ]
    if agreed and found.reference.attempts:
        yield "hashes", f"equal for {', '.join(agreed)}"


def _coverage(found: Fidelity) -> Iterator[Fact]:
    seen = found.coverage
    if seen.forced_share is not None:
        outputs = plural(seen.outputs - seen.unaudited_outputs, "distinct output")
        yield (
            "audited",
            (f"{seen.judged()} in {outputs}; grammars forced {seen.forced_share:.0%}"),
        )


class AuditedTokens:
    """The outputs in which an audit found the largest margins, token by token."""

    def __init__(
        self,
        candidate: Evidence,
        references: Sequence[Evidence],
        scores: Scores,
        found: Fidelity,
        *,
        strict: bool = False,
    ) -> None:
        """With `strict`, a token over the floor fails its output whatever the verdict."""
        self.found = found
        self._limits, own = (
            found.noise_floor.limits,
            (o for r in references for o in r.outputs.values()),
        )
        compared, self._scores = compare_to_departures(
            candidate, scores, {}, (o.attempt for o in own)
        )
        self._theirs = {request_key(o.attempt): o for r in references for o in r.outputs.values()}
        self._judged = [token for token in compared.tokens if token.role in ("free", "sampled")]
        marked: defaultdict[int, dict[int, TokenComparison]] = defaultdict(dict)
        for token in compared.tokens:
            if self._style(token) != "plain":
                marked[id(token.output)][token.index] = token
        worst = [(max(own.values(), key=_weight), own) for own in marked.values()]
        self._ranked = sorted(worst, key=lambda pair: _weight(pair[0]), reverse=True)
        fails = strict or found.fidelity in FAILING_VERDICTS
        self._failing = [pair for pair in self._ranked if fails and self._is_over(pair[0])]

    @classmethod
    def of(cls, audit: StoredAudit) -> Self:
        return cls(audit.candidate, audit.references, audit.scores, audit.found)

    def failing(self) -> set[OutputId]:
        attempts = (worst.output.attempt for worst, _ in self._failing)
        return {(attempt.task, attempt.case, attempt.token_sha256) for attempt in attempts}

    def section(self, run: OpenRun) -> Section:
        shown = self._failing[:_MOST_FAILING] or self._ranked[:_MOST_TIES]
        count = len(self._failing or self._ranked)
        return Section(
            "Suspect outputs" if self._failing else "Closest calls",
            [self._passage(run, worst.output, marked) for worst, marked in shown],
            f"{some_of(len(shown), count, 'output')}, worst first. A token is shaded by its "
            "margin: how much likelier the reference finds the token that it expected. "
            f"Up to {self._limits['margin']:.2g} nats is noise.",
        )

    def along_the_context(self) -> Section:
        """On a logarithmic scale, since most requests are short."""
        lengths = [token.context for token in self._judged]
        if len(set(lengths)) < 2:
            return Section("", [])
        least, most = max(min(lengths), 1), max(lengths)

        def place(context: int) -> float:
            return math.log(max(context, least) / least) / math.log(max(most / least, 1.01))

        stretches = defaultdict(list)
        for token in self._judged:
            stretches[round(_STRETCHES * place(token.context))].append(token)
        worsts = [max(own, key=_weight) for own in stretches.values()]
        fails = self.found.fidelity in FAILING_VERDICTS
        dots = [
            Dot(
                place(token.context),
                token.margin,
                "bad" if fails and self._stands_out(token) else "plain",
                f"{token.margin:.3g} nats, {token.context:,} tokens in",
            )
            for token in worsts
        ]
        marks = {round(least * (most / least) ** (step / 4)) for step in range(5)}
        worst = max(worsts, key=_weight)
        said = f"The largest is {worst.margin:.3g} nats, {worst.context:,} tokens in."
        caption = f"Tokens of context, from {least:,} to {most:,}. {said * bool(worst.margin)}"
        ticks = [(place(mark), f"{mark:,}") for mark in sorted(marks)]
        return Section(
            "Margins along the context",
            [Plot(dots, ticks, "nats", caption.strip(), self._limits["margin"])],
            "Each dot is the worst margin in a stretch of the context: how much likelier the "
            "reference found another token. A fault of long contexts rises to the right.",
        )

    def _is_over(self, token: TokenComparison) -> bool:
        return self._stands_out(token) or self._differs(token)

    def _stands_out(self, token: TokenComparison) -> bool:
        return token.margin > self.found.noise_floor.margin_in(token.output.attempt.scenario)

    def _differs(self, token: TokenComparison) -> bool:
        return (token.difference or 0) > self._limits["difference"]

    def _style(self, token: TokenComparison) -> Style:
        if self._stands_out(token):
            return "strong" if token.margin > _GROSS_NATS else "clear"
        return "faint" if token.margin or self._differs(token) else "plain"

    def _passage(
        self, run: OpenRun, output: AuditedOutput, marked: Mapping[int, TokenComparison]
    ) -> Passage:
        texts = [token.text for token in self._scores[output.key].tokens]
        pieces = [*map(Piece, texts)]
        for index, token in marked.items():
            expected = token.expected.text if token.expected else None
            pieces[index] = Piece(texts[index], self._style(token), _said(token), expected)
        worst = sorted(marked.values(), key=_weight, reverse=True)[:_MOST_REMARKS]
        remarks = [f"token {r.index}, {quote(texts[r.index])}: {_said(r)}" for r in worst]
        prefill, beside = Piece(output.attempt.prompt.prefill, "given"), None
        if other := self._theirs.get(request_key(output.attempt)):
            beside = Passage("The reference wrote", excerpt([prefill, Piece(other.attempt.text)]))
        return Passage(run.place(output.attempt), excerpt([prefill, *pieces]), remarks, beside)


def _weight(token: TokenComparison) -> tuple[float, float]:
    return token.margin, token.difference or 0


def _said(token: TokenComparison) -> str:
    if token.expected:
        expected = quote(token.expected.text)
        return f"the reference expected {expected}, by {token.margin:.3g} nats"
    return f"the lanes' log-probabilities differ by {token.difference:.3g} nats"
