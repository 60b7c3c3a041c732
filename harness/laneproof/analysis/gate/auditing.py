"""The audit of all that the candidate generated."""

from collections.abc import Iterator
from functools import cached_property

from laneproof.analysis.fidelity.assessment import assess
from laneproof.analysis.fidelity.noise import Measured, most_noise
from laneproof.analysis.fidelity.readings import read
from laneproof.analysis.gate.delivery import Request
from laneproof.analysis.gate.dossier import Dossier
from laneproof.analysis.gate.reference import is_unfit
from laneproof.analysis.gate.wording import PENDING, Finding, proven, requests
from laneproof.analysis.patterns import patterns
from laneproof.definitions.derived import origin
from laneproof.definitions.policy import Drift
from laneproof.definitions.strictness import Strictness
from laneproof.printable import plural
from laneproof.records.attempt import Attempt
from laneproof.records.campaign import CANDIDATE, DRIFT, REFERENCE
from laneproof.records.fidelity import ACCUSATIONS, Fidelity
from laneproof.records.promotion import EVERY_TASK, Showing
from laneproof.records.result import Note
from laneproof.records.scores import output_key


class Audit:
    def __init__(self, dossier: Dossier) -> None:
        self._dossier, self._policy = dossier, dossier.campaign.policy
        self._candidate = dossier.evidence(CANDIDATE, self._counts)
        heard = not is_unfit(dossier, REFERENCE)  # a broken reference accuses nobody
        self._references = list(filter(None, [dossier.evidence(REFERENCE)])) if heard else []
        self._scores = dossier.scores() if heard else {}

    def _counts(self, attempt: Attempt) -> bool:
        """A narrow grant rests on what was delivered, and on nothing that no healthy lane gives."""
        failures = attempt.validation.failures
        return not (self._policy.narrow and failures) or any(f.class_ == "engine" for f in failures)

    def _assess(self, strictness: Strictness) -> Fidelity | None:
        if narrow := self._policy.narrow:
            strictness = strictness.model_copy(update={"min_free_tokens": narrow.min_free_tokens})
        run = self._candidate
        return assess(run, self._references, self._scores, strictness) if run else None

    @cached_property
    def fidelity(self) -> Fidelity | None:
        return self._assess(self._policy.fidelity)

    @cached_property
    def accusation(self) -> Fidelity | None:
        """One that no later evidence can undo."""
        found = self.fidelity
        if found is None or found.fidelity not in ACCUSATIONS:
            return None
        audits = [s for s in self._dossier.campaign.steps if s.lane == REFERENCE][1:]
        if any(leg.complete for step in audits for leg in self._dossier.tries(step)):
            return found
        # The reference has written little so far, and more of its noise could yet raise the floor.
        limits = most_noise(found.noise_floor) | self._policy.fidelity.limits
        lenient = self._assess(self._policy.fidelity.model_copy(update={"limits": limits}))
        return lenient if lenient and lenient.fidelity in ACCUSATIONS else None

    def findings(self) -> Iterator[Finding]:
        found, pending = self.fidelity, self._dossier.pending()
        if accused := self.accusation:
            said = "; ".join(reason.message for reason in accused.reasons)
            yield "failed", accused.fidelity, f"{accused.fidelity}: {said}"
        elif not (found and self._references) or any(s.lane == REFERENCE for s in pending):
            yield PENDING
        elif found.passed:
            seen = found.coverage
            where = f"{plural(seen.free_tokens, 'free token')} in {plural(seen.outputs, 'output')}"
            yield proven(f"{found.fidelity} over {where}, to a context of {seen.longest_context}")
        else:
            status: Showing = "unknown" if found.fidelity == "inconclusive" else "failed"
            yield from ((status, reason.code, reason.message) for reason in found.reasons)

    @cached_property
    def suspects(self) -> set[Request]:
        """The requests with a token that stands out, or a failure that no healthy lane gives."""
        dossier, found = self._dossier, self.fidelity
        everything, keys = dossier.evidence(CANDIDATE), set()
        is_corrupted = self.accusation and self.accusation.fidelity == "corrupted"
        if found and everything and (is_corrupted or self._policy.narrow):
            tokens = read([everything], self._scores, {}).tokens
            keys = {r.output.key for r in tokens if r.margin > found.noise_floor.limits["margin"]}
        return {
            (leg.name, attempt.request_number)
            for leg in dossier.ours
            for attempt, row in zip(leg.attempts, leg.rows, strict=True)
            if row.judged
            if output_key(attempt) in keys or any(f.class_ == "engine" for f in row.failures)
        }

    def corrupted_tasks(self) -> list[str]:
        if not (self.accusation and self.accusation.fidelity == "corrupted"):
            return []
        legs = self._dossier.ours
        rows = (
            r for leg in legs for r in leg.rows if (leg.name, r.request_number) in self.suspects
        )
        return sorted({origin(row.task) for row in rows}) or [EVERY_TASK]

    def about_suspects(self) -> Iterator[Note]:
        tasks = self._dossier.campaign.promoted_for
        for leg in self._dossier.ours:
            numbers = sorted(number for name, number in self.suspects if name == leg.name)
            if numbers:
                apart = f", {numbers[1] - numbers[0]} apart" if len(numbers) == 2 else ""
                said = f"{len(numbers)} of {plural(len(leg.rows), 'request')} went wrong"
                message = f"in {leg.name}, {said}: {requests(numbers)}{apart}"
                yield Note(code="suspect_requests", message=message)
            own = (r for r in leg.rows if r.task in tasks and r.measured and r.failures)
            for note in patterns(leg.rows, {*numbers, *(row.request_number for row in own)}):
                yield Note(code=note.code, message=f"in {leg.name}, {note.message}")

    def drift(self, bound: Drift) -> Iterator[Finding]:
        dossier = self._dossier
        unheard = is_unfit(dossier, DRIFT) or any(s.lane == DRIFT for s in dossier.pending())
        if self._candidate is None or unheard:
            yield PENDING
            return
        readings = read([self._candidate], dossier.scores(DRIFT), {})
        measured = Measured.of(readings)
        level, doubt = measured.level("mean_margin"), 2 * measured.error("mean_margin")
        if level is None or readings.unaudited:
            yield "unknown", "drift_unknown", "the full-precision lane has not scored every output"
            return
        said = (
            f"the mean margin against {dossier.campaign.lanes[DRIFT].name} is {level:.3g} nats, "
            f"give or take {doubt:.2g} (limit {bound.mean_margin:.3g})"
        )
        if level + doubt <= bound.mean_margin:
            yield proven(said)
        else:
            yield "failed" if level - doubt > bound.mean_margin else "unknown", "drift", said
