"""A run's result at a glance: the decision first, then its evidence."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from laneproof.analysis.statistics import CONFIDENCE
from laneproof.definitions.files import shown
from laneproof.printable import plural
from laneproof.records.result import Metrics, Result, TaskResult
from laneproof.reports.console import line

_STYLES = {"passed": "bold green", "failed": "bold red", "incomplete": "bold yellow"}
_MOST_LISTED = 12

Fact = tuple[str, str]


def show_result(out: Console, result: Result) -> None:
    runtime, overall = result.runtime, result.metrics
    word = "INTERRUPTED" if result.interrupted else result.status.upper()
    out.print(line((word, _STYLES[result.status]), f"  {runtime.lane}  ", _headline(overall)))
    mode = runtime.resolved_mode.replace("not_applicable", "not applicable")
    _show(out, [("lane", f"{runtime.engine}, mode {mode}, {runtime.model}")])
    if len(result.tasks) == 1:
        ((name, task),) = result.tasks.items()
        _show(out, [("task", name), *_figures(overall), *_findings(task)])
    else:
        _show(out, list(_figures(overall)))
        width = max(map(len, result.tasks))
        for name, task in result.tasks.items():
            status = (f"{task.status:<10}", _STYLES[task.status])
            out.print(line("  ", status, f" {name:<{width}}  {_headline(task.metrics)}"))
            _show(out, [f for f in _findings(task) if f[0] != "hashes" or _varied(task)], indent=13)
    for note in result.notes:
        out.print(line(("  note       ", "yellow"), note.message))
    folder = shlex.quote(shown(Path(result.run_dir)))
    _show(out, [("evidence", folder)])
    if result.status == "incomplete":
        _show(out, [("continue", f"laneproof run --resume {folder}")])


def _show(out: Console, facts: list[Fact], indent: int = 2) -> None:
    for label, text in facts:
        out.print(line((f"{' ' * indent}{label:<10} ", "dim"), text))


def _headline(m: Metrics) -> str:
    delivered = f"{m.accepted_outputs}/{m.expected_outputs} delivered"
    if m.effective_accepted_output_tok_s is None:
        return delivered
    return f"{delivered}, {m.effective_accepted_output_tok_s:.1f} effective tok/s"


def _figures(m: Metrics) -> Iterator[Fact]:
    if not m.judged_repeats:
        return
    speeds = [
        (m.seconds_per_accepted_output, "{:.3g} s an output"),
        (m.effective_accepted_normal_tok_s, "{:.1f} tok/s in normally tokenized text"),
        (m.all_output_tok_s, "{:.1f} raw"),
    ]
    known = [template.format(value) for value, template in speeds if value]
    yield "speed", ", ".join([*known, f"cache {m.cache}"])
    first = f"{m.first_attempt_passes}/{m.judged_repeats}"
    if bound := m.first_attempt_pass_rate_lower_bound:
        first += f", at least {int(bound * 1000 + 0.5) / 10}% with {CONFIDENCE:.0%} confidence"
    yield "first try", first
    if m.repeats_one_greedy_request and m.judged_repeats > 1:
        yield "", "the repeats are one greedy request, which tests only repeatability"


def _varied(task: TaskResult) -> bool:
    return any(level.stable is False for level in task.stability.values())


def _findings(task: TaskResult) -> Iterator[Fact]:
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
        yield "failing", f"{said}, at {_requests(m.failing_requests)}"
    for example in task.examples:
        failure = example.failure
        yield "", f"{failure.code} x{m.failure_counts[failure.code]}: {failure.message}"


def _requests(by_launch: dict[int, list[int]]) -> str:
    parts = []
    for launch, numbers in by_launch.items():
        listed = ", ".join(map(str, numbers[:_MOST_LISTED]))
        more = ", ..." if len(numbers) > _MOST_LISTED else ""
        where = f" of launch {launch}" if set(by_launch) != {0} else ""
        parts.append(f"request{'s' if len(numbers) > 1 else ''} {listed}{more}{where}")
    return "; ".join(parts)
