"""Which of the candidate's requests went wrong, and whether that should follow the lane."""

from collections.abc import Iterator
from functools import cached_property

from laneproof.analysis.fidelity.noise import Measured
from laneproof.analysis.fidelity.readings import Readings, read
from laneproof.analysis.gate.auditing import Audit
from laneproof.analysis.gate.delivery import Request
from laneproof.analysis.gate.dossier import Dossier
from laneproof.analysis.gate.reference import has_other_weights
from laneproof.analysis.gate.wording import requests
from laneproof.analysis.patterns import patterns
from laneproof.definitions.derived import origin
from laneproof.printable import plural
from laneproof.records.campaign import CANDIDATE
from laneproof.records.promotion import EVERY_TASK, FREE_TEXT
from laneproof.records.result import Note
from laneproof.records.scores import output_key


class Suspects:
    def __init__(self, dossier: Dossier, audit: Audit) -> None:
        self._dossier, self._audit = dossier, audit
        self._is_corrupted = bool(audit.accusation and audit.accusation.fidelity == "corrupted")

    @cached_property
    def _readings(self) -> Readings:
        """Of everything, for a narrow verdict leaves out the rejects."""
        wanted = self._is_corrupted or self._dossier.campaign.policy.narrow
        everything = self._dossier.evidence(CANDIDATE) if wanted else None
        return read([everything], self._audit.scores, {}) if everything else Readings()

    @cached_property
    def requests(self) -> set[Request]:
        """Those with a token that stands out, or a failure that no healthy lane gives."""
        found = self._audit.fidelity
        limit = found.noise_floor.limits["margin"] if found else 0
        keys = {reading.output.key for reading in self._readings.tokens if reading.margin > limit}
        return {
            (leg.name, attempt.request_number)
            for leg in self._dossier.ours
            for attempt, row in zip(leg.attempts, leg.rows, strict=True)
            if row.judged
            if output_key(attempt) in keys or any(f.class_ == "engine" for f in row.failures)
        }

    def corrupted_tasks(self, undelivered: bool) -> list[str]:
        """`undelivered` says that rejects have refused the lane."""
        is_narrow = self._dossier.campaign.policy.narrow is not None
        if not (self._is_corrupted or (is_narrow and undelivered and self.requests)):
            return []
        if self._is_only_unlike_its_reference():
            return []
        tasks = {
            origin(attempt.task) if attempt.grammar else FREE_TEXT
            for leg in self._dossier.ours
            for attempt in leg.attempts
            if (leg.name, attempt.request_number) in self.requests
        }
        return sorted(tasks) or [EVERY_TASK]

    def _is_only_unlike_its_reference(self) -> bool:
        """As is a coarse quantization of other weights, or any lane under limits of one's own.

        Neither is refused by luck, and neither should bar a campaign that is set up as it ought.
        """
        accused = self._audit.accusation
        if accused is None or any(reason.code != "margin" for reason in accused.reasons):
            return False
        if has_other_weights(self._dossier):
            return "mean_margin" in Measured.of(self._readings).beyond(accused.noise_floor.limits)
        return not self._audit.is_corrupted_by_default()

    def notes(self) -> Iterator[Note]:
        tasks = self._dossier.campaign.promoted_for
        for leg in self._dossier.ours:
            numbers = sorted(number for name, number in self.requests if name == leg.name)
            if numbers:
                apart = f", {numbers[1] - numbers[0]} apart" if len(numbers) == 2 else ""
                said = f"{len(numbers)} of {plural(len(leg.rows), 'request')} went wrong"
                message = f"in {leg.name}, {said}: {requests(numbers)}{apart}"
                yield Note(code="suspect_requests", message=message)
            own = (r for r in leg.rows if r.task in tasks and r.measured and r.failures)
            for note in patterns(leg.rows, {*numbers, *(row.request_number for row in own)}):
                yield Note(code=note.code, message=f"in {leg.name}, {note.message}")
