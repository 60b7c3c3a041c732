"""The launches that a policy calls for, cheapest evidence first, and the tasks that they run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from laneproof.definitions.derived import derived, folded, unconstrained, varied
from laneproof.definitions.request import Plan
from laneproof.definitions.scenario import (
    BUILT_IN_SCENARIOS,
    FREE,
    SAMPLED,
    Scenarios,
    load_scenarios,
    own_tasks,
)
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import Sampling, Task
from laneproof.definitions.task_file import load_task
from laneproof.definitions.traffic import SAMPLE
from laneproof.errors import DefinitionError
from laneproof.fidelity.records import CANDIDATE, REFERENCE
from laneproof.metrics.statistics import repeats_to_show
from laneproof.printable import plural
from laneproof.promotion.paired import for_the_reference, is_paired
from laneproof.promotion.policy import Policy
from laneproof.promotion.records import (
    DRIFT,
    MAIN_AUDIT,
    PROBES,
    SAMPLED_PROBES,
    SCREEN_AUDIT,
    Purpose,
    Step,
)

_SCREENED, _KNOWN_CASES = 8, 4
_ROUNDS_IN_FLIGHT = 4
_FEWEST_PROMPTS = 32
_SAMPLED_SEED = 500_000  # apart from those of a user's tasks, so that the draws are independent

Work = list[tuple[Task, int]]
"""Tasks, each with its repeats."""


class Planner:
    def __init__(self, policy: Policy, tasks: list[Task], suite: Suite, file: Path | None) -> None:
        """`file` is the policy's."""
        self._policy, self._promoted, self._suite, self._file = policy, tasks, suite, file
        self.tasks: dict[str, Task] = {}
        """All that the steps so far have named."""
        self._sampled: list[Task] = []
        if policy.narrow:
            if len(tasks) != 1 or tasks[0].grammar is None:
                raise DefinitionError("a narrow policy needs exactly one task, with a grammar")
            self._varied, self._requests = varied(tasks[0]), policy.narrow.requests
        else:
            probes = policy.probes
            self._varied = self._fit(
                folded(PROBES, [*map(self._load, probes.tasks)], probes.max_tokens)
            )
            self._requests = probes.requests
            _refuse_monotony(self._varied, self._requests)
            if probes.sampled:
                task = folded(SAMPLED_PROBES, [*map(self._load, probes.sampled)], probes.max_tokens)
                own = {"model_sampling": True, "sampling": Sampling(seed=_SAMPLED_SEED)}
                self._sampled = [self._fit(task.model_copy(update=own))]

    def steps(self, baselines: Sequence[str], *, from_a_baseline: bool = False) -> Iterator[Step]:
        """`baselines` are the lanes to outrun."""
        policy = self._policy
        screen = [(self._varied, min(_SCREENED, self._requests)), *self._each(1)]
        yield self._step("screen", "screen", screen, warmup_runs=0)
        if from_a_baseline:
            yield self._step("baseline", "baseline", [], REFERENCE)
        else:
            yield self._audit(SCREEN_AUDIT, REFERENCE, self._known_answers())
        # Asking for log-probabilities drops the grammar, and a narrow policy wants no free text.
        scenarios, their_tasks = self._scenarios()
        main = [*self._main(), *((task, 0) for task in their_tasks)]
        yield self._step(
            "main", "main", main, logprobs=not policy.narrow, unseeded=True, scenarios=scenarios
        )
        for count in sorted(set(policy.concurrency) - {1}):
            probes = [(task, _ROUNDS_IN_FLIGHT * count) for task in (self._varied, *self._sampled)]
            work = [*self._each(2 * count), *probes]
            yield self._step(
                f"concurrency-{count}", "concurrency", work, concurrency=count, unseeded=True
            )
        for number in range(3, policy.launches + 1):
            yield self._step(f"launch-{number}", "screen", screen, warmup_runs=0)
        known = self._known_answers() if from_a_baseline else []
        yield self._audit(MAIN_AUDIT, REFERENCE, [*known, *self._paired()])
        if policy.speed:
            yield from self._race(
                [CANDIDATE, *baselines], policy.speed.launches, policy.speed.requests
            )
            yield self._audit("speed-audit", REFERENCE)
        if policy.drift:
            yield self._audit("drift-audit", DRIFT, self._known_answers())

    def _load(self, reference: str) -> Task:
        return load_task(self._suite, str(self._suite.find("task", reference, self._file)))

    def _scenarios(self) -> tuple[Scenarios, list[Task]]:
        """With the tasks that only they run."""
        asked, is_narrow = self._policy.scenarios, self._policy.narrow is not None
        written, named = load_scenarios(self._suite, asked.add, self._promoted, self._file)
        mixed = [task for task in self._promoted if task.grammar or task.has_tools]
        scenarios = Scenarios(
            built_in=[name for name in BUILT_IN_SCENARIOS if name not in asked.skip],
            written=written,
            is_automatic=True,
            tasks=[task.name for task in ([self._varied] if is_narrow else mixed)],
            only_tasks=is_narrow,
            **asked.model_dump(include={"max_context", "max_in_flight", "seed"}),
        )
        needed = {request.task_name for each in written for request in each.requests}
        if scenarios.built_in and not is_narrow:
            needed |= {FREE, SAMPLED} if self._sampled else {FREE}
        return scenarios, [*named, *(self._fit(t) for t in own_tasks("chat") if t.name in needed)]

    def _each(self, repeats: int) -> Work:
        return [(task, repeats) for task in self._promoted]

    def _main(self) -> Iterator[tuple[Task, int]]:
        policy = self._policy
        yield from ((task, self._repeats(task)) for task in self._promoted)
        yield self._varied, self._requests
        yield from ((task, self._requests) for task in self._sampled)
        for task in () if policy.narrow else map(self._load, policy.probes.long):
            yield self._fit(unconstrained(task, "long", policy.probes.long_max_tokens)), 1
        for length in sorted(set(policy.contexts)):
            # Scoring needs room for one token more.
            if (prompt := length - self._varied.max_tokens - 1) <= 0:
                raise DefinitionError(f"contexts: {length} is less than the task's own budget")
            padded = {"pad_to_tokens": prompt, "pad_within_context": False}
            yield derived(self._varied, str(length), **padded), 2

    def _repeats(self, task: Task) -> int:
        policy = self._policy
        least = repeats_to_show(policy.pass_rate) if policy.pass_rate else 0
        if task.is_sampled and is_paired(policy, task) and "repeat" not in policy.model_fields_set:
            least = SAMPLE
        return max(policy.repeat, least, len(task.cases))

    def _paired(self) -> Work:
        tasks = (task for task in self._promoted if is_paired(self._policy, task))
        return [for_the_reference(task, self._repeats(task)) for task in tasks]

    def _race(self, lanes: list[str], rounds: int, requests: int) -> Iterator[Step]:
        """The lanes take turns at going first."""
        tasks = self._promoted if self._policy.narrow else [*self._promoted, self._varied]
        work = [(varied(task, "speed"), requests) for task in tasks]
        for number in range(1, rounds + 1):
            for lane in lanes if number % 2 else reversed(lanes):
                yield self._step(f"speed-{number}-{lane}", "speed", work, lane, cold=True)

    def _known_answers(self) -> Work:
        tasks = map(self._load, self._policy.reference.known_answers)
        few = [derived(task, "known", cases=task.cases[:_KNOWN_CASES], pins=[]) for task in tasks]
        return [(self._fit(task), len(task.every_case())) for task in few]

    def _fit(self, task: Task) -> Task:
        """If every task is raw, the model may have no chat template."""
        is_raw = all(own.prompt_format == "raw" for own in self._promoted)
        return task.model_copy(update={"prompt_format": "raw"}) if is_raw else task

    def _audit(self, name: str, lane: str, questions: Work | None = None) -> Step:
        return self._step(name, "audit", questions or [], lane, warmup_runs=0)

    def _step(
        self, name: str, purpose: Purpose, work: Work, lane: str = CANDIDATE, **plan: Any
    ) -> Step:
        self.tasks |= {task.name: task for task, _ in work}
        repeats = {task.name: count for task, count in work}
        return Step(name=name, purpose=purpose, lane=lane, plan=Plan(repeats_of=repeats, **plan))


def _refuse_monotony(probes: Task, requests: int) -> None:
    prompts = len({case.values["request"] for case in probes.cases[:requests]})
    if prompts < (fewest := min(requests, _FEWEST_PROMPTS)):
        raise DefinitionError(
            f"probes.tasks: they have {plural(prompts, 'distinct prompt')}, and {requests} varied "
            f"requests need {fewest}; name more tasks, or give them more cases"
        )
