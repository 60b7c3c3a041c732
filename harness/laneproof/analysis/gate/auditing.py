"""The audit of all that the candidate generated."""

from collections.abc import Iterator
from functools import cached_property

from laneproof.analysis.fidelity.assessment import assess
from laneproof.analysis.fidelity.noise import Measured, most_noise
from laneproof.analysis.fidelity.readings import read
from laneproof.analysis.gate.dossier import Dossier
from laneproof.analysis.gate.reference import is_unfit
from laneproof.analysis.gate.wording import PENDING, Finding, proven
from laneproof.definitions.policy import Drift
from laneproof.definitions.strictness import Strictness
from laneproof.printable import plural
from laneproof.records.attempt import Attempt
from laneproof.records.campaign import CANDIDATE, DRIFT, MAIN_AUDIT, REFERENCE
from laneproof.records.fidelity import ACCUSATIONS, Fidelity
from laneproof.records.promotion import Showing


class Audit:
    def __init__(self, dossier: Dossier) -> None:
        self._dossier, self._policy = dossier, dossier.campaign.policy
        self._candidate = dossier.evidence(CANDIDATE, self._counts)
        heard = not is_unfit(dossier, REFERENCE)  # a broken reference accuses nobody
        self._references = list(filter(None, [dossier.evidence(REFERENCE)])) if heard else []
        self.scores = dossier.scores() if heard else {}

    def _counts(self, attempt: Attempt) -> bool:
        """A narrow grant rests on what was delivered, and on nothing that no healthy lane gives."""
        failures = attempt.validation.failures
        return not (self._policy.narrow and failures) or any(f.class_ == "engine" for f in failures)

    def _assess(self, strictness: Strictness) -> Fidelity | None:
        if narrow := self._policy.narrow:
            strictness = strictness.model_copy(update={"min_free_tokens": narrow.min_free_tokens})
        run = self._candidate
        return assess(run, self._references, self.scores, strictness) if run else None

    @cached_property
    def fidelity(self) -> Fidelity | None:
        return self._assess(self._policy.fidelity)

    @cached_property
    def accusation(self) -> Fidelity | None:
        """One that no later evidence can undo."""
        found = self.fidelity
        if found is None or found.fidelity not in ACCUSATIONS:
            return None
        if any(leg.step.name == MAIN_AUDIT and leg.complete for leg in self._dossier.legs):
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

    def is_corrupted_by_default(self) -> bool:
        """Whatever limits the policy sets."""
        is_default = not (self._policy.fidelity.limits or self._policy.fidelity.precision)
        found = self.accusation if is_default else self._assess(Strictness())
        return found is not None and found.fidelity == "corrupted"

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
