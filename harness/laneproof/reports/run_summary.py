"""A run's result at a glance: the decision first, then its evidence."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from laneproof.definitions.files import shown
from laneproof.metrics.statistics import CONFIDENCE
from laneproof.printable import plural, quote
from laneproof.records.result import Metrics, Result, Runtime, TaskResult, Window
from laneproof.reports.console import Fact, line, show_facts

_STYLES = {
    "passed": "bold green",
    "failed": "bold red",
    "refused": "bold red",
    "incomplete": "bold yellow",
}
_MOST_LISTED = 12
_GIB = 1 << 30


def show_result(out: Console, result: Result) -> None:
    runtime, overall = result.runtime, result.metrics
    word = "INTERRUPTED" if result.interrupted else result.status.upper()
    headline = describe_delivery(overall, runtime.concurrency)
    out.print(line((word, _STYLES[result.status]), f"  {runtime.lane}  {headline}"))
    show_facts(out, [("lane", describe_lane(runtime))])
    figures = [*figure_facts(overall), *memory_facts(runtime)]
    if len(result.tasks) == 1:
        ((name, task),) = result.tasks.items()
        show_facts(out, [("task", name), *figures, *task_facts(task)])
    elif overall.all_attempt_decode_elapsed_s:
        show_facts(out, figures)
        _show_tasks(out, result)
    show_facts(out, timeline_facts(result.timeline))
    for note in result.notes:
        out.print(line(("  note       ", "yellow"), note.message))
    folder = shlex.quote(shown(Path(result.run_dir)))
    show_facts(out, [("evidence", folder)])
    if result.status == "incomplete" and not (result.error and result.error.source == "definition"):
        show_facts(out, [("continue", f"laneproof run --resume {folder}")])


def describe_lane(runtime: Runtime) -> str:
    mode = None if runtime.resolved_mode == "not_applicable" else f"mode {runtime.resolved_mode}"
    return ", ".join(filter(None, [runtime.engine, mode, runtime.model]))


def _show_tasks(out: Console, result: Result) -> None:
    width = max(map(len, result.tasks))
    for name, task in result.tasks.items():
        status = (f"{task.status:<10}", _STYLES[task.status])
        headline = describe_delivery(task.metrics, result.runtime.concurrency)
        out.print(line("  ", status, f" {name:<{width}}  {headline}"))
        show_facts(out, [f for f in task_facts(task) if f[0] != "hashes" or _varied(task)], 13)


def describe_delivery(m: Metrics, concurrency: int) -> str:
    delivered = f"{m.accepted_outputs}/{m.expected_outputs} delivered"
    if m.effective_accepted_output_tok_s is None:
        return delivered
    if concurrency == 1:
        return f"{delivered}, {m.effective_accepted_output_tok_s:.1f} effective tok/s"
    return (
        f"{delivered}, {m.effective_wall_accepted_output_tok_s:.1f} effective tok/s by the wall "
        f"clock, up to {concurrency} in flight ({m.effective_accepted_output_tok_s:.1f} a request)"
    )


def _known(*figures: tuple[float | None, str]) -> list[str]:
    return [template.format(value) for value, template in figures if value]


def figure_facts(m: Metrics) -> Iterator[Fact]:
    if not m.judged_repeats:
        return
    speeds = _known(
        (m.seconds_per_accepted_output, "{:.3g} s an output"),
        (m.effective_accepted_normal_tok_s, "{:.1f} tok/s in normally tokenized text"),
        (m.all_output_tok_s, "{:.1f} raw"),
    )
    yield "speed", ", ".join([*speeds, f"cache {m.cache}"])
    latency, first_token = m.latency_s, m.time_to_first_token_s
    timings = _known(
        (latency.p50 if latency else None, "median {:.3g} s"),
        (latency.p99 if latency else None, "p99 {:.3g} s"),
        (first_token.p50 if first_token else None, "first token {:.3g} s"),
        (m.prefill_tok_s, "prefill {:.0f} tok/s"),
        (m.decode_tok_s, "decode {:.1f} tok/s"),
        (m.draft_acceptance_rate, "{:.0%} of drafts accepted"),
    )
    yield "latency", ", ".join(timings)
    first = f"{m.first_attempt_passes}/{m.judged_repeats}"
    if bound := m.first_attempt_pass_rate_lower_bound:
        first += f", at least {bound:.1%} with {CONFIDENCE:.0%} confidence"
    yield "first try", first
    if m.repeats_one_greedy_request and m.judged_repeats > 1:
        yield "", "the repeats are one greedy request, which tests only repeatability"


def memory_facts(runtime: Runtime) -> Iterator[Fact]:
    host, gpu = runtime.peak_memory_bytes or 0, runtime.peak_gpu_memory_bytes or 0
    if peaks := _known((host / _GIB, "{:.2f} GiB at most"), (gpu / _GIB, "{:.2f} GiB on GPUs")):
        yield "memory", ", ".join(peaks)


def timeline_facts(windows: list[Window]) -> Iterator[Fact]:
    for index, window in enumerate(windows):
        rate = _known((window.effective_wall_accepted_output_tok_s, "{:.1f} tok/s"))
        failed = window.rejected_attempts + window.engine_errors
        said = ", ".join([f"{failed} of {plural(window.attempts, 'attempt')} failed", *rate])
        yield "" if index else "over time", f"from {window.start_s:>7.1f} s  {said}"


def _varied(task: TaskResult) -> bool:
    return any(level.stable is False for level in task.stability.values())


def task_facts(task: TaskResult) -> Iterator[Fact]:
    if task.first_output is not None:
        yield "output", quote(task.first_output, 72)
    compared = {name: level for name, level in task.stability.items() if level.compared}
    if _varied(task):
        yield (
            "hashes",
            ", ".join(
                f"{name} stable"
                if level.stable
                else f"{name} {level.distinct} variants (commonest {level.commonest_share:.0%})"
                for name, level in compared.items()
            ),
        )
    elif compared:
        yield "hashes", f"stable: {', '.join(compared)}"
    m = task.metrics
    if m.rejected_attempts or m.engine_errors:
        counts = [plural(m.rejected_attempts, "reject"), plural(m.engine_errors, "engine error")]
        said = " and ".join(count for count in counts if not count.startswith("0"))
        yield "failing", f"{said}, at {describe_requests(m.failing_requests)}"
    for example in task.examples:
        failure = example.failure
        yield "", f"{failure.code} x{m.failure_counts[failure.code]}: {failure.message}"


def describe_requests(by_launch: dict[int, list[int]]) -> str:
    parts = []
    for launch, numbers in by_launch.items():
        listed = ", ".join(map(str, numbers[:_MOST_LISTED]))
        more = ", ..." if len(numbers) > _MOST_LISTED else ""
        where = f" of launch {launch}" if set(by_launch) != {0} else ""
        parts.append(f"request{'s' if len(numbers) > 1 else ''} {listed}{more}{where}")
    return "; ".join(parts)
