"""What a campaign comes to: `promotion.json`. Derived, and never read back."""

from typing import Literal

from pydantic import JsonValue

from laneproof.definitions.policy import Policy
from laneproof.records.attempt import Problem
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.fidelity import Fidelity
from laneproof.records.result import Note, Runtime, TaskResult
from laneproof.records.speed import Estimate

Decision = Literal["promoted", "refused", "inconclusive"]
Scope = Literal["general", "narrow"]
Showing = Literal["proven", "failed", "unknown", "pending"]

NOT_CLEARED = "free-form output is not cleared: the grant is for this task and its grammar alone"
EVERY_TASK, FREE_TEXT = "*", "free text"
PROMOTION = "promotion.json"


class Requirement(Record):
    """One thing that the policy asks for. It is "pending" if the campaign did not get that far."""

    name: str
    status: Showing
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
    corrupted_tasks: list[str]
    """Where corruption showed; "free text" is any output with no grammar. Such a refusal stands."""
    speed: SpeedFindings | None
    untested: dict[str, JsonValue]
    """The settings that both lanes share, so that a fault in one would not show."""
    launches: int
    elapsed_s: float
    ledger_entry: str | None = None
