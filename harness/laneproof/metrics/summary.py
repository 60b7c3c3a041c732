"""A run's result, from its manifest and its attempts alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from laneproof.definitions.request import Plan
from laneproof.definitions.task import HASH_LEVELS, HashLevel, Task
from laneproof.metrics.notes import notes
from laneproof.metrics.rates import metrics
from laneproof.metrics.rows import Row, by_repeat, is_settled
from laneproof.metrics.soak import expected_repeats, time_left_s, timeline
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Manifest
from laneproof.records.result import Example, Result, Runtime, Stability, Status, TaskResult

Repeat = tuple[str, int]


def summarise(manifest: Manifest, attempts: Iterable[Attempt], run_dir: str) -> Result:
    return result_of(manifest, [Row.of(attempt) for attempt in attempts], run_dir)


def result_of(
    manifest: Manifest, rows: Sequence[Row], run_dir: str, closed: Collection[Repeat] = ()
) -> Result:
    """The `closed` repeats can have no more attempts, however few they have used."""
    plan = manifest.definitions.plan
    tasks = {
        task.name: _task_result(task, plan, [row for row in rows if row.task == task.name], closed)
        for task in manifest.definitions.tasks
        if plan.repeats(task)
    }
    last = manifest.launches[-1] if manifest.launches else None
    statuses = {task.status for task in tasks.values()}
    if (last and last.error) or time_left_s(plan, rows):
        statuses.add("incomplete")
    if plan.fail_fast and last and last.ending == "stopped":
        statuses = {"failed"}
    refused = last and last.error and last.error.source == "preflight"
    status = "refused" if refused else _worst(statuses)
    return Result(
        run_id=manifest.run_id,
        run_dir=run_dir,
        passed=status == "passed",
        status=status,
        interrupted=status == "incomplete" and bool(last and last.ending == "interrupted"),
        error=last.error if last else None,
        metrics=metrics(rows, sum(task.metrics.expected_outputs for task in tasks.values())),
        tasks=tasks,
        runtime=runtime_of(manifest),
        timeline=timeline(rows) if plan.duration_s else [],
        notes=notes(manifest, rows),
    )


def _worst(statuses: set[Status]) -> Status:
    if "incomplete" in statuses or not statuses:
        return "incomplete"
    return "failed" if "failed" in statuses else "passed"


def _task_result(
    task: Task, plan: Plan, rows: Sequence[Row], closed: Collection[Repeat]
) -> TaskResult:
    repeats, expected = by_repeat(rows), expected_repeats(plan, task, rows)
    delivered = (row for row in rows if row.measured and row.outcome == "accepted")
    status = _worst(
        {
            _repeat_status(repeats.get(repeat, []), plan.retry_until_pass, repeat in closed)
            for repeat in ((task.name, index) for index in range(expected))
        }
    )
    return TaskResult(
        status=status,
        passed=status == "passed",
        metrics=metrics(rows, expected),
        stability=stability(rows),
        examples=_examples(rows),
        first_output=next((row.text for row in delivered if row.text is not None), None),
    )


def _repeat_status(attempts: list[Row], cap: int, closed: bool) -> Status:
    if any(row.outcome == "accepted" for row in attempts):
        return "passed"
    return "failed" if closed or is_settled(attempts, cap) else "incomplete"


def _examples(rows: Sequence[Row]) -> list[Example]:
    first: dict[str, Example] = {}
    for row in rows:
        for failure in row.failures if row.measured and row.outcome == "rejected" else ():
            if failure.code not in first:
                first[failure.code] = Example(
                    launch=row.launch, request_number=row.request_number, failure=failure
                )
    return list(first.values())


def peak(figures: Iterable[int | None]) -> int | None:
    return max(filter(None, figures), default=None)


def runtime_of(manifest: Manifest) -> Runtime:
    lane, launch = manifest.definitions.lane, manifest.last_started()
    info = launch.engine if launch else None
    return Runtime(
        lane=lane.name,
        engine=lane.engine,
        model=manifest.model_name(),
        model_revision=info.model_revision if info else None,
        requested_mode=lane.mode,
        resolved_mode=info.mode if info else "unknown",
        fingerprint=launch.fingerprint if launch else None,
        unhonoured_options=info.unhonoured if info else {},
        versions=info.versions if info else {},
        launches=len(manifest.launches),
        concurrency=launch.concurrency if launch else 1,
        preflight=launch.preflight if launch else None,
        peak_memory_bytes=peak(each.peak_memory_bytes for each in manifest.launches),
        peak_gpu_memory_bytes=peak(each.peak_gpu_memory_bytes for each in manifest.launches),
        plan=manifest.definitions.plan,
    )


def stability(rows: Sequence[Row]) -> dict[HashLevel, Stability]:
    """Rejected attempts count too: a retry must not hide that the lane gave something else."""
    comparable = [row for row in rows if row.measured and row.judged and row.greedy_request]
    return {level: _at(level, comparable) for level in HASH_LEVELS}


def _at(level: HashLevel, rows: Sequence[Row]) -> Stability:
    requests: defaultdict[str | None, Counter[str | None]] = defaultdict(Counter)
    for row in rows:
        digest = row.hashes.get(level)
        if digest is None and level == "parsed":
            requests[row.greedy_request][None] += 1  # not parsing is a variant of its own
        elif digest is not None:
            requests[row.greedy_request][digest] += 1
    known = [counts for counts in requests.values() if set(counts) != {None}]
    commonest = known[0].most_common(1)[0][0] if len(known) == 1 else None
    repeated = [counts for counts in known if counts.total() > 1]
    compared = sum(counts.total() for counts in repeated)
    distinct = max(map(len, repeated), default=None)
    return Stability(
        compared=compared,
        distinct=distinct,
        commonest_share=sum(max(c.values()) for c in repeated) / compared if compared else None,
        commonest_sha256=commonest,
        stable=None if distinct is None else distinct == 1,
    )
