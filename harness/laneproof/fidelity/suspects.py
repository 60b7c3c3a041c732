"""The requests that went wrong, and what they have in common: the start of a bug report."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from laneproof.fidelity.evidence import AuditedOutput, Evidence
from laneproof.fidelity.records import NoiseFloor
from laneproof.fidelity.tokens import Comparisons
from laneproof.fidelity.verdict import is_the_engines
from laneproof.printable import plural
from laneproof.records.attempt import Attempt, Part
from laneproof.records.result import Note

IN_COMMON = "in_common"

_TEMPLATE_TOKENS = 64  # a prefix cache may hold nearly so much of any chat prompt
_LONG_PROMPT, _LATE_TOKEN = 500, 128


class Suspect(NamedTuple):
    output: AuditedOutput
    token: int | None
    """The place of the first that went wrong, unless it is the text that did."""


def suspects(run: Evidence, comparisons: Comparisons, floor: NoiseFloor) -> list[Suspect]:
    """Those with a token that stands out, or a failure that no healthy lane gives."""
    firsts, unsettled = dict[int, int](), {None, *floor.unsettled()}
    for token in comparisons.tokens:
        name = token.output.attempt.scenario
        is_disowned = (token.self_gap or 0) > floor.limits["self_gap"]
        if is_disowned or (token.margin > floor.margin_in(name) and name in unsettled):
            firsts.setdefault(id(token.output), token.index)
    return [
        Suspect(output, firsts.get(id(output)))
        for output in run.outputs.values()
        if id(output) in firsts or any(map(is_the_engines, output.attempt.validation.failures))
    ]


def in_common(run: Evidence, scenario: str, failing: Sequence[Suspect]) -> Note:
    """What holds for all that failed in any scenario, and for few of the ordinary requests.

    After a broad shift, in which no one request stands out, that is said of the whole `scenario`.
    """
    whole = (Suspect(o, None) for o in run.outputs.values() if o.attempt.scenario == scenario)
    failing = [each for each in failing if each.output.attempt.part] or [*whole]
    bad = [each.output.attempt for each in failing]
    ordinary = [output.attempt for output in run.outputs.values() if not output.attempt.part]
    performed = run.manifest.scenarios()
    waves = ((each.scenario.name, wave) for each in performed for wave in each.scenario.waves())
    overlapping = {Part(scenario=n, place=at) for n, wave in waves if wave[1:] for at in wave}
    cancelling = {each.scenario.name for each in performed if each.cancelled}
    traits: dict[str, Callable[[Attempt], object]] = {
        "overlapped with others": lambda a: a.part in overlapping,
        "came partly from the prefix cache": lambda a: (a.cached_tokens or 0) >= _TEMPLATE_TOKENS,
        "continued a conversation": lambda a: a.part and a.prompt.conversation,
        "had drafts accepted": lambda a: a.accepted_draft_tokens,
        "ran beside or after a cancelled request": lambda a: a.scenario in cancelling,
        "used sampling": lambda a: not a.sampling.greedy,
        "had a grammar": lambda a: a.grammar,
    }
    shared = [
        said
        for said, holds in traits.items()
        if all(map(holds, bad)) and 2 * sum(bool(holds(a)) for a in ordinary) <= len(ordinary)
    ]
    if (shortest := min(attempt.prompt_tokens or 0 for attempt in bad)) >= _LONG_PROMPT:
        shared.append(f"had a prompt of {shortest:,} tokens or more")
    if (earliest := min(each.token or 0 for each in failing)) >= _LATE_TOKEN:
        shared.append(f"stayed sound until token {earliest:,} of the answer")
    names = [*dict.fromkeys(attempt.scenario or "" for attempt in bad)]
    said = f"{plural(len(bad), 'request')} went wrong, in the scenario{'s' * bool(names[1:])} "
    common = f". {'They all' if bad[1:] else 'It'} {', and '.join(shared)}" * bool(shared)
    return Note(code=IN_COMMON, message=said + ", ".join(names) + common)
