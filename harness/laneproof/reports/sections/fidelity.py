"""What every report says of fidelity: the verdict, its signals, and the tokens it rests on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

from laneproof.fidelity.departures import compare_to_departures
from laneproof.fidelity.evidence import AuditedOutput, Evidence, request_key
from laneproof.fidelity.records import (
    FAILING_VERDICTS,
    Coverage,
    Fidelity,
    NoiseFloor,
    Side,
    TokenInContext,
)
from laneproof.fidelity.tokens import TokenComparison
from laneproof.metrics.rows import place_of
from laneproof.metrics.statistics import CONFIDENCE
from laneproof.printable import plural, quote, visible
from laneproof.records.scores import Scores
from laneproof.reports.document import (
    Badge,
    Fact,
    Facts,
    Levels,
    Passage,
    Piece,
    Section,
    Style,
    Table,
    TableRow,
    badge,
)
from laneproof.reports.sections.attempts import OutputId, describe_lane
from laneproof.reports.sections.outputs import excerpt, some_of
from laneproof.reports.stored import OpenRun, StoredAudit

_PASSES = {
    "identical": "the same tokens throughout",
    "faithful": "it differs only within the noise",
}


_MOST_SETTINGS, _MOST_FAILING, _MOST_TIES, _MOST_REMARKS = 6, 16, 3, 3
_BEFORE, _AFTER = 28, 16
_GROSS_NATS = 5


def fidelity_badge(found: Fidelity) -> Badge:
    verdict = badge(found.fidelity)
    return badge("not identical") if verdict.tone == "good" and not found.passed else verdict


def reasons_for(found: Fidelity) -> list[str]:
    if found.coverage.sampled_tokens and found.fidelity == "identical":
        return ["the same greedy tokens, and sampled ones that look drawn as asked"]
    return [reason.message for reason in found.reasons] or [_PASSES[found.fidelity]]


def fidelity_figures(found: Fidelity) -> Iterator[tuple[str, str]]:
    yield "free tokens audited", f"{found.coverage.free_tokens:,}"
    if found.coverage.sampled_tokens:
        yield "sampled tokens audited", f"{found.coverage.sampled_tokens:,}"
    if (margin := found.signals["margin"]) is not None:
        yield (
            f"nats, the worst margin (floor {nats(found.noise_floor.limits['margin'])})",
            nats(margin),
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
        return Section("Fidelity", [lanes])
    ours = [Badge(nats(v), "bad") if k in causes else nats(v) for k, v in found.signals.items()]
    rows = [
        TableRow(["lane", *ours]),
        TableRow(["reference", *(nats(floor.reference_signals[k]) for k in found.signals)]),
        TableRow(["floor", *(nats(floor.limits[k]) for k in found.signals)], [floor_caveat(floor)]),
    ]
    return Section("Fidelity", [lanes, Table(["in nats", *found.signals], rows)])


def floor_caveat(floor: NoiseFloor) -> str:
    counted = sum(not control.left_out for control in floor.controls)
    source = plural(counted, "control") if counted else "the reference's own output"
    return f"by {source}; a fault below it cannot be seen"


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
        [Levels(shown, floor.passing_level)],
        "How far a token's log-odds usually lie from the reference's. A control is the reference "
        f"with one harmless change. The lane may lie up to {floor.passing_level:.2g} nats away.",
    )


def _noise(found: Fidelity) -> Iterator[Fact]:
    for number, control in enumerate(found.noise_floor.controls):
        said = f"left out, for {control.left_out}" if control.left_out else "counts"
        yield "" if number else "controls", f"{control.name}, {nats(control.level)} nats: {said}"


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
            yield "", f"  the reference expected {expected}, by {token.margin:.3g} nats"
        else:
            yield "", f"  near tie: the reference chose {expected}, and rates this token as likely"


def nats(value: float | None) -> str:
    return "-" if value is None else f"{value:.2g}" if value < 10 else f"{value:.0f}"


def _lane(side: Side) -> str:
    accepted = side.attempts - side.rejected_attempts
    delivered = f"; its checks accepted {accepted} of {side.attempts}" if side.attempts else ""
    return describe_lane(side.runtime) + delivered


def _differences(found: Fidelity) -> Iterator[Fact]:
    if found.reference is None:
        return
    yield "reference", _lane(found.reference)
    pairs = found.settings_differences
    differing = [
        f"{name} {_value(ours)} vs {_value(theirs)}"
        for name, (ours, theirs) in pairs.items()
        if not _repeats_an_option(name, pairs)
    ]
    if differing:
        more = len(differing) - _MOST_SETTINGS
        yield "differs in", ", ".join(differing[:_MOST_SETTINGS] + [f"{more} more"] * (more > 0))
    agreed = [
        f"{level} {a.equal}/{a.compared}" for level, a in found.hash_agreement.items() if a.compared
    ]
    if agreed and found.reference.attempts:
        yield "hashes", f"equal for {', '.join(agreed)}"
    if speed := found.speed_ratio:
        within = f" ({speed.low:.2f} to {speed.high:.2f}, {CONFIDENCE:.0%})" if speed.low else ""
        yield "speed", f"{speed.ratio:.2f} times the reference's{within}"


def _repeats_an_option(name: str, pairs: Mapping[str, object]) -> bool:
    """Whether it is only the engine's echo of what a lane asked for."""
    option = f"options.{name.removeprefix('settings.')}"
    return name.startswith("settings.") and pairs.get(option) == pairs[name]


def _value(value: object) -> str:
    digest, colon, function = str(value).partition(":")
    if len(digest) == 64 and digest.isalnum():
        return function if colon else digest[:8]
    return "none" if value is None else str(value)[:32]


def _coverage(found: Fidelity) -> Iterator[Fact]:
    seen = found.coverage
    if seen.forced_share is not None:
        outputs = plural(seen.outputs - seen.unaudited_outputs, "distinct output")
        yield (
            "audited",
            (f"{seen.judged()} in {outputs}; grammars forced {seen.forced_share:.0%}"),
        )
    yield from coverage_facts(seen)


def coverage_facts(coverage: Coverage) -> Iterator[Fact]:
    if own := coverage.conditions:
        yield "covers", coverage.line()
        if own.unseen:
            yield "not covered", ", ".join(f"{name} ({why})" for name, why in own.unseen.items())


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
