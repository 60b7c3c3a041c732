"""What a sweep asks of its cells: tasks and fixed shapes to time, and probes to audit."""

import math
from pathlib import Path

from laneproof.definitions.base import Definition
from laneproof.definitions.checks import CODES, CheckSettings
from laneproof.definitions.derived import unconstrained, varied
from laneproof.definitions.request import RunRequest, load_tasks
from laneproof.definitions.suite import Suite
from laneproof.definitions.sweep_file import OWN, Settings, SweepFile, lengths
from laneproof.definitions.task import Case, Sampling, Task
from laneproof.definitions.task_file import NONE, TaskFlags, load_task, tagged

_REPEATS = 5
_PROBE_TAG, _PROBE_CASES, _PROBE_TOKENS = "fidelity", 6, 64
# Past its end token a healthy model rambles, so only what none ever gives can reject a shape.
_NEVER_HEALTHY = ("nul_character", "foreign_marker", "undecoded_tokens")
_SHAPE_CHECKS = CheckSettings(off=[code for code in CODES if code not in _NEVER_HEALTHY])


class Job(Definition):
    """One task at one concurrency: what a sweep runs whole, or else again from its start."""

    task: Task
    repeat: int
    concurrency: int = 1
    workload: str | None = None
    """The task or shape whose speed it measures. None for a probe."""


class Jobs:
    """Each task is named after its grammar and concurrency. So its prompts are the same on every
    lane, and new to a launch that several cells share."""

    def __init__(self, suite: Suite, file: SweepFile, path: Path) -> None:
        self._suite, self._file, self._path = suite, file, path
        self._sampling = file.sampling.model_dump(exclude_unset=True)
        self._tasks: dict[str, list[Task]] = {}
        references = self._found(file.probes) if file.probes else tagged(suite, _PROBE_TAG)
        self._probes = [load_task(suite, reference) for reference in references]

    def probes(self, concurrency: int = 1) -> list[Job]:
        changes: dict[str, object] = {"sampling": Sampling()}
        if {task.prompt_format for task in self._under(OWN)} == {"raw"}:
            changes["prompt_format"] = "raw"  # the model may have no template
        return [
            Job(
                task=unconstrained(task, f"probe-c{concurrency}", _PROBE_TOKENS, **changes),
                repeat=max(min(len(task.every_case()), _PROBE_CASES), concurrency),
                concurrency=concurrency,
            )
            for task in self._probes
        ]

    def of(self, settings: Settings) -> list[Job]:
        at_once, tasks = settings.concurrency, self._under(settings.grammar)
        kind = f"g{list(self._tasks).index(settings.grammar)}-c{at_once}"
        timed = [(task.name, varied(task, kind)) for task in tasks]
        for shape in self._file.matrix.shapes:
            timed.append((shape, varied(self._shape(shape, at_once), f"shape-c{at_once}")))
        jobs = [
            Job(task=task, repeat=self._repeats(task, at_once), concurrency=at_once, workload=name)
            for name, task in timed
        ]
        if at_once > 1 and all(
            job.task.grammar for job in jobs
        ):  # which would hide a batch's fault
            jobs += self.probes(at_once)
        return jobs

    def _repeats(self, task: Task | None, concurrency: int) -> int:
        """In whole batches, for a last one that is half empty would understate the speed."""
        wanted = self._file.repeat or max(len(task.cases) if task else 0, _REPEATS)
        return math.ceil(wanted / concurrency) * concurrency

    def _shape(self, shape: str, concurrency: int) -> Task:
        prompt_tokens, output_tokens = lengths(shape)
        return Task(
            name=shape,
            prompt="{{padding}}\n\nThe story of that day:",
            prompt_format="raw",
            fixed_shape=True,
            pad_to_tokens=prompt_tokens,
            max_tokens=output_tokens,
            sampling=self._file.sampling,
            checks=_SHAPE_CHECKS,
            # Each case gets filler of its own.
            cases=[Case(id=str(n), values={}) for n in range(self._repeats(None, concurrency))],
        )

    def _under(self, grammar: str) -> list[Task]:
        if grammar not in self._tasks:
            chosen = {OWN: None, NONE: NONE}.get(grammar, grammar)
            if grammar not in (OWN, NONE):
                chosen = str(self._suite.find("grammar", grammar, self._path))
            flags = TaskFlags(grammar=chosen, sampling=self._sampling)
            request = RunRequest(tasks=self._found(self._file.tasks), task_flags=flags)
            self._tasks[grammar] = load_tasks(self._suite, request) if request.tasks else []
        return self._tasks[grammar]

    def _found(self, tasks: list[str]) -> list[str]:
        return [str(self._suite.find("task", task, self._path)) for task in tasks]
