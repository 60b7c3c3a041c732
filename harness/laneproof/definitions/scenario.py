"""A scenario: requests with their timing, which overlap, share prefixes or are cancelled."""

import itertools
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from laneproof.definitions.base import Definition, parse
from laneproof.definitions.derived import TO_THE_BUDGET
from laneproof.definitions.files import read_toml, shown
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import PromptFormat, Sampling, Task
from laneproof.definitions.task_file import load_task
from laneproof.errors import DefinitionError, suggestion

BuiltIn = Literal[
    "overlap",
    "prefix_cache",
    "chunked_prefill",
    "speculation",
    "long_answer",
    "long_context",
    "kv_pressure",
    "cancellation",
]
BUILT_IN_SCENARIOS: tuple[BuiltIn, ...] = get_args(BuiltIn)
FREE, SAMPLED = "scenarios@free", "scenarios@sampled"
"""The tasks under which a scenario's own prompts are filed."""
MAX_CONTEXT, MAX_IN_FLIGHT = 32_768, 768

_WHAT_IT_TRIES = {
    "overlap": "with several requests in one batch",
    "prefix_cache": "with prompts that share a prefix",
    "chunked_prefill": "with prompts that are read in chunks",
    "speculation": "with prompts that invite drafted tokens",
    "long_answer": "in a long answer",
    "long_context": "in long contexts",
    "kv_pressure": "with a full KV cache",
    "cancellation": "beside cancelled requests",
}
_MOST_REQUESTS, _LONGEST = 10_000, 1 << 21
_SEED = 600_000  # apart from those of tasks and probes, so that the draws are independent

Tokens = Annotated[int, Field(gt=0, le=_LONGEST)]


def during(scenario: str) -> str:
    """For a message, whose reader may not know what a built-in one is."""
    tried = _WHAT_IT_TRIES.get(scenario)
    return f"{tried} (scenario {scenario})" if tried else f"in the scenario {scenario}"


class ScenarioRequest(Definition):
    prompt: str | None = Field(default=None, min_length=1)
    task: str | None = None
    """In place of `prompt`: a task, with its grammar and its sampling."""
    max_tokens: Tokens | None = None
    """By default 32, or the task's."""
    sampled: bool = False
    """At the model's own settings."""
    wave: int | None = None
    """Neighbours with the same number are sent together. Each wave waits for the one before."""
    after: NonNegativeInt = 0
    """It is sent once so many requests of its wave have ended,"""
    delay_s: float = Field(default=0, ge=0, le=60)
    """and then so much later."""
    prompt_tokens: Tokens | None = None
    """Filler brings the prompt to this length."""
    shared_tokens: Tokens | None = None
    """Or the filler ends at this token, and so does the prefix that prompts with it share."""
    filler: str | None = None
    """Any name. Requests that give the same one get the same text."""
    continues: PositiveInt | None = None
    """The number of an earlier request, whose conversation and answer come before the prompt."""
    cancel_after: Tokens | None = None
    """Hang up after about so many tokens."""
    cold: bool = False
    ignore_eos: bool = False
    logprobs: bool = False
    seed: int | None = Field(default=None, ge=0, lt=_MOST_REQUESTS)
    """Picks its case, marker and draws. By default it is the request's place, from 0."""

    @model_validator(mode="after")
    def _is_one_request(self) -> Self:
        if (self.prompt is None) == (self.task is None):
            raise ValueError("give either a prompt or a task")
        if self.prompt_tokens and self.shared_tokens:
            raise ValueError("give prompt_tokens or shared_tokens, not both")
        if self.task and (self.sampled or self.continues or self.logprobs or self.ignore_eos):
            raise ValueError("sampled, continues, logprobs and ignore_eos need a prompt")
        if self.sampled and self.logprobs:
            raise ValueError("logprobs are only asked of a greedy request")
        if self.filler and not (self.prompt_tokens or self.shared_tokens):
            raise ValueError("filler needs a length: give prompt_tokens or shared_tokens")
        return self

    @property
    def task_name(self) -> str:
        return self.task or (SAMPLED if self.sampled else FREE)


class ScenarioFile(Definition):
    description: str = ""
    seed: int = Field(default=0, ge=0, le=10_000)
    requests: list[ScenarioRequest] = Field(min_length=1, max_length=_MOST_REQUESTS)

    def waves(self) -> list[list[int]]:
        """The places of the requests that are sent together."""
        alone = (("alone", at) if r.wave is None else r.wave for at, r in enumerate(self.requests))
        groups = itertools.groupby(enumerate(alone), key=lambda pair: pair[1])
        return [[place for place, _ in group] for _, group in groups]

    @model_validator(mode="after")
    def _can_be_played(self) -> Self:
        for wave in self.waves():
            if len(wave) > MAX_IN_FLIGHT:
                raise ValueError(f"a wave has {len(wave)} requests; the most is {MAX_IN_FLIGHT}")
            for before, place in enumerate(wave):
                request, said = self.requests[place], f"requests[{place + 1}]"
                if request.after > before:
                    raise ValueError(f"{said}.after: only {before} come before it in its wave")
                if request.continues and request.continues > wave[0]:
                    raise ValueError(f"{said}.continues: name a request of an earlier wave")
                earlier = self.requests[request.continues - 1] if request.continues else None
                if earlier and (earlier.task or earlier.cancel_after):
                    raise ValueError(f"{said}.continues: name a prompt that is not cancelled")
        return self


class Scenario(ScenarioFile):
    name: str

    def number_of(self, place: int) -> int:
        """What stands for the request's repeat, apart from those of any task's own repeats."""
        own = self.requests[place].seed
        return (self.seed + 10) * _MOST_REQUESTS + (place if own is None else own)

    def only(self, places: Iterable[int]) -> Self:
        """Those requests, and the ones that they continue, each with the prompt that it had."""
        kept = set(places)
        for place in reversed(range(len(self.requests))):
            if place in kept and (earlier := self.requests[place].continues):
                kept.add(earlier - 1)
        numbers = {place: number for number, place in enumerate(sorted(kept), 1)}
        requests = []
        for wave in self.waves():
            for before, place in enumerate(each for each in wave if each in kept):
                own = self.requests[place]
                changes = {
                    "seed": place if own.seed is None else own.seed,
                    "wave": None if own.wave is None else wave[0] + 1,
                    "after": min(own.after, max(before - 1, 0)),
                    "continues": own.continues and numbers[own.continues - 1],
                }
                requests.append(own.model_copy(update=changes))
        return self.model_copy(update={"requests": requests})


class Scenarios(Definition):
    """Which a launch is to run. The built-in ones are made to fit the lane, once it has started."""

    built_in: list[BuiltIn] = []
    written: list[Scenario] = []
    is_automatic: bool = False
    """The lane's settings choose among the built-in ones, and a verdict must cover them."""
    is_short: bool = False
    """Only a few requests of each."""
    tasks: list[str] = []
    """The user's, which are mixed into batches."""
    only_tasks: bool = False
    """For a narrow promotion, which asks for no free text."""
    max_context: int = MAX_CONTEXT
    max_in_flight: int = MAX_IN_FLIGHT
    reference_context: int | None = None
    """No longer output could be scored."""
    seed: int = 0


def own_tasks(prompt_format: PromptFormat) -> list[Task]:
    free = Task(
        name=FREE,
        prompt="Describe a harbour at dawn.",
        prompt_format=prompt_format,
        max_tokens=32,
        keep_thinking=True,
        checks=TO_THE_BUDGET,
    )
    own = {"name": SAMPLED, "model_sampling": True, "sampling": Sampling(seed=_SEED)}
    return [free, free.model_copy(update=own)]


def load_scenarios(
    suite: Suite, references: Collection[str], known: Collection[Task], within: Path | None = None
) -> tuple[list[Scenario], list[Task]]:
    """With the tasks that they name, but for those of a name that is `known` already."""
    scenarios: dict[str, Scenario] = {}
    tasks = {task.name: task for task in known}
    for name in (each for each in references if each.isidentifier()):
        if name not in (names := suite.names("scenario")):
            hint = suggestion(name, [*BUILT_IN_SCENARIOS, *names])
            raise DefinitionError(f'unknown scenario "{name}"{hint}')
    for path in dict.fromkeys(suite.find("scenario", each, within) for each in references):
        file, requests = parse(ScenarioFile, read_toml(path), shown(path)), []
        if path.stem in (*scenarios, *BUILT_IN_SCENARIOS):
            raise DefinitionError(f'{shown(path)}: another scenario is named "{path.stem}"')
        found = {r.task: suite.find("task", r.task, path) for r in file.requests if r.task}
        for each in (each for each in found.values() if each.stem not in tasks):
            tasks[each.stem] = load_task(suite, str(each))
        for request in file.requests:
            task = tasks[found[request.task].stem].name if request.task else None
            requests.append(request.model_copy(update={"task": task}))
        scenarios[path.stem] = Scenario(**dict(file) | {"name": path.stem, "requests": requests})
    return [*scenarios.values()], [task for task in tasks.values() if task not in known]
