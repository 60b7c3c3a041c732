"""What the candidate's outputs must show, short of an audit."""

from collections.abc import Collection, Iterator

from laneproof.definitions.derived import in_words
from laneproof.definitions.task import HashLevel
from laneproof.metrics.rows import Row
from laneproof.metrics.statistics import CONFIDENCE, pass_rate_lower_bound
from laneproof.metrics.summary import stability
from laneproof.printable import plural, requests
from laneproof.promotion import paired
from laneproof.promotion.records import Step
from laneproof.promotion.state import PENDING, CampaignState, Finding, StepRun, proven
from laneproof.records.result import Note, Stability

Request = tuple[str, int]
"""A run's name, and a request's number in it."""

Miss = tuple[StepRun, Row]

CAUSES = ("not_delivered", "pin_mismatch")
_NEARLY = 0.95


def _main(state: CampaignState) -> Step:
    return next(step for step in state.campaign.steps if step.purpose == "main")


def first_attempts(state: CampaignState, task: str) -> Iterator[Finding]:
    """A reject in any launch counts against the repeats of the main one."""
    missed = [(run, row) for run, row in _rejects(state) if row.task == task and row.measured]
    repeats, fullest = _main(state).plan.repeats_of[task], state.fullest(task)
    if pinned := [m for m in missed if breaks_a_pin(m[1])]:
        yield "failed", "pin_mismatch", f"{task}: its hash is pinned; {_where(pinned)}"
    if paired.applies(state, task):
        yield from paired.findings(state, task)
        return
    yield from _too_many(state, task, missed)
    if fullest is None or fullest.repeats[task] < repeats:
        yield PENDING
    passes = max(repeats - len(missed), 0)
    shown = (
        f"at least {pass_rate_lower_bound(passes, repeats):.1%} with {CONFIDENCE:.0%} confidence"
    )
    yield proven(f"{passes}/{repeats} at the first attempt, {shown}")


def spoiled(state: CampaignState, task: str, located: Collection[Request]) -> Iterator[Finding]:
    """For a narrow promotion: the rejects, wherever they came, that were the lane's own doing."""
    missed = [m for m in _rejects(state) if (m[0].name, m[1].request_number) in located]
    return _too_many(state, task, missed)


def _rejects(state: CampaignState) -> list[Miss]:
    return [
        (run, row) for run in state.candidate_runs for row in run.rows if row.outcome == "rejected"
    ]


def breaks_a_pin(row: Row) -> bool:
    return any(failure.code == "pin_mismatch" for failure in row.failures)


def are_too_many(state: CampaignState, task: str, rejects: int) -> bool:
    rate, repeats = state.campaign.policy.pass_rate, _main(state).plan.repeats_of[task]
    bound = pass_rate_lower_bound(max(repeats - rejects, 0), repeats) or 0
    return rejects > 0 and not paired.applies(state, task) and (rate is None or bound < rate)


def _too_many(state: CampaignState, task: str, missed: list[Miss]) -> Iterator[Finding]:
    if are_too_many(state, task, len(missed)):
        rate, repeats = state.campaign.policy.pass_rate, _main(state).plan.repeats_of[task]
        unmet = (
            f"so {repeats} cannot show a pass rate of {rate}"
            if rate
            else "and the policy allows none"
        )
        said = f"{in_words(task)}: {plural(len(missed), 'first attempt')} rejected, {unmet}"
        yield "failed", "not_delivered", f"{said}; {_where(missed)}"


def _where(missed: list[Miss]) -> str:
    run, (failure, *_) = missed[0][0], missed[0][1].failures
    numbers = [row.request_number for own, row in missed if own is run]
    return f"at {requests(numbers)} of {run.title}, {failure.code}: {failure.message}"


def varied_requests(state: CampaignState, task: str) -> Iterator[Finding]:
    wanted, run = _main(state).plan.repeats_of[task], state.fullest(task)
    if run is None or run.repeats[task] < wanted:
        yield PENDING
        return
    prompts = len({a.prompt.user for a in run.attempts if a.task == task and a.phase == "measured"})
    said = f"{plural(run.repeats[task], 'request')} in one launch, with {plural(prompts, 'prompt')}"
    yield proven(said)


def contexts(state: CampaignState) -> Iterator[Finding]:
    wanted = state.campaign.policy.contexts
    audited = ("accepted",) if state.campaign.policy.narrow else ("accepted", "rejected")
    made = [a for run in state.candidate_runs for a in run.attempts if a.outcome in audited]
    rooms = {(a.prompt_tokens or len(a.prompt_token_ids or ())) + a.max_tokens for a in made}
    for length in wanted:
        if any(_NEARLY * length <= room <= length for room in rooms):
            continue
        if state.remaining(_main(state)):
            yield PENDING
        else:
            yield (
                "unknown",
                "context_not_covered",
                f"no output that counts came near {length} tokens",
            )
    yield proven(f"covered {', '.join(map(str, wanted))} tokens")


def _stabilities(state: CampaignState) -> dict[str, dict[HashLevel, Stability]]:
    """Within the launches and between them."""
    rows = [row for run in state.candidate_runs for row in run.rows]
    tasks = dict.fromkeys(row.task for row in rows)
    return {task: stability([row for row in rows if row.task == task]) for task in tasks}


def stable_hashes(state: CampaignState, level: HashLevel) -> Iterator[Finding]:
    found = {task: levels[level] for task, levels in _stabilities(state).items()}
    for task, own in found.items():
        if own.stable is False:
            said = f"{in_words(task)}: equal requests gave {own.distinct} {level} hashes"
            yield "failed", "hashes_differ", f"{said}, and the policy asks for one"
    if any(step.purpose != "audit" for step in state.pending()):
        yield PENDING
        return
    for task in state.campaign.promoted_for:
        if found[task].stable is None:
            said = f"{task} has no {level} hashes of equal greedy requests to compare"
            yield "unknown", "hashes_unknown", said
    yield proven(f"{level} equal in {sum(own.compared for own in found.values())} outputs")


def about_hashes(state: CampaignState) -> Iterator[Note]:
    for task, levels in _stabilities(state).items():
        varying = [f"{level} {s.distinct}" for level, s in levels.items() if s.stable is False]
        if varying:
            said = f"equal requests of {in_words(task)} gave different outputs"
            yield Note(code="hashes_differ", message=f"{said} (variants: {', '.join(varying)})")
