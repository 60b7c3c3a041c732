"""What the candidate's outputs must show, short of an audit."""

from collections.abc import Collection, Iterator

from laneproof.analysis.gate.dossier import Dossier
from laneproof.analysis.gate.wording import PENDING, Finding, proven, requests
from laneproof.analysis.stability import stability
from laneproof.analysis.statistics import CONFIDENCE, pass_rate_lower_bound
from laneproof.definitions.task import HashLevel
from laneproof.printable import plural
from laneproof.records.campaign import PROBES, Step
from laneproof.records.result import Note, Stability

Request = tuple[str, int]
"""A leg's name, and a request's number in it."""

_FEWEST_PROMPTS = 32
_NEARLY = 0.95


def _main(dossier: Dossier) -> Step:
    return next(step for step in dossier.campaign.steps if step.purpose == "main")


def first_attempts(
    dossier: Dossier, task: str, only: Collection[Request] | None = None
) -> Iterator[Finding]:
    """A reject in any launch counts against the main one's repeats. `only` limits which count."""
    rate, repeats = dossier.campaign.policy.pass_rate, _main(dossier).plan.repeats_of[task]
    missed = [
        (leg, row)
        for leg in dossier.ours
        for row in leg.rows
        if row.task == task and row.measured and row.outcome == "rejected"
        if only is None or (leg.name, row.request_number) in only
    ]
    passes = max(repeats - len(missed), 0)
    bound = pass_rate_lower_bound(passes, repeats) or 0
    pinned = [(leg, r) for leg, r in missed if any(f.code == "pin_mismatch" for f in r.failures)]
    if pinned or (missed and (rate is None or bound < rate)):
        leg, row = (pinned or missed)[0]
        numbers = [other.request_number for own, other in missed if own is leg]
        unmet = f"{rate:.4g} cannot be shown in {repeats}" if rate else "none is allowed"
        yield (
            "failed",
            "pin_mismatch" if pinned else "not_delivered",
            f"{task}: {plural(len(missed), 'first attempt')} rejected, and "
            f"{'its hash is pinned' if pinned else f'a pass rate of {unmet}' if rate else unmet}; "
            f"at {requests(numbers)} of {leg.name}, {row.failures[0].code}: "
            f"{row.failures[0].message}",
        )
    elif not ((fullest := dossier.fullest(task)) and fullest.repeats[task] >= repeats):
        yield PENDING
    elif only is None:
        shown = f"at least {bound:.1%} with {CONFIDENCE:.0%} confidence"
        yield proven(f"{passes}/{repeats} at the first attempt, {shown}")


def varied_requests(dossier: Dossier, task: str) -> Iterator[Finding]:
    wanted, leg = _main(dossier).plan.repeats_of[task], dossier.fullest(task)
    if leg is None or leg.repeats[task] < wanted:
        yield PENDING
        return
    prompts = len({a.prompt.user for a in leg.attempts if a.task == task and a.phase == "measured"})
    said = f"{plural(leg.repeats[task], 'request')} in one launch, with {plural(prompts, 'prompt')}"
    if prompts < min(wanted, _FEWEST_PROMPTS):
        yield "unknown", "not_varied", f"{said}; name more tasks under [probes]"
    yield proven(said)


def contexts(dossier: Dossier) -> Iterator[Finding]:
    wanted = dossier.campaign.policy.contexts
    made = [a for leg in dossier.ours for a in leg.attempts if not a.error]
    rooms = {(a.prompt_tokens or len(a.prompt_token_ids or ())) + a.max_tokens for a in made}
    for length in wanted:
        if any(_NEARLY * length <= room <= length for room in rooms):
            continue
        if dossier.owed(_main(dossier)):
            yield PENDING
        else:
            yield "unknown", "context_not_covered", f"no request came near {length} tokens"
    yield proven(f"covered {', '.join(map(str, wanted))} tokens")


def _stabilities(dossier: Dossier) -> dict[str, dict[HashLevel, Stability]]:
    """Within the launches and between them."""
    rows = [row for leg in dossier.ours for row in leg.rows]
    tasks = dict.fromkeys(row.task for row in rows)
    return {task: stability([row for row in rows if row.task == task]) for task in tasks}


def stable_hashes(dossier: Dossier, level: HashLevel) -> Iterator[Finding]:
    found = {task: levels[level] for task, levels in _stabilities(dossier).items()}
    for task, own in found.items():
        if own.stable is False:
            said = f"{task}: equal requests gave {own.distinct} {level} hashes"
            yield "failed", "hashes_differ", f"{said}, and the policy asks for one"
    if any(step.purpose != "audit" for step in dossier.pending()):
        yield PENDING
        return
    for task in dossier.campaign.promoted_for:
        if found[task].stable is None:
            said = f"{task} has no {level} hashes of equal greedy requests to compare"
            yield "unknown", "hashes_unknown", said
    yield proven(f"{level} equal in {sum(own.compared for own in found.values())} outputs")


def about_hashes(dossier: Dossier) -> Iterator[Note]:
    for task, levels in _stabilities(dossier).items():
        varying = [f"{level} {s.distinct}" for level, s in levels.items() if s.stable is False]
        if varying:
            name = "the probes" if task.startswith(PROBES) else task
            said = f"equal requests of {name} gave different outputs, within or between launches"
            yield Note(code="hashes_differ", message=f"{said} (variants: {', '.join(varying)})")
