"""A campaign's stored evidence, read in, and what the plan still owes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from laneproof.definitions.files import shown
from laneproof.definitions.request import LOGPROB_CASES
from laneproof.errors import LANE_CHANGED, DefinitionError
from laneproof.fidelity.evidence import Evidence
from laneproof.metrics.rows import Row, by_repeat
from laneproof.promotion.records import (
    CANDIDATE,
    REFERENCE,
    Campaign,
    Requirement,
    Showing,
    Step,
    StoredCampaign,
)
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch, Manifest
from laneproof.records.scores import Scored, Scores, output_key
from laneproof.records.store import StoredRun

Reader = Callable[[StoredRun], Iterable[Attempt]]


@dataclass(frozen=True)
class StepRun:
    """One try at a step: a run of one launch."""

    name: str
    step: Step
    manifest: Manifest
    attempts: list[Attempt]
    scores: list[Scored]

    @property
    def launch(self) -> Launch:
        return self.manifest.launches[-1]

    @cached_property
    def rows(self) -> list[Row]:
        return [Row.of(attempt) for attempt in self.attempts]

    @cached_property
    def repeats(self) -> Counter[str]:
        """By task, those that were judged."""
        return Counter(task for task, _ in by_repeat(self.rows))

    @property
    def complete(self) -> bool:
        asked = self.step.plan.repeats_of.items()
        return self.launch.ending == "finished" and all(self.repeats[t] >= n for t, n in asked)

    def place(self, row: Row) -> str:
        return f"{row.task}, request {row.request_number} of {self.name}"


@dataclass(frozen=True)
class CampaignState:
    folder: str
    campaign: Campaign
    legs: list[StepRun]

    @classmethod
    def of(cls, stored: StoredCampaign, read: Reader = StoredRun.attempts) -> Self:
        campaign, legs = stored.campaign(), []
        steps = {step.name: step for step in campaign.steps}
        for name, run in stored.runs():
            manifest = run.manifest()
            if name not in steps or manifest.launches[1:]:
                raise DefinitionError(f"{shown(run.folder)}: is not a launch of this campaign")
            if manifest.launches:
                found = list(read(run)), list(run.scores())
                legs.append(StepRun(run.folder.name, steps[name], manifest, *found))
        return cls(str(stored.folder), campaign, legs)

    def of_lane(self, lane: str) -> list[StepRun]:
        """Without the launches that were turned away for being another lane than before."""
        own = (leg for leg in self.legs if leg.step.lane == lane)
        return [
            leg for leg in own if not (leg.launch.error and leg.launch.error.code == LANE_CHANGED)
        ]

    @property
    def ours(self) -> list[StepRun]:
        return self.of_lane(CANDIDATE)

    def identity(self, lane: str) -> Launch | None:
        """The lane's first launch that got far enough to have a fingerprint."""
        return next((leg.launch for leg in self.of_lane(lane) if leg.launch.fingerprint), None)

    def evidence(self, lane: str, keep: Callable[[Attempt], bool] | None = None) -> Evidence | None:
        legs = [leg for leg in self.of_lane(lane) if leg.launch.engine]
        # Once nothing is owed, a launch that was cut off while it stopped has lost nothing.
        is_whole = not self.pending()
        runs = [
            (leg.manifest.as_finished() if is_whole else leg.manifest, filter(keep, leg.attempts))
            for leg in legs
        ]
        return Evidence.joined(self.folder, runs) if runs else None

    def has_unscored_output(self) -> bool:
        scores, attempts = self.scores(), (a for leg in self.ours for a in leg.attempts)
        return any(a.token_ids and output_key(a) not in scores for a in attempts)

    def scores(self, lane: str = REFERENCE) -> Scores:
        return {scored.key: scored for leg in self.of_lane(lane) for scored in leg.scores}

    def fullest(self, task: str) -> StepRun | None:
        """The launch with the most repeats of the task, made one at a time."""
        asked = (
            leg for leg in self.ours if leg.repeats[task] and leg.step.purpose != "concurrency"
        )
        return max(asked, key=lambda leg: leg.repeats[task], default=None)

    def tries(self, step: Step) -> list[StepRun]:
        return [leg for leg in self.legs if leg.step.name == step.name]

    def owed(self, step: Step) -> dict[str, int] | None:
        """The repeats that another try must make, or None if the step is done."""
        tries = self.tries(step)
        if step.purpose == "main":
            return dict(_owed_of_main(step, tries)) or None
        return None if any(leg.complete for leg in tries) else step.plan.repeats_of

    def pending(self) -> list[Step]:
        return [step for step in self.campaign.steps if self.owed(step) is not None]


def _owed_of_main(step: Step, tries: Sequence[StepRun]) -> Iterator[tuple[str, int]]:
    """A task's repeats count only if one launch made them all, but each task stands by itself."""
    asked_again = {r.task for leg in tries for r in leg.rows if r.phase == "logprobs" and r.judged}
    for task, repeats in step.plan.repeats_of.items():
        if not any(leg.repeats[task] >= repeats for leg in tries):
            yield task, repeats
        elif step.plan.logprobs and task not in asked_again:
            yield task, min(repeats, LOGPROB_CASES)


Finding = tuple[Showing, str, str]
"""A status, a code for the cause, and a sentence."""

PENDING: Finding = ("pending", "not_reached", "not reached")

_WORST_FIRST: Sequence[Showing] = ("failed", "unknown", "pending", "proven")
_MOST_LISTED = 12


def proven(detail: str) -> Finding:
    return "proven", "proven", detail


def requirement(name: str, findings: Iterable[Finding]) -> Requirement:
    """It stands as its worst finding does."""
    status, code, detail = min(findings, key=lambda f: _WORST_FIRST.index(f[0]), default=PENDING)
    return Requirement(name=name, status=status, code=code, detail=detail)


def requests(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:_MOST_LISTED])) + ", ..." * (len(numbers) > _MOST_LISTED)
    return f"request{'s' if numbers[1:] else ''} {listed}"
