"""The audit of all that the candidate generated."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

from laneproof.fidelity.assessment import assess
from laneproof.fidelity.departures import compare_to_departures
from laneproof.fidelity.records import CANDIDATE, FAILING_VERDICTS, REFERENCE, Fidelity, Strictness
from laneproof.fidelity.signals import Measured
from laneproof.fidelity.tokens import Comparisons, compare_tokens
from laneproof.fidelity.verdict import is_the_engines
from laneproof.metrics.patterns import patterns
from laneproof.printable import plural, requests
from laneproof.promotion.blame import Case, task_of
from laneproof.promotion.delivery import Request
from laneproof.promotion.policy import Drift
from laneproof.promotion.records import DRIFT, EVERY_TASK, MAIN_AUDIT, RequirementStatus
from laneproof.promotion.reference import is_unfit
from laneproof.promotion.state import PENDING, CampaignState, Finding, proven
from laneproof.records.attempt import Attempt
from laneproof.records.result import Note
from laneproof.records.scores import output_key


class CampaignAudit:
    def __init__(self, state: CampaignState) -> None:
        self._state, self._policy = state, state.campaign.policy
        self._candidate = state.evidence(CANDIDATE, self._counts)
        is_fit = not is_unfit(state, REFERENCE)  # a broken reference fails no lane
        self._references = list(filter(None, [state.evidence(REFERENCE)])) if is_fit else []
        self.scores = state.scores() if is_fit else {}

    @staticmethod
    @lru_cache(2)
    def of(state: CampaignState) -> "CampaignAudit":
        return CampaignAudit(state)

    def _counts(self, attempt: Attempt) -> bool:
        """A narrow promotion rests on what was delivered, and on what no healthy lane gives."""
        failures = attempt.validation.failures
        is_left_out = self._policy.narrow and failures and attempt.sampling.greedy
        return not is_left_out or any(f.class_ == "engine" for f in failures)

    def _assess(self, strictness: Strictness) -> Fidelity | None:
        if narrow := self._policy.narrow:
            strictness = strictness.model_copy(update={"min_free_tokens": narrow.min_free_tokens})
        run = self._candidate
        return assess(run, self._references, self.scores, strictness) if run else None

    @cached_property
    def fidelity(self) -> Fidelity | None:
        return self._assess(self._policy.fidelity)

    @cached_property
    def failure(self) -> Fidelity | None:
        """A failing verdict that no later evidence can undo."""
        found = self.fidelity
        if found is None or found.fidelity not in FAILING_VERDICTS:
            return None
        is_whole = any(run.step.name == MAIN_AUDIT and run.complete for run in self._state.runs)
        return found if is_whole or not found.noise_floor.wants_controls else None

    def findings(self) -> Iterator[Finding]:
        found, pending = self.fidelity, self._state.pending()
        if failure := self.failure:
            yield "failed", failure.fidelity, "; ".join(each.message for each in failure.reasons)
        elif not (found and self._references) or any(s.lane == REFERENCE for s in pending):
            yield PENDING
        elif found.passed:
            seen = found.coverage
            where = f"{seen.judged()} in {plural(seen.outputs, 'output')}"
            yield proven(
                f"{found.fidelity} over {where}, to a context of {seen.longest_context or 0:,}"
            )
        else:
            status: RequirementStatus = "unknown" if found.fidelity == "inconclusive" else "failed"
            yield from ((status, reason.code, reason.message) for reason in found.reasons)

    def excuse(self) -> str | None:
        """Why a verdict of `corrupted` does not stand against the lane."""
        return Case(self._state.written(), self._references, self.scores).excuse()

    def drift(self, bound: Drift) -> Iterator[Finding]:
        state = self._state
        is_missing = is_unfit(state, DRIFT) or any(s.lane == DRIFT for s in state.pending())
        if self._candidate is None or is_missing:
            yield PENDING
            return
        comparisons = compare_tokens([self._candidate], state.scores(DRIFT), {})
        measured = Measured(comparisons)
        level, doubt = measured.level("mean_margin"), 2 * measured.error("mean_margin")
        if level is None or comparisons.unaudited:
            yield "unknown", "drift_unknown", "the full-precision lane has not scored every output"
            return
        said = (
            f"the mean margin against {state.campaign.lanes[DRIFT].name} is {level:.3g} nats, "
            f"give or take {doubt:.2g} (limit {bound.mean_margin:.3g})"
        )
        if level + doubt <= bound.mean_margin:
            yield proven(said)
        else:
            yield "failed" if level - doubt > bound.mean_margin else "unknown", "drift", said


class FaultLocations:
    def __init__(self, state: CampaignState, audit: CampaignAudit) -> None:
        self._state, self._audit = state, audit
        self._is_corrupted = bool(audit.failure and audit.failure.fidelity == "corrupted")

    @cached_property
    def _comparisons(self) -> Comparisons:
        """Of everything, for a narrow verdict leaves out the rejects."""
        wanted = self._is_corrupted or self._state.campaign.policy.narrow
        everything = self._state.evidence(CANDIDATE) if wanted else None
        if everything is None:
            return Comparisons()
        theirs = (a for run in self._state.of_lane(REFERENCE) for a in run.attempts)
        return compare_to_departures(everything, self._audit.scores, {}, theirs)[0]

    @cached_property
    def requests(self) -> set[Request]:
        """Those with a token that stands out, or a failure that no healthy lane gives."""
        found = self._audit.fidelity
        keys = {
            (token.output.key, name)
            for token in self._comparisons.tokens
            for name in [token.output.attempt.scenario]
            if token.margin > (found.noise_floor.margin_in(name) if found else 0)
        }
        return {
            (run.name, attempt.request_number)
            for run in self._state.candidate_runs
            for attempt, row in zip(run.attempts, run.rows, strict=True)
            if row.judged
            if (output_key(attempt), row.scenario) in keys or any(map(is_the_engines, row.failures))
        }

    def corrupted_tasks(self, undelivered: bool) -> list[str]:
        """`undelivered` says that rejects have refused the lane."""
        is_narrow = self._state.campaign.policy.narrow is not None
        if not (self._is_corrupted or (is_narrow and undelivered and self.requests)):
            return []
        if self._is_corrupted and self._audit.excuse():
            return []
        tasks = {
            task_of(attempt)
            for run in self._state.candidate_runs
            for attempt in run.attempts
            if (run.name, attempt.request_number) in self.requests
        }
        return sorted(tasks) or [EVERY_TASK]

    def notes(self) -> Iterator[Note]:
        tasks = self._state.campaign.promoted_for
        for run in self._state.candidate_runs:
            numbers = sorted(number for name, number in self.requests if name == run.name)
            if any(not row.scenario for row in run.rows if row.request_number in numbers):
                apart = f", {numbers[1] - numbers[0]} apart" if len(numbers) == 2 else ""
                said = f"{len(numbers)} of {plural(len(run.rows), 'request')} went wrong"
                message = f"in {run.title}, {said}: {requests(numbers)}{apart}"
                yield Note(code="suspect_requests", message=message)
            own = (r for r in run.rows if r.task in tasks and r.measured and r.failures)
            for note in patterns(run.rows, {*numbers, *(row.request_number for row in own)}):
                yield Note(code=note.code, message=f"in {run.title}, {note.message}")
