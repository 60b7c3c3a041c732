"""How many outputs a run asks for, and what it does about a reject."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from laneproof.definitions.base import Definition
from laneproof.definitions.task import Sampling, Task

RetryPolicy = Literal["same", "reseed", "cold"]

DEFAULT_REPEATS = 30
DEFAULT_TRANSPORT_RETRIES = 3
LOGPROB_CASES = 8
_RETRY_STRIDE = 1_000_003  # keeps a retry's seed away from those of other repeats


class Plan(Definition):
    warmup_runs: int = Field(default=1, ge=0)
    repeat: int | None = Field(default=None, gt=0)
    repeats_of: dict[str, NonNegativeInt] = {}
    """For the tasks named, in place of `repeat`."""
    retry_until_pass: int = Field(default=1, gt=0)
    """Attempts in all at one output."""
    retry_policy: RetryPolicy = "same"
    transport_retries: int = Field(default=DEFAULT_TRANSPORT_RETRIES, ge=0)
    concurrency: int = Field(default=1, gt=0, le=1024)
    cold: bool = False
    duration_s: float | None = Field(default=None, gt=0)
    """Go on adding repeats until this much time has been measured."""
    logprobs: bool = False
    """Afterwards, ask some prompts again for the lane's own log-probabilities, for an audit."""

    def repeats(self, task: Task) -> int:
        """In a soak run, the fewest."""
        if task.name in self.repeats_of:
            return self.repeats_of[task.name]
        return self.repeat or max(1 if self.duration_s else DEFAULT_REPEATS, len(task.cases))

    def sampling(self, task: Task, repeat_index: int, attempt_index: int) -> Sampling:
        """Sampled repeats each get a seed of their own; under one seed they would be one trial."""
        offset = 0 if task.sampling.greedy else repeat_index
        if self.retry_policy == "reseed":
            offset += attempt_index * _RETRY_STRIDE
        return task.sampling.model_copy(update={"seed": (task.sampling.seed + offset) % (1 << 31)})

    def is_cold(self, attempt_index: int) -> bool:
        return self.cold or (self.retry_policy == "cold" and attempt_index > 0)
