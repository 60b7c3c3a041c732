"""What has become of a sweep's jobs. Half a job counts for nothing, though it is audited."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from laneproof.errors import GPU_BUSY, LANE_CHANGED
from laneproof.metrics.rates import metrics
from laneproof.metrics.rows import Row
from laneproof.metrics.summary import peak, result_of
from laneproof.records.attempt import Problem
from laneproof.records.result import Result
from laneproof.records.store import StoredRun
from laneproof.sweep.plan import Job, SweepPlan
from laneproof.sweep.records import Measure, StoredLaunch, StoredSweep

_SHAPE_TOLERANCE = 0.02


def stops_the_sweep(problem: Problem) -> bool:
    """These are no cell's fault, and would be blamed on each of the next."""
    return problem.source == "store" or problem.code in ("engine_survived", GPU_BUSY, LANE_CHANGED)


def error_of(run: StoredRun) -> Problem | None:
    return next((launch.error for launch in run.manifest().launches[-1:]), None)


def crash_of(stored: StoredSweep, plan: SweepPlan, lane: int) -> Problem | None:
    """The lane's first crash or hang. Running out of memory speaks only against the job."""
    launches = (each for round_ in range(plan.rounds) for each in stored.launches(lane, round_))
    errors = filter(None, (error_of(run) for launch in launches for run in launch.runs()))
    faults = (error for error in errors if error.source == "engine" and not stops_the_sweep(error))
    return next((error for error in faults if error.code != "out_of_memory"), None)


@dataclass(frozen=True)
class Finished:
    result: Result
    rows: list[Row]


@dataclass(frozen=True)
class Progress:
    """Of one job on one lane."""

    finished: list[Finished]
    """One a round."""
    rounds: int
    """That it is to have."""
    blocked: Problem | None = None

    @property
    def pending(self) -> bool:
        return not self.blocked and len(self.finished) < self.rounds

    def is_due(self, round_: int) -> bool:
        return self.pending and len(self.finished) <= round_


def progress_of(stored: StoredSweep, plan: SweepPlan, lane: int) -> dict[str, Progress]:
    rounds = [stored.launches(lane, round_) for round_ in range(plan.rounds)]
    return {
        name: _progress(rounds[: plan.rounds_of(lane, name)], plan.jobs[name])
        for name in plan.jobs_of(lane)
    }


def _progress(rounds: list[list[StoredLaunch]], job: Job) -> Progress:
    finished: list[Finished] = []
    for launches in rounds:
        end = next(_ends(launches, job), None)
        if not isinstance(end, Finished):
            return Progress(finished, len(rounds), end)
        finished.append(end)
    return Progress(finished, len(rounds))


def _ends(launches: Iterable[StoredLaunch], job: Job) -> Iterator[Finished | Problem]:
    for launch in launches:
        run = launch.jobs.get(job.task.name)
        if (error := error_of(run or launch.probes)) and not stops_the_sweep(error):
            yield error
        elif run:
            rows = [Row.of(attempt) for attempt in run.attempts()]
            result = result_of(run.manifest(), rows, str(run.folder))
            if result.status in ("passed", "failed"):
                done = Finished(result, rows)
                yield _unmeasured(job, done) or done


def _unmeasured(job: Job, done: Finished) -> Problem | None:
    if job.workload and _speed(done) is None:
        message = "the engine does not count its tokens, so there is no speed"
        return Problem(source="preflight", code="no_token_counts", message=message)
    wanted = job.task.pad_to_tokens or 0, job.task.max_tokens
    for row in done.rows if job.task.fixed_shape else ():
        got = row.prompt_tokens or 0, row.tokens or 0
        strays = any(abs(a - b) > b * _SHAPE_TOLERANCE for a, b in zip(got, wanted, strict=True))
        if row.measured and row.judged and strays:
            message = "the engine took {} tokens in and gave {} out".format(*got)
            return Problem(source="preflight", code="shape_not_held", message=message)
    return None


def counts_raw_tokens(result: Result) -> bool:
    """An OpenAI server does not lend its tokenizer."""
    return result.metrics.effective_accepted_normal_tok_s is None


def _speed(done: Finished) -> float | None:
    figures = done.result.metrics
    if counts_raw_tokens(done.result):
        return figures.effective_wall_accepted_output_tok_s
    return figures.effective_accepted_normal_tok_s


def measure_of(job: Job, progress: Progress) -> Measure:
    results = [done.result for done in progress.finished]
    return Measure(
        workload=job.workload or job.task.name,
        speed_only=job.task.fixed_shape,
        speeds=[_speed(done) or 0 for done in progress.finished],
        pending=progress.pending,
        blocked=progress.blocked,
        metrics=metrics(_pooled(progress.finished, job), job.repeat * len(results))
        if results
        else None,
        peak_memory_bytes=peak(result.runtime.peak_memory_bytes for result in results),
        peak_gpu_memory_bytes=peak(result.runtime.peak_gpu_memory_bytes for result in results),
        run_dirs=[result.run_dir for result in results],
    )


def _pooled(finished: list[Finished], job: Job) -> list[Row]:
    """As if each round's repeats followed those of the last."""
    return [
        replace(row, launch=round_, repeat_index=row.repeat_index + round_ * job.repeat)
        for round_, done in enumerate(finished)
        for row in done.rows
    ]
