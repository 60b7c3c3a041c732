"""What a user asked a run to do, and the lane, tasks and plan that this resolves to."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt

from laneproof.definitions.base import Definition, parse
from laneproof.definitions.files import beside
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import FLAGS, LaneFile, load_lane, merged
from laneproof.definitions.scenario import (
    BUILT_IN_SCENARIOS,
    FREE,
    SAMPLED,
    Scenarios,
    load_scenarios,
    own_tasks,
)
from laneproof.definitions.suite import Suite, is_url
from laneproof.definitions.task import Sampling, Task
from laneproof.definitions.task_file import NONE, TaskFlags, load_task, tagged
from laneproof.errors import DefinitionError

RetryPolicy = Literal["same", "reseed", "cold"]

DEFAULT_REPEATS = 30
DEFAULT_TRANSPORT_RETRIES = 3
LOGPROB_CASES = 32
AUTOMATIC = "auto"
"""As a scenario's name: the short form of those that the lane's settings call for."""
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
    unseeded: bool = False
    """Send every other sampled repeat with no seed, for a seed turns vLLM's fast samplers off."""
    scenarios: Scenarios | None = Field(default=None, exclude_if=lambda own: own is None)
    """Run after the repeats. They are audited, and not timed."""
    fail_fast: bool = False
    """Stop at the first repeat that is not delivered."""

    def repeats(self, task: Task) -> int:
        """In a soak run, the fewest."""
        if task.name in (FREE, SAMPLED):
            return 0
        if task.name in self.repeats_of:
            return self.repeats_of[task.name]
        return self.repeat or max(1 if self.duration_s else DEFAULT_REPEATS, len(task.cases))

    def sampling(self, task: Task, repeat_index: int, attempt_index: int) -> Sampling:
        """Sampled repeats each get a seed of their own; under one seed they would be one trial."""
        sampling, seed = task.sampling, task.sampling.seed
        if not sampling.greedy and self.unseeded and repeat_index % 2 and not task.pins:
            seed = None
        if seed is not None:
            retries = attempt_index * _RETRY_STRIDE if self.retry_policy == "reseed" else 0
            seed = (seed + retries + (0 if sampling.greedy else repeat_index)) % (1 << 31)
        return sampling.model_copy(update={"seed": seed})

    def is_cold(self, attempt_index: int) -> bool:
        return self.cold or (self.retry_policy == "cold" and attempt_index > 0)


class RunRequest(Definition):
    """Names and flags, not contents: a resumed run resolves them again to see what changed."""

    suite: str | None = None
    lane: str | None = None
    lane_flags: LaneFile = LaneFile()
    tasks: list[str] = []
    tags: list[str] = []
    scenarios: list[str] = []
    task_flags: TaskFlags = TaskFlags()
    needs_grammar: bool = False
    plan: Plan = Plan()
    out: str | None = None
    sites_dir: str | None = None

    @property
    def named_scenarios(self) -> list[str]:
        return [name for name in self.scenarios if name != NONE]

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def with_changes(self, changes: dict[str, Any]) -> Self:
        return parse(type(self), merged(self.given(), changes), FLAGS)

    def in_its_suite(self) -> Self:
        """Anchored, and naming the suite that it would use here and now."""
        return self.with_changes({"suite": str(Suite.at(self.suite).roots[0])}).anchored()

    def anchored(self) -> Self:
        """The same request, meaning the same from any other folder.

        A URL in place of the lane becomes its `base_url`, where a secret in it is looked for.
        """
        data = self.given()
        if is_url(self.lane):
            data = merged(data, {"lane": None, "lane_flags": {"base_url": self.lane}})
        lane, task = data.get("lane_flags", {}), data.get("task_flags", {})
        _update(data, suite=_absolute, out=_absolute, sites_dir=_absolute, lane=_if_a_file)
        _update(data, tasks=lambda references: list(map(_if_a_file, references)))
        _update(data, scenarios=lambda references: list(map(_if_a_file, references)))
        _update(task, prefill=_if_a_file, grammar=_if_a_file)
        _update(lane, cache_root=_absolute, python=_if_a_file, model=_if_there)
        _update(lane, patch=_patch, controls=lambda references: list(map(_if_a_file, references)))
        return self.with_changes(data)


def _update(table: dict[str, Any], **changes: Callable[[Any], Any]) -> None:
    table.update({key: change(table[key]) for key, change in changes.items() if table.get(key)})


def _absolute(path: str) -> str:
    return str(beside(Path.cwd(), path))


def _if_there(reference: str) -> str:
    return _absolute(reference) if Path(_absolute(reference)).exists() else reference


def _if_a_file(reference: str) -> str:
    """A bare word is a name, even where a file of that name lies about."""
    return _if_there(reference) if "/" in reference or "." in reference else reference


def _patch(reference: str) -> str:
    file, colon, function = reference.rpartition(":")
    return f"{_if_a_file(file)}{colon}{function}"


class Definitions(Definition):
    lane: Lane
    tasks: list[Task]
    plan: Plan


def resolve(request: RunRequest) -> Definitions:
    suite = Suite.at(request.suite)
    tasks = load_tasks(suite, request)
    lane = load_lane(suite, request.lane, request.lane_flags)
    if not (asked := request.named_scenarios):
        return Definitions(lane=lane, tasks=tasks, plan=request.plan)
    is_automatic = AUTOMATIC in asked
    built_in = [name for name in BUILT_IN_SCENARIOS if is_automatic or name in asked]
    files = [each for each in asked if each not in (AUTOMATIC, *BUILT_IN_SCENARIOS)]
    written, named = load_scenarios(suite, files, tasks)
    scenarios = Scenarios(
        built_in=built_in,
        written=written,
        is_automatic=is_automatic,
        is_short=is_automatic,
        tasks=[task.name for task in tasks if task.grammar or task.has_tools],
    )
    repeats = request.plan.repeats_of | {task.name: 0 for task in named}
    plan = request.plan.model_copy(update={"scenarios": scenarios, "repeats_of": repeats})
    own = own_tasks(request.task_flags.prompt_format or "chat")
    return Definitions(lane=lane, tasks=[*tasks, *named, *own], plan=plan)


def load_tasks(suite: Suite, request: RunRequest) -> list[Task]:
    references = [*request.tasks, *(name for tag in request.tags for name in tagged(suite, tag))]
    if not (references or request.named_scenarios):
        raise DefinitionError("name a task with --task, or several with --tag")
    tasks: dict[str, Task] = {}
    for reference in references:
        task = load_task(suite, reference, request.task_flags)
        if tasks.setdefault(task.name, task) != task:
            raise DefinitionError(f'two different tasks are named "{task.name}"; rename one file')
    if request.needs_grammar and not any(task.grammar for task in tasks.values()):
        raise DefinitionError("the --structured flags ask for the task's grammar, and it has none")
    return list(tasks.values())
