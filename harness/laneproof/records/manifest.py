"""What was asked for and what really ran: `manifest.json`."""

from typing import Any, Literal, Self

from pydantic import Field

from laneproof.definitions.request import Definitions
from laneproof.definitions.scenario import Scenario
from laneproof.records.attempt import Problem
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.preflight import Preflight
from laneproof.worker.wire import Counters, EngineInfo

Ending = Literal["finished", "stopped", "interrupted", "failed"]


class Hardware(Record):
    os: str
    cpu: str
    cpu_count: int | None
    memory_gb: float


class ScenarioRun(Record):
    scenario: Scenario
    """As it was made to fit the lane."""
    is_over: bool = False
    cut_short: str | None = None
    """Why the rest of it could not be asked."""
    cancelled: int = 0
    counters: Counters = Counters()
    """The most that were running at once, and by how much the totals grew."""


class Launch(Record):
    index: int
    laneproof_version: str
    started_at: str
    hardware: Hardware
    environment: dict[str, str]
    """The variables that the lane sets or an engine reads, with secrets masked."""
    engine: EngineInfo | None = None
    """None until the engine has started."""
    startup_s: float | None = None
    fingerprint: str | None = None
    fingerprint_parts: dict[str, Any] = {}
    preflight: Preflight | None = None
    concurrency: int = 1
    skipped: dict[str, dict[str, str]] = Field(default={}, exclude_if=lambda tasks: not tasks)
    """By task and case, why this lane could not be asked a request of its traffic."""
    scenarios: list[ScenarioRun] = Field(default=[], exclude_if=lambda runs: not runs)
    has_run_its_scenarios: bool = Field(default=False, exclude_if=lambda has: not has)
    attempts: int | None = None
    """How many it had stored when it ended."""
    peak_memory_bytes: int | None = None
    peak_gpu_memory_bytes: int | None = None
    ended_at: str | None = None
    ending: Ending | None = None
    """None while it runs, and for ever if the harness was killed. A campaign that has seen enough
    leaves it "stopped"."""
    error: Problem | None = None


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    run_id: str
    command: list[str] = []
    request: dict[str, Any]
    """The names and flags of a `RunRequest`, with secrets masked."""
    definitions: Definitions
    task_sha256: dict[str, str]
    launches: list[Launch] = []

    def last_started(self) -> Launch | None:
        return next((launch for launch in reversed(self.launches) if launch.engine), None)

    def scenarios(self) -> list[ScenarioRun]:
        return [each for launch in self.launches for each in launch.scenarios]

    def skipped(self, task: str) -> dict[str, str]:
        return {c: why for each in self.launches for c, why in each.skipped.get(task, {}).items()}

    def model_name(self) -> str | None:
        launch, named = self.last_started(), self.definitions.lane.model
        return launch.engine.model_for(named) if launch and launch.engine else named

    def as_finished(self) -> Self:
        """For a campaign that itself answers for the launches that were cut off."""
        ended = {"ending": "finished", "error": None}
        launches = [
            launch
            if launch.ending == "finished"
            else launch.model_copy(update=ended | {"attempts": launch.attempts or 0})
            for launch in self.launches
        ]
        return self.model_copy(update={"launches": launches})


def gives_logits(manifest: Manifest) -> bool:
    """With this option, what vLLM calls log-probabilities are not."""
    return "logits" in str(manifest.definitions.lane.options.get("logprobs_mode"))
