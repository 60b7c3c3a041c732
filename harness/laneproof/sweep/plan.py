"""The cells that a sweep's file comes to, with the lanes and jobs that they need."""

import itertools
import math
from pathlib import Path
from typing import Any, Self

from pydantic import JsonValue, model_validator

from laneproof.definitions.base import Definition, parse
from laneproof.definitions.derived import unconstrained, varied
from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import LaneFile, load_lane, read_settings
from laneproof.definitions.request import Plan, RunRequest, load_tasks
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import CODES, Case, CheckSettings, Sampling, Task
from laneproof.definitions.task_file import NONE, TaskFlags, load_task, tagged
from laneproof.errors import DefinitionError, suggestion
from laneproof.fidelity.baseline import load_reference
from laneproof.masking.harmless import redacted
from laneproof.masking.masker import Masker
from laneproof.masking.seals import unsealed
from laneproof.printable import visible
from laneproof.sweep.file import (
    LAUNCHES_FOR_AN_INTERVAL,
    OWN,
    Key,
    Matrix,
    Settings,
    SweepFile,
    lengths,
)

_REPEATS, _RELAUNCHES = 5, 4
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


_NOT_THE_REFERENCES = {"mode", "patch", "cache_root"}


class Cell(Definition):
    """A row of the table: one lane, grammar and concurrency, timed on every task and shape."""

    name: str
    settings: dict[str, JsonValue]
    lane: int
    jobs: list[str]


class SweepPlan(Definition):
    lanes: list[Lane]
    reference: Lane | None
    reference_folder: str | None = None
    """That of its baseline, if it was given as one."""
    cells: list[Cell]
    baseline: int
    judge: int = 0
    """The lane that audits if there is no `reference`: the baseline's, when the sweep began."""
    jobs: dict[str, Job]
    """By the name of the task. Cells on one lane share those that they have in common."""
    probes: list[Job]
    """What every launch answers first."""
    each_job: Plan
    launches: int
    """Of each lane."""
    noise: float
    relaunches: int | None = None
    """Of each of the `leaders`. None in a sweep of the first release, which assumed its noise."""
    leaders: list[str] = []
    """Cells, the baseline among them. They are chosen once, after the first audit."""

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        lanes = range(len(self.lanes))
        whole = all(c.lane in lanes and self.jobs.keys() >= set(c.jobs) for c in self.cells)
        if not (whole and self.judge in lanes and 0 <= self.baseline < len(self.cells)):
            raise ValueError("it names a lane, a job or a cell that it does not have")
        return self

    def jobs_of(self, lane: int) -> list[str]:
        return list(dict.fromkeys(j for cell in self.cells if cell.lane == lane for j in cell.jobs))

    @property
    def rounds(self) -> int:
        return self.launches + (self.relaunches or 0) * bool(self.leaders)

    def rounds_of(self, lane: int, job: str) -> int:
        leaders = (cell for cell in self.cells if cell.name in self.leaders and cell.lane == lane)
        return self.rounds if any(job in cell.jobs for cell in leaders) else self.launches

    def name_of(self, lane: int) -> str:
        return next((cell.name for cell in self.cells if cell.lane == lane), self.lanes[lane].name)

    def tasks(self) -> list[Task]:
        return [job.task for job in [*self.probes, *self.jobs.values()]]

    def workloads(self) -> list[Job]:
        """As the baseline has them. Every cell has the same names."""
        jobs = (self.jobs[name] for name in self.cells[self.baseline].jobs)
        return [job for job in jobs if job.workload]


def read_sweep(path: Path) -> SweepFile:
    own_keys = {*SweepFile.model_fields, *Matrix.model_fields}
    return parse(SweepFile, read_settings(path, own_keys), shown(path))


def plan_sweep(path: Path, request: RunRequest) -> SweepPlan:
    """`request` gives the suite, and flags that lie over each lane and under a cell's settings."""
    suite, place = Suite.at(request.suite), shown(path)
    file = read_sweep(path)
    source = Jobs(suite, file, path)
    lanes: list[Lane] = []
    jobs: dict[str, Job] = {}
    cells: list[Cell] = []
    spelled_out = []
    for combination in file.combinations():
        settings = combination.settings
        base = settings.lane or file.lane
        if not (base or request.lane_flags.engine):
            raise DefinitionError(f'{place}: "lane" is required')
        base = base and str(suite.find("lane", base, path))
        lane = load_lane(suite, base, request.lane_flags, (path, _layer(settings, place)))
        if lane not in lanes:
            lanes.append(lane)
        own = {job.task.name: job for job in source.of(settings)}
        jobs |= own
        masker = Masker(public=lane.public)
        given = masker.data(settings.model_dump(exclude_unset=True))
        choices = {key: masker.setting(key, value) for key, value in combination.choices.items()}
        name = _named(file, combination.variant, unsealed(choices))
        name = _unique(visible(name or lane.name), {cell.name for cell in cells})
        cells.append(Cell(name=name, settings=given, lane=lanes.index(lane), jobs=[*own]))
        spelled_out.append(f"{name} {_named(file, combination.variant, combination.choices)}")
    reference = stored = None
    if file.reference:
        shared = request.lane_flags.model_dump(exclude_unset=True, exclude=_NOT_THE_REFERENCES)
        flags = LaneFile.model_validate(shared)
        reference, stored = load_reference(suite, file.reference, flags, path)
    baseline = _baseline(cells, spelled_out, file.baseline, place)
    by_default = _RELAUNCHES if file.launches < LAUNCHES_FOR_AN_INTERVAL else 0
    return SweepPlan(
        lanes=lanes,
        reference=reference,
        reference_folder=str(stored.folder) if stored else None,
        cells=cells,
        baseline=baseline,
        judge=cells[baseline].lane,
        jobs=jobs,
        probes=source.probes(),
        each_job=Plan(
            warmup_runs=file.warmup_runs, retry_until_pass=file.retry_until_pass, cold=True
        ),
        launches=file.launches,
        noise=file.noise,
        relaunches=by_default if file.relaunches is None else file.relaunches,
    )


def _layer(settings: Settings, place: str) -> LaneFile:
    layer = settings.model_dump(include={"model", "mode", "patch", "options"}, exclude_none=True)
    if settings.context:
        layer["options"]["max_model_len"] = settings.context
    layer["unset"] = [name for name, value in settings.env.items() if value is False]
    layer["env"] = {name: value for name, value in settings.env.items() if value is not False}
    return parse(LaneFile, layer, place)


def _named(file: SweepFile, variant: str | None, choices: dict[Key, Any]) -> str:
    return " ".join(filter(None, [variant, *itertools.starmap(file.word, choices.items())]))


def _unique(name: str, taken: set[str]) -> str:
    """Two secrets are masked alike, and 1 is spelled as "1" is."""
    numbered = (f"{name} #{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def _baseline(cells: list[Cell], spelled_out: list[str], wanted: str, place: str) -> int:
    """The first cell whose name has all the words, as it is shown or with the values it hides."""
    words = [set(name.split()) for name in spelled_out]
    for index, own in enumerate(words):
        if own.issuperset(wanted.split()):
            return index
    known = set().union(*words)
    for word in wanted.split():
        if word not in known:
            hint = suggestion(word, {each for cell in cells for each in cell.name.split()})
            said = redacted(word) if "=" in word else word
            raise DefinitionError(f'{place}: baseline: no cell has "{said}"{hint}')
    raise DefinitionError(f"{place}: baseline: no cell has all those words; --dry-run lists them")
