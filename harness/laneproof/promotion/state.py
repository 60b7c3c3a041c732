"""A campaign's stored evidence, read in, and what the plan has still to do."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.request import LOGPROB_CASES
from laneproof.definitions.task import Task
from laneproof.errors import LANE_CHANGED, DefinitionError
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import CANDIDATE, REFERENCE
from laneproof.metrics.rows import Row, by_repeat, launch_in_words, place_of
from laneproof.promotion.identity import Identity
from laneproof.promotion.records import (
    Campaign,
    Requirement,
    RequirementStatus,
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

    @property
    def is_a_start(self) -> bool:
        """If not, its engine was already running, or it is the copy of a baseline."""
        has_started = self.launch.engine is None or self.launch.startup_s is not None
        return has_started and self.step.purpose != "baseline"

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

    @property
    def title(self) -> str:
        return launch_in_words(self.name)

    def place(self, row: Row) -> str:
        return f"{place_of(row)} of {self.title}"


@dataclass(frozen=True, eq=False)
class CampaignState:
    folder: str
    campaign: Campaign
    runs: list[StepRun]
    earlier: dict[str, "CampaignState"]
    """What the lane wrote in other campaigns, by their entries in the ledger."""

    @classmethod
    def of(cls, stored: StoredCampaign, read: Reader = StoredRun.attempts) -> "CampaignState":
        """The same object until a file changes, so that what is worked out from it is kept."""
        stats = [(name, path.stat()) for name, path in stored.evidence().items()]
        stamps = tuple((name, own.st_ino, own.st_size, own.st_ctime_ns) for name, own in stats)
        return cls._read(stored.folder, read, stamps)

    @classmethod
    @lru_cache(2)
    def _read(cls, folder: Path, read: Reader, _stamps: object) -> "CampaignState":
        stored = StoredCampaign(folder)
        campaign, runs = stored.campaign(), []
        steps = {step.name: step for step in campaign.steps}
        for name, run in stored.runs():
            manifest = run.manifest()
            if name not in steps or manifest.launches[1:]:
                raise DefinitionError(f"{shown(run.folder)}: is not a launch of this campaign")
            if manifest.launches:
                found = list(read(run)), list(run.scores())
                runs.append(StepRun(run.folder.name, steps[name], manifest, *found))
        earlier = {entry: CampaignState.of(copy) for entry, copy in stored.earlier().items()}
        return cls(str(stored.folder), campaign, runs, earlier)

    def of_lane(self, lane: str) -> list[StepRun]:
        """Without the launches that were turned away for being another lane than before."""
        own = (run for run in self.runs if run.step.lane == lane)
        return [
            run for run in own if not (run.launch.error and run.launch.error.code == LANE_CHANGED)
        ]

    @property
    def candidate_runs(self) -> list[StepRun]:
        return self.of_lane(CANDIDATE)

    def identity(self, lane: str) -> Launch | None:
        """The lane's first launch that got far enough to have a fingerprint."""
        return next((run.launch for run in self.of_lane(lane) if run.launch.fingerprint), None)

    def lane(self, lane: str) -> Identity | None:
        launch = self.identity(lane)
        return Identity.of(self.campaign.lanes[lane], launch) if launch else None

    def written(self) -> list[tuple[Manifest, list[Attempt]]]:
        return [(run.manifest, run.attempts) for run in self.candidate_runs if run.launch.engine]

    def evidence(self, lane: str, keep: Callable[[Attempt], bool] | None = None) -> Evidence | None:
        # Once nothing remains, a launch that was cut off while it stopped has lost nothing.
        is_whole = not self.pending()
        runs = [
            (run.manifest.as_finished() if is_whole else run.manifest, run.attempts)
            for run in self.of_lane(lane)
            if run.launch.engine
        ]
        return Evidence.joined(self.folder, runs, keep) if runs else None

    def has_unscored_output(self, scores: Scores) -> bool:
        attempts = (attempt for run in self.candidate_runs for attempt in run.attempts)
        return any(a.token_ids and output_key(a) not in scores for a in attempts)

    def scores(self, lane: str = REFERENCE) -> Scores:
        return {scored.key: scored for run in self.of_lane(lane) for scored in run.scores}

    def fullest(self, task: str) -> StepRun | None:
        """The launch with the most repeats of the task, made one at a time."""
        asked = (
            run
            for run in self.candidate_runs
            if run.repeats[task] and run.step.purpose != "concurrency"
        )
        return max(asked, key=lambda run: run.repeats[task], default=None)

    def tries(self, step: Step) -> list[StepRun]:
        return [run for run in self.runs if run.step.name == step.name]

    def remaining(self, step: Step) -> dict[str, int] | None:
        """The repeats that another try must make, or None if the step is done."""
        tries = self.tries(step)
        if step.purpose == "main":
            return dict(_remaining_of_main(step, tries, self.campaign.tasks)) or None
        return None if any(run.complete for run in tries) else step.plan.repeats_of

    def pending(self) -> list[Step]:
        return [step for step in self.campaign.steps if self.remaining(step) is not None]


def _remaining_of_main(
    step: Step, tries: Sequence[StepRun], tasks: Mapping[str, Task]
) -> Iterator[tuple[str, int]]:
    """A task's repeats count only if one launch made them all, but each task stands by itself."""
    asked_again = {r.task for run in tries for r in run.rows if r.phase == "logprobs" and r.judged}
    has_scenarios_left = step.plan.scenarios and not any(
        run.launch.has_run_its_scenarios for run in tries
    )
    for task, repeats in step.plan.repeats_of.items():
        wants_logprobs = step.plan.logprobs and repeats and not tasks[task].model_sampling
        if not any(run.repeats[task] >= repeats for run in tries):
            yield task, repeats
        elif wants_logprobs and task not in asked_again:
            yield task, min(repeats, LOGPROB_CASES)
        elif has_scenarios_left:
            yield task, 0


Finding = tuple[RequirementStatus, str, str]
"""A status, a code for the cause, and a sentence."""

PENDING: Finding = ("pending", "not_reached", "not reached")

_WORST_FIRST: Sequence[RequirementStatus] = ("failed", "unknown", "pending", "proven")


def proven(detail: str) -> Finding:
    return "proven", "proven", detail


def requirement(name: str, findings: Iterable[Finding]) -> Requirement:
    """It stands as its worst finding does."""
    status, code, detail = min(findings, key=lambda f: _WORST_FIRST.index(f[0]), default=PENDING)
    return Requirement(name=name, status=status, code=code, detail=detail)
