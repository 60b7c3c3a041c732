"""A campaign's folder: its plan in `campaign.json`, a run for each launch, and `promotion.json`."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import JsonValue

from laneproof.definitions.lane import Lane
from laneproof.definitions.request import Plan
from laneproof.definitions.task import Task
from laneproof.definitions.task_file import TaskFlags
from laneproof.fidelity.records import Fidelity
from laneproof.promotion.policy import Policy
from laneproof.records.attempt import Problem
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Estimate, Note, Runtime, TaskResult
from laneproof.records.store import ATTEMPTS, MANIFEST, SCORES, StoredRun, read_versioned

CAMPAIGN = "campaign.json"
DRIFT = "drift"
SCREEN_AUDIT, MAIN_AUDIT = "screen-audit", "audit"
EARLIER, REPLAY = "earlier", "replay"
PROBES = "probes@free"
"""The task that holds the varied probes' prompts."""

SAMPLED_PROBES = "probes@sampled"
Purpose = Literal["screen", "main", "concurrency", "speed", "audit", "baseline"]

_RUN = re.compile(r"(\d+)-([\w-]+)")


class Step(Record):
    """One launch, or the copying of a baseline. If it is cut short, resuming makes it again."""

    name: str
    purpose: Purpose
    lane: str
    """A key of the campaign's `lanes`."""
    plan: Plan
    """Its `repeats_of` names the tasks."""

    def is_audit_by(self, lane: str) -> bool:
        return (self.purpose, self.lane) == ("audit", lane)


class TimeEstimate(Record):
    """For a lane that passes, and needs no control launched."""

    seconds: dict[str, float]
    """By step."""
    is_measured: bool
    """The pace is that of a baseline. If not, it is only a usual one."""
    decode_tok_s: float
    start_s: float


class Outline(Record):
    """What `--dry-run --json` prints."""

    format_version: int = FORMAT_VERSION
    dry_run: bool = True
    lanes: dict[str, str]
    promoted_for: list[str]
    policy: Policy
    steps: list[Step]
    estimate: TimeEstimate


class OneTask(NamedTuple):
    """What a narrow promotion is for. Under another name, a grammar is still the same."""

    name: str
    grammar_sha256: str | None

    def is_among(self, tasks: Collection[str], grammars: Collection[str | None]) -> bool:
        return self.name in tasks or EVERY_TASK in tasks or self.grammar_sha256 in grammars


class Campaign(Record):
    """Written once, before anything starts."""

    format_version: int = FORMAT_VERSION
    campaign_id: str
    command: list[str]
    request: dict[str, Any]
    """The names and flags of a `PromotionRequest`, with secrets masked."""
    roots: list[str]
    """The user's suite and the built-in one, so that a clone can find the same files."""
    ledger: str
    """Relative to the campaign's folder."""
    model: str | None
    policy: Policy
    lanes: dict[str, Lane]
    lane_changes: list[str]
    lane_files: list[dict[str, Any]]
    """The candidate's file and its ancestors."""
    baselines: dict[str, str | None]
    """The lanes to outrun, each with the fingerprint under which it was promoted."""
    promoted_for: list[str]
    task_references: dict[str, str]
    """The name or path by which each of those, and each known-answer task, was found."""
    tasks: dict[str, Task]
    """Those, and all that were made for the campaign."""
    steps: list[Step]
    reference_run: str | None = None
    """The id of the run in the baseline, if the reference was given as one."""

    def outline(self, estimate: TimeEstimate) -> Outline:
        names = {key: lane.name for key, lane in self.lanes.items()}
        return Outline(
            lanes=names,
            promoted_for=self.promoted_for,
            policy=self.policy,
            steps=self.steps,
            estimate=estimate,
        )

    @property
    def task_flags(self) -> TaskFlags:
        return TaskFlags.model_validate(self.request["candidate"].get("task_flags", {}))

    def concessions(self) -> list[str]:
        """Where it tests other than the default policy and the tasks' own files would."""
        flags = (f"{name}={value}" for name, value in self.task_flags.sampling.items())
        return [*self.policy.concessions(), *flags]

    @property
    def narrow_task(self) -> str | None:
        return self.promoted_for[0] if self.policy.narrow else None

    @property
    def only(self) -> OneTask | None:
        task = self.tasks[self.narrow_task] if self.narrow_task else None
        return OneTask(task.name, task.grammar.sha256) if task and task.grammar else None


class StoredCampaign:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def campaign(self) -> Campaign:
        return read_versioned(self.folder / CAMPAIGN, Campaign, "a promotion's folder")

    def runs(self) -> list[tuple[str, StoredRun]]:
        """In the order in which they were made, each with the name of its step."""
        return [
            (name, StoredRun(path))
            for _, name, path in self._numbered()
            if (path / MANIFEST).exists()
        ]

    def earlier(self) -> dict[str, "StoredCampaign"]:
        """Copies of what the lane wrote in other campaigns, by their entries in the ledger."""
        found = sorted(self.folder.glob(f"{EARLIER}/*/{CAMPAIGN}"))
        return {path.parent.name: StoredCampaign(path.parent) for path in found}

    def replay(self) -> "Replay | None":
        path = self.folder / REPLAY / "replay.json"
        return read_versioned(path, Replay, "a replay") if path.exists() else None

    def next_folder(self, step: Step) -> Path:
        last = max((number for number, _, _ in self._numbered()), default=0)
        return self.folder / f"{last + 1:02}-{step.name}"

    def evidence(self) -> dict[str, Path]:
        """The files that a decision follows from, by their paths in the folder."""
        files = [self.folder / CAMPAIGN]
        files += (run.folder / f for _, run in self.runs() for f in (MANIFEST, ATTEMPTS, SCORES))
        files += (file for each in self.earlier().values() for file in each.evidence().values())
        return {str(file.relative_to(self.folder)): file for file in files if file.exists()}

    def _numbered(self) -> list[tuple[int, str, Path]]:
        found = ((_RUN.fullmatch(path.name), path) for path in self.folder.glob("*"))
        return sorted((int(named[1]), named[2], path) for named, path in found if named)


Decision = Literal["promoted", "refused", "inconclusive"]
Scope = Literal["general", "narrow"]
RequirementStatus = Literal["proven", "failed", "unknown", "pending"]

NOT_CLEARED = "free-form output is not cleared: this covers only the task, under its grammar"
EVERY_TASK, FREE_TEXT = "*", "free text"
PROMOTION = "promotion.json"


class Requirement(Record):
    """One thing that the policy asks for. It is "pending" if the campaign did not get that far."""

    name: str
    status: RequirementStatus
    code: str
    """For one that is not proven, the cause."""
    detail: str


class Speedup(Record):
    lane: str
    tok_s: list[float]
    ratio: Estimate


class SpeedFindings(Record):
    """In accepted tok/s of normally tokenized text, on cold and varied prompts."""

    tok_s: list[float]
    """The candidate's, a figure a launch."""
    estimate: Estimate
    over: list[Speedup]


class Replay(Record):
    """The fewest of a scenario's requests that were found to show a fault."""

    format_version: int = FORMAT_VERSION
    scenario: str
    requests: int
    is_confirmed: bool
    """The lane was started again, and they showed it there."""
    command: list[str]


class Promotion(Record):
    format_version: int = FORMAT_VERSION
    campaign_id: str
    run_dir: str
    decision: Decision
    passed: bool
    reasons: list[Note]
    notes: list[Note]
    interrupted: bool
    error: Problem | None
    """What stopped the last launch."""
    next_step: str | None
    """What a resumed campaign would do, if anything."""
    lane: str
    lane_changes: list[str]
    """What flags laid over the lane's file, and is part of what was judged."""
    reference: str
    model: str | None
    runtime: Runtime | None
    scope: Scope
    free_form_cleared: bool
    policy: Policy
    requirements: list[Requirement]
    promoted_for: list[str]
    tasks: dict[str, TaskResult]
    """Each from the launch that has most of its repeats."""
    fidelity: Fidelity | None
    coverage: str | None = None
    """What the verdict holds for, in a line."""
    replay: Replay | None = None
    corrupted_tasks: list[str]
    """Where corruption showed; "free text" is any output with no grammar. Such a refusal stands."""
    speed: SpeedFindings | None
    untested: dict[str, JsonValue]
    """The settings that both lanes share, so that a fault in one would not show."""
    launches: int
    elapsed_s: float
    ledger_entry: str | None = None


class Vacancy(Record):
    model: str | None
    task: str
    now: str | None
    """The lane that is promoted for it from now on, if any promotion still holds."""


class Revocation(Record):
    """What `revoke --json` prints."""

    format_version: int = FORMAT_VERSION
    passed: bool = True
    lane: str
    reason: str
    revoked: list[str]
    """The entries of the promotions."""
    tasks: list[Vacancy]
    ledger_entry: str
