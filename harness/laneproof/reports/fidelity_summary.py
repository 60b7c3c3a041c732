"""A verdict on fidelity: the decision first, then the tokens that it rests on."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from rich.console import Console

from laneproof.definitions.files import shown
from laneproof.fidelity.records import Fidelity, Side, TokenInContext, Verdict
from laneproof.metrics.statistics import CONFIDENCE
from laneproof.printable import plural, quote, visible
from laneproof.reports.console import Fact, line, show_facts
from laneproof.reports.run_summary import describe_lane

_STYLES: dict[Verdict, str] = {
    "identical": "bold green",
    "faithful": "bold green",
    "drifted": "bold red",
    "corrupted": "bold red",
    "inconclusive": "bold yellow",
}
_PASSES = {
    "identical": "the same tokens throughout",
    "faithful": "it differs only within the noise",
}
_MOST_TOKENS, _MOST_SETTINGS = 3, 6
_BEFORE, _AFTER = 28, 16


def show_fidelity(out: Console, found: Fidelity) -> None:
    first, *others = reasons_for(found)
    word = "INTERRUPTED" if found.interrupted else found.fidelity.upper()
    out.print(line((word, _STYLES[found.fidelity]), f"  {describe_pair(found)}: {first}"))
    show_facts(out, [("also", reason) for reason in others])
    show_facts(out, _tokens(found))
    show_facts(out, [*audit_facts(found), *_signals(found)])
    for note in found.notes:
        out.print(line(("  note       ", "yellow"), note.message))
    if found.saved_as:
        show_facts(out, [("evidence", shlex.quote(shown(Path(found.saved_as).parent)))])


def describe_pair(found: Fidelity) -> str:
    ours, theirs = found.candidate.runtime, found.reference.runtime if found.reference else None
    if theirs is None:
        return ours.lane
    if ours.lane == theirs.lane and ours.resolved_mode != theirs.resolved_mode:
        return f"{ours.lane} ({ours.resolved_mode}) against {theirs.lane} ({theirs.resolved_mode})"
    return f"{ours.lane} against {theirs.lane}"


def reasons_for(found: Fidelity) -> list[str]:
    return [reason.message for reason in found.reasons] or [_PASSES[found.fidelity]]


def audit_facts(found: Fidelity) -> Iterator[Fact]:
    yield "candidate", _lane(found.candidate)
    if found.reference:
        yield "reference", _lane(found.reference)
        yield from _side_by_side(found)
    yield from _coverage(found)


def nats(value: float | None) -> str:
    return "-" if value is None else f"{value:.2g}" if value < 10 else f"{value:.0f}"


def _lane(side: Side) -> str:
    accepted = side.attempts - side.rejected_attempts
    delivered = f"; its checks accepted {accepted} of {side.attempts}" if side.attempts else ""
    return describe_lane(side.runtime) + delivered


def _tokens(found: Fidelity) -> Iterator[Fact]:
    worst = [t for t in found.worst_tokens if t.margin > found.noise_floor.limits["margin"]]
    worst = worst[:_MOST_TOKENS] or found.worst_tokens[:1]
    if found.first_divergence and found.first_divergence not in worst:
        yield from token_facts("first", found.first_divergence)
    for token in worst:
        yield from token_facts("worst" if token is worst[0] else "", token)


def token_facts(label: str, token: TokenInContext) -> Iterator[Fact]:
    place = f"{token.task}, request {token.request_number}, token {token.index}"
    context = f"{token.before[-_BEFORE:]}[{token.token}]{token.after[:_AFTER]}"
    yield label, f"{place}:  ...{visible(context)}..."
    if token.expected is not None and token.margin:
        yield "", f"  the reference expected {quote(token.expected)}, by {token.margin:.3g} nats"
    elif token.expected is not None:
        yield "", f"  the reference wrote {quote(token.expected)}, but has nothing against this"


def _repeats_an_option(name: str, pairs: Mapping[str, object]) -> bool:
    """Whether it is only the engine's echo of what a lane asked for."""
    option = f"options.{name.removeprefix('settings.')}"
    return name.startswith("settings.") and pairs.get(option) == pairs[name]


def _side_by_side(found: Fidelity) -> Iterator[Fact]:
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
    if agreed and found.reference and found.reference.attempts:
        yield "hashes", f"equal for {', '.join(agreed)}"
    if speed := found.speed_ratio:
        within = f" ({speed.low:.2f} to {speed.high:.2f}, {CONFIDENCE:.0%})" if speed.low else ""
        yield "speed", f"{speed.ratio:.2f} times the reference's{within}"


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
            (
                f"{plural(seen.free_tokens, 'free token')} in {outputs}, to a context of "
                f"{seen.longest_context or 0}; grammars forced {seen.forced_share:.0%}"
            ),
        )


def _signals(found: Fidelity) -> Iterator[Fact]:
    floor = found.noise_floor

    def row(values: list[object]) -> str:
        return "".join(f"{value:<17}" for value in values).rstrip()

    yield "in nats", row(list(floor.limits))
    yield "  lane", row([nats(value) for value in found.signals.values()])
    yield "  ref.", row([nats(value) for value in floor.reference_signals.values()])
    yield "  floor", row([*map(nats, floor.limits.values())])
    yield "", f"the floor is for {floor.precision}; a fault below it cannot be seen"
