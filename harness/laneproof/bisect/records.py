"""What a bisection comes to: `bisection.json`. A resumed one reads back only what was asked."""

from typing import Any, Literal

from pydantic import JsonValue, computed_field

from laneproof.fidelity.records import NoiseFloor, TokenInContext, Verdict
from laneproof.records.attempt import Problem
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.result import Note

BISECTION = "bisection.json"

Outcome = Literal["faulty", "clean", "skipped"]
"""A mix is skipped when it will not start, or cannot be judged."""
Role = Literal["good", "bad", "mix", "audit"]
Status = Literal["planned", "found", "inconclusive"]


class Setting(Record):
    """Its values are None where a lane does not have it, and masked where they are secret."""

    name: str
    good: JsonValue
    bad: JsonValue


class Trial(Record):
    """One launch."""

    role: Role
    run_dir: str
    applied: list[str] = []
    """The settings that it took from the bad lane."""
    requests: int = 0
    outcome: Outcome | None = None
    """None for an audit, and for a launch that was cut off."""
    fidelity: Verdict | None = None
    """The verdict on its outputs, which its outcome follows unless it broke down."""
    reason: str | None = None
    worst_token: TokenInContext | None = None
    scored_itself: bool = False
    error: Problem | None = None


class Cause(Record):
    """Settings that show the fault together, and with any one less do not."""

    settings: list[str]
    inseparable: list[str]
    """Those that may be innocent: without them, the others would not run."""


class Sensitivity(Record):
    faults: int
    among: int
    """Requests to the bad lane."""
    requests: int
    """The fewest that a mix must answer to be clean."""
    chance_of_missing: float | None
    """Of a clean verdict on a mix that has the bad lane's rate. None for a drift."""


class Bisection(Record):
    format_version: int = FORMAT_VERSION
    status: Status
    good: str
    bad: str
    causes: list[Cause] = []
    also_reverted: list[str] = []
    """Not guilty, but they would not run without the guilty."""
    reverted_lane: str | None = None
    reason: str | None = None
    """Why it is inconclusive."""
    notes: list[Note] = []
    interrupted: bool = False
    error: Problem | None = None
    settings: list[Setting]
    round: dict[str, int]
    """The requests of each task, which a launch repeats until it has been asked enough."""
    sensitivity: Sensitivity | None = None
    noise_floor: NoiseFloor | None = None
    trials: list[Trial] = []
    run_dir: str | None = None
    request: dict[str, Any]
    definitions_sha256: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def guilty(self) -> list[str]:
        return [name for cause in self.causes for name in cause.settings]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def launches(self) -> int:
        return len(self.trials)
