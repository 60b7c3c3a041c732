"""Whether a verdict of `corrupted` stands against the lane, and in which tasks.

This is the one rule of promote, compare, audit and sweep. A verdict that stands bars the lane, so
it must not be one that a command which was set up as it ought would not have reached.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from laneproof.definitions.derived import origin
from laneproof.fidelity.assessment import assess
from laneproof.fidelity.departures import compare_to_departures
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import Fidelity, Strictness
from laneproof.fidelity.signals import Measured
from laneproof.promotion.records import EVERY_TASK, FREE_TEXT
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Manifest
from laneproof.records.scores import Scores


@dataclass(frozen=True)
class Case:
    """A lane's runs, and what a reference made of them."""

    runs: Sequence[tuple[Manifest, Sequence[Attempt]]]
    references: Sequence[Evidence]
    scores: Scores

    def verdict(self, strictness: Strictness | None = None) -> Fidelity:
        return assess(self._evidence(), self.references, self.scores, strictness or Strictness())

    def excuse(self, *, reference_is_refused: bool = False) -> str | None:
        """Why a verdict of `corrupted` does not stand, if it does not."""
        if _is_corrupted(Case(self.runs, [], {}).verdict()):
            return None  # it takes no reference to see it
        if reference_is_refused:
            return "its reference has itself been refused for corruption"
        if not _is_corrupted(found := self.verdict()):
            return "by the default limits it is not corrupted"
        if self._has_other_weights() and self._differs_throughout(found):
            return "it differs throughout from a reference with other weights"
        return None

    def corrupted_tasks(self) -> list[str]:
        """Those whose outputs alone are enough for the verdict."""
        tasks = sorted({task_of(attempt) for attempt in self.attempts()})
        guilty = [task for task in tasks if _is_corrupted(self._only(task).verdict())]
        is_of_the_launch = _is_corrupted(self._only(None).verdict())
        return guilty if guilty and not is_of_the_launch else [EVERY_TASK]

    def attempts(self) -> Iterable[Attempt]:
        return (attempt for _, attempts in self.runs for attempt in attempts)

    def _only(self, task: str | None) -> "Case":
        runs = [(m, [a for a in attempts if task_of(a) == task]) for m, attempts in self.runs]
        return Case(runs, self.references, self.scores)

    def _evidence(self) -> Evidence:
        return Evidence.joined("", self.runs)

    def _has_other_weights(self) -> bool:
        manifests = [self._evidence().manifest, *(each.manifest for each in self.references)]
        launches = filter(None, (manifest.last_started() for manifest in manifests))
        return len({launch.fingerprint_parts.get("model") for launch in launches}) > 1

    def _differs_throughout(self, found: Fidelity) -> bool:
        """As does a coarse quantization, or another model."""
        theirs = (output.attempt for run in self.references for output in run.outputs.values())
        measured = Measured(compare_to_departures(self._evidence(), self.scores, {}, theirs)[0])
        return measured.is_beyond("mean_margin", found.noise_floor.limits["mean_margin"])


def grammars_of(attempts: Iterable[Attempt], tasks: Sequence[str]) -> list[str]:
    """The hashes of the grammars under which these tasks ran."""
    return sorted({a.grammar.sha256 for a in attempts if a.grammar and task_of(a) in tasks})


def task_of(attempt: Attempt) -> str:
    return origin(attempt.task) if attempt.grammar else FREE_TEXT


def _is_corrupted(found: Fidelity) -> bool:
    return found.fidelity == "corrupted"
