"""The requirement on traffic and sampled tasks: to deliver about as often as the reference."""

from collections import Counter
from collections.abc import Iterator

from laneproof.definitions.derived import derived, origin
from laneproof.definitions.task import Task
from laneproof.definitions.traffic import about_traffic
from laneproof.fidelity.pass_rates import RISK, Answers, PassRates, answers, tool_agreement
from laneproof.fidelity.records import REFERENCE
from laneproof.metrics.notes import about_streaming
from laneproof.printable import plural
from laneproof.promotion.policy import Policy
from laneproof.promotion.state import PENDING, CampaignState, Finding, StepRun, proven
from laneproof.records.result import Note

_KIND = "paired"
_SEEDS_APART = 250_000  # so that its agreement with the lane and with itself can be compared
_ASKED_AGAIN = 100


def is_paired(policy: Policy, task: Task) -> bool:
    return not (policy.pass_rate or policy.narrow) and bool(task.traffic or task.is_sampled)


def for_the_reference(task: Task, repeats: int) -> tuple[Task, int]:
    """Where there are tools, it answers some requests twice."""
    sampling = task.sampling.model_copy(update={"seed": (task.sampling.seed or 0) + _SEEDS_APART})
    cases = len(task.every_case())
    twice = cases + min(cases, _ASKED_AGAIN) if task.has_tools else 0
    return derived(task, _KIND, sampling=sampling, pins=[]), max(repeats, twice)


def is_the_references(task: str) -> bool:
    return task == f"{origin(task)}@{_KIND}"


def applies(state: CampaignState, task: str) -> bool:
    return f"{task}@{_KIND}" in state.campaign.tasks


def findings(state: CampaignState, task: str) -> Iterator[Finding]:
    asked, theirs = state.campaign.policy.paired, _theirs(state, task)
    if theirs is None:
        yield PENDING
        return
    for run in state.candidate_runs:  # too short to prove anything, but a fault may show only there
        if run.step.purpose != "main":
            own = PassRates.of(answers(run.rows, task), theirs)
            if own.is_worse(RISK / 10) and own.within(asked.margin) != "proven":
                yield "failed", "not_delivered", f"{task}, in {run.title}: {own}"
    ours = _ours(state, task)
    rates = PassRates.of(ours, theirs, _unasked(state, task))
    if not rates.trials:
        yield "unknown", "nothing_paired", f"{task}: the reference took none of the same requests"
        return
    said, margin = f"{task}: {rates}", f"it may lie {100 * asked.margin:g} points below"
    rows = (row for run in state.candidate_runs for row in run.rows if row.task == task)
    if not (_unasked(state, task) or any(row.measured and row.failures for row in rows)):
        yield proven(f"{rates}; it missed none")  # which is all that is asked of any other task
        return
    if (proof := rates.within(asked.margin)) == "failed":
        yield "failed", "not_delivered", f"{said}; {margin}. Its misses: {_causes(ours)}"
    elif rates.theirs < asked.least_pass_rate:
        why = "The reference passes too rarely for that to mean anything (paired.least_pass_rate)"
        yield "unknown", "reference_misses", f"{said}. {why}. Its misses: {_causes(theirs)}"
    elif proof == "unknown":
        way_out = "give it more requests, or a wider paired.margin"
        yield "unknown", "too_few_pairs", f"{said}; {margin}, so {way_out}"
    yield proven(f"{rates}; {margin}")


def notes(state: CampaignState) -> Iterator[Note]:
    for task in state.campaign.promoted_for:
        for said in about_traffic(state.campaign.tasks[task], _unasked(state, task)):
            yield Note(code="traffic", message=f"{task}: {said}")
        rows = [row for run in state.candidate_runs for row in run.rows if row.task == task]
        if one_way := about_streaming(rows):
            yield Note(code="not_both_ways", message=f"{task}: {one_way}")
        theirs = _theirs(state, task) if applies(state, task) else None
        if theirs and (agreement := tool_agreement(_ours(state, task), theirs)):
            yield Note(code="tool_agreement", message=f"{task}: {agreement}")


def skips(state: CampaignState) -> Iterator[str]:
    """For the ledger, which is told only how many."""
    for name in state.campaign.promoted_for:
        traffic = state.campaign.tasks[name].traffic
        unread = sum(count for count, *_ in traffic.skipped.values()) if traffic else 0
        if count := unread + len(_unasked(state, name)):
            yield f"{plural(count, 'request')} of {name} skipped"


def _main_runs(state: CampaignState) -> list[StepRun]:
    return [run for run in state.candidate_runs if run.step.purpose == "main"]


def _ours(state: CampaignState, task: str) -> Answers:
    return answers((row for run in _main_runs(state) for row in run.rows), task)


def _theirs(state: CampaignState, task: str) -> Answers | None:
    """None until both lanes have answered all."""
    name = f"{task}@{_KIND}"
    if any(
        {task, name} & step.plan.repeats_of.keys()
        for step in state.pending()
        if step.purpose != "speed"
    ):
        return None
    return answers((row for run in state.of_lane(REFERENCE) for row in run.rows), name)


def _unasked(state: CampaignState, task: str) -> dict[str, str]:
    each = (run.manifest.skipped(task) for run in state.candidate_runs)
    return {case: reason for own in each for case, reason in own.items()}


def _causes(given: Answers) -> str:
    rows = (row for own in given.values() for row in own)
    counts = Counter(code for row in rows for code in {failure.code for failure in row.failures})
    commonest = sorted(counts, key=lambda code: (-counts[code], code))[:3]
    return ", ".join(f"{code} x{counts[code]}" for code in commonest) or "requests that it skipped"
