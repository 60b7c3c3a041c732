"""What a run comes to: `result.json`. It is derived from the evidence and never read back."""

from typing import Literal

from laneproof.definitions.request import Plan
from laneproof.definitions.task import HashLevel
from laneproof.records.attempt import Problem
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.preflight import Preflight, Proof
from laneproof.records.validation import Failure
from laneproof.worker.wire import Mode, ResolvedMode


class Estimate(Record):
    value: float
    low: float | None
    high: float | None
    """One launch gives no interval."""
    launches: int

    def at_least(self, bound: float) -> Proof:
        if self.low is not None and self.low >= bound:
            return "proven"
        return "failed" if self.high is not None and self.high < bound else "unknown"


Status = Literal["passed", "failed", "refused", "incomplete"]
Cache = Literal["warm", "cold", "unknown"]


class Percentiles(Record):
    p50: float
    p90: float
    p99: float


class Metrics(Record):
    """docs/formats.md gives each formula. A figure that cannot be known is None."""

    effective_accepted_output_tok_s: float | None
    effective_accepted_normal_tok_s: float | None
    seconds_per_accepted_output: float | None
    accepted_output_tok_s: float | None
    accepted_output_mean_decode_tok_s: float | None
    post_first_effective_accepted_output_tok_s: float | None
    effective_wall_accepted_output_tok_s: float | None
    all_output_tok_s: float | None
    all_total_tok_s_counting_prompt_per_candidate: float | None
    prefill_tok_s: float | None
    decode_tok_s: float | None
    latency_s: Percentiles | None
    time_to_first_token_s: Percentiles | None
    draft_acceptance_rate: float | None
    first_attempt_pass_rate: float | None
    first_attempt_pass_rate_lower_bound: float | None
    repeats_one_greedy_request: bool
    expected_outputs: int
    judged_repeats: int
    accepted_outputs: int
    rejected_attempts: int
    first_attempt_passes: int
    engine_errors: int
    transport_retries: int
    accepted_output_tokens: int | None
    all_attempt_tokens: int | None
    accepted_decode_elapsed_s: float
    all_attempt_decode_elapsed_s: float
    cache: Cache
    failure_counts: dict[str, int]
    error_counts: dict[str, int]
    failing_requests: dict[int, list[int]]


class Stability(Record):
    """One kind of hash, among identical greedy requests."""

    compared: int
    distinct: int | None
    commonest_share: float | None
    commonest_sha256: str | None
    stable: bool | None


class Example(Record):
    """The first rejected attempt to show some failure."""

    launch: int
    request_number: int
    failure: Failure


class TaskResult(Record):
    status: Status
    passed: bool
    metrics: Metrics
    stability: dict[HashLevel, Stability]
    examples: list[Example]
    first_output: str | None
    """What the model generated in its first repeat, if that was delivered."""


class Window(Record):
    """A stretch of a soak run."""

    start_s: float
    attempts: int
    rejected_attempts: int
    engine_errors: int
    effective_wall_accepted_output_tok_s: float | None


class Note(Record):
    code: str
    message: str


class Runtime(Record):
    lane: str
    engine: str
    model: str | None
    model_revision: str | None
    requested_mode: Mode | None
    resolved_mode: ResolvedMode
    fingerprint: str | None
    unhonoured_options: dict[str, str]
    versions: dict[str, str]
    launches: int
    concurrency: int
    preflight: Preflight | None
    peak_memory_bytes: int | None
    peak_gpu_memory_bytes: int | None
    plan: Plan


class Result(Record):
    format_version: int = FORMAT_VERSION
    run_id: str
    run_dir: str
    passed: bool
    status: Status
    interrupted: bool
    error: Problem | None
    """What stopped the last launch."""
    metrics: Metrics
    tasks: dict[str, TaskResult]
    runtime: Runtime
    timeline: list[Window]
    notes: list[Note]
