"""A run's attempts in order, how fast they were, and what they ran on."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

from laneproof.definitions.derived import in_words
from laneproof.metrics.rows import Row
from laneproof.metrics.statistics import CONFIDENCE
from laneproof.printable import plural, requests
from laneproof.records.manifest import Launch, Manifest
from laneproof.records.result import Estimate, Metrics, Result, Runtime, TaskResult, Window
from laneproof.reports.document import (
    Badge,
    Bar,
    Bars,
    Column,
    Fact,
    Facts,
    Mark,
    Section,
    ShellCommand,
    Strip,
)
from laneproof.reports.stored import OpenRun, is_reported

_MOST_DESCRIBED = 8
_GIB = 1 << 30

# A run never writes over another's files, so a command that kept these would be refused.
_DESTINATIONS = ("--run-dir", "--out", "--sites-dir")


OutputId = tuple[str, str | None, str | None]
"""An output's task, case and token hash."""


_MOST_COLUMNS, _MOST_LAUNCHES = 120, 4
_SOUND: set[Mark] = {"accepted", "unmeasured"}


def attempt_strips(run: OpenRun, suspect: Container[OutputId] = ()) -> list[Strip]:
    rows = [*filter(is_reported, run.rows)]
    if not rows:
        return []
    each = math.ceil(len(rows) / _MOST_COLUMNS)
    columns, failing = [], defaultdict(list)
    for start in range(0, len(rows), each):
        group = [(row, _marks(row, suspect)) for row in rows[start : start + each]]
        columns.append(_column(run, group, rows[max(start - 1, 0)].launch))
        for row in (row for row, marks in group if not marks <= _SOUND):
            failing[row.launch].append(row.request_number)
    caption = f"{run.lane}: {plural(len(rows), 'attempt')}"
    caption += f", {each} to a column" if each > 1 else ""
    listed = [describe_requests({0: sorted(own)}) + run.of_launch(n) for n, own in failing.items()]
    if listed:
        caption += f"; marked: {'; '.join(listed[:_MOST_LAUNCHES])}"
        caption += "; and more" if listed[_MOST_LAUNCHES:] else ""
    return [Strip(columns, caption)]


def _marks(row: Row, suspect: Container[OutputId]) -> set[Mark]:
    if not row.judged:
        return {"error"}
    marks: set[Mark] = {"rejected"} if row.outcome == "rejected" else set()
    if (row.task, row.case, row.hashes["tokens"]) in suspect:
        marks.add("suspect")
    return marks or {"accepted" if row.measured else "unmeasured"}


def _column(run: OpenRun, group: Sequence[tuple[Row, set[Mark]]], launch_before: int) -> Column:
    first, last = group[0][0], group[-1][0]
    marks = Counter(mark for _, own in group for mark in own)
    tokens, seconds = sum(r.tokens or 0 for r, _ in group), sum(r.elapsed_s for r, _ in group)
    tok_s = tokens / seconds if tokens and seconds else None
    if first is last:
        said = [*sorted(marks), *dict.fromkeys(failure.code for failure in first.failures)]
    else:
        said = [f"{marks[mark]} {mark}" for mark in sorted(marks)]
    said += [f"{tok_s:.1f} tok/s"] if tok_s else []
    return Column(
        marks=sorted(marks),
        failed_share=sum(not own <= _SOUND for _, own in group) / len(group),
        tok_s=tok_s,
        tip=f"{'' if first is last else 'from '}{run.place(first)}: {', '.join(said)}",
        starts_launch=last.launch != launch_before,
    )


def speed_bar(label: str, metrics: Metrics, badge: Badge | None = None) -> Bar:
    return Bar(label, metrics.effective_accepted_output_tok_s, metrics.all_output_tok_s, badge)


def estimate_bar(label: str, speed: Estimate, badge: Badge | None, scale: float = 1) -> Bar:
    interval = (speed.low * scale, speed.high * scale) if speed.low and speed.high else None
    return Bar(label, speed.value * scale, None, badge, interval)


def describe_requests(by_launch: dict[int, list[int]]) -> str:
    is_one = set(by_launch) == {0}
    each = (requests(own) + f" of launch {at}" * (not is_one) for at, own in by_launch.items())
    return "; ".join(each)


def speed_section(result: Result) -> Section:
    facts = [*_speeds(result.metrics), *_memory(result.runtime), *_timeline(result.timeline)]
    return task_speeds_section(result.tasks if result.metrics.judged_repeats else {}, facts)


def task_speeds_section(tasks: Mapping[str, TaskResult], facts: Sequence[Fact] = ()) -> Section:
    bars = [speed_bar(name, task.metrics) for name, task in tasks.items()]
    return Section(
        "Raw against effective speed",
        [*([Bars("Task", bars)] if bars else []), *([Facts(facts)] if facts else [])],
        "Raw speed counts every token. Effective speed counts only accepted output, over the time "
        "of all attempts. Both are of one request at a time.",
    )


def known_figures(*figures: tuple[float | None, str]) -> list[str]:
    return [template.format(value) for value, template in figures if value]


def _speeds(m: Metrics) -> Iterator[Fact]:
    if not m.judged_repeats:
        return
    speeds = known_figures(
        (m.seconds_per_accepted_output, "{:.3g} s an output"),
        (m.effective_accepted_normal_tok_s, "{:.1f} tok/s in normally tokenized text"),
        (m.all_output_tok_s, "{:.1f} raw"),
    )
    yield "speed", ", ".join([*speeds, f"cache {m.cache}"])
    latency, first_token = m.latency_s, m.time_to_first_token_s
    timings = known_figures(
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


def _memory(runtime: Runtime) -> Iterator[Fact]:
    host, gpu = runtime.peak_memory_bytes or 0, runtime.peak_gpu_memory_bytes or 0
    if peaks := known_figures(
        (host / _GIB, "{:.2f} GiB at most"), (gpu / _GIB, "{:.2f} GiB on GPUs")
    ):
        yield "memory", ", ".join(peaks)


def _timeline(windows: list[Window]) -> Iterator[Fact]:
    for index, window in enumerate(windows):
        rate = known_figures((window.effective_wall_accepted_output_tok_s, "{:.1f} tok/s"))
        failed = window.rejected_attempts + window.engine_errors
        said = ", ".join([f"{failed} of {plural(window.attempts, 'attempt')} failed", *rate])
        yield "" if index else "over time", f"from {window.start_s:>7.1f} s  {said}"


def describe_lane(runtime: Runtime) -> str:
    mode = None if runtime.resolved_mode == "not_applicable" else f"mode {runtime.resolved_mode}"
    return ", ".join(filter(None, [runtime.engine, mode, runtime.model]))


def what_ran(manifest: Manifest, role: str = "", launch_names: Sequence[str] = ()) -> Section:
    launches = [
        (f"launch {each.index}", _launch(each, *launch_names[each.index : each.index + 1]))
        for each in manifest.launches
    ]
    if earlier := len(launches[:-_MOST_DESCRIBED]):
        launches[:earlier] = [("launches", f"{plural(earlier, 'earlier one')} left out")]
    run = [] if launch_names else [("run", manifest.run_id)]
    title = f"What ran: {role}" if role else "What ran"
    return Section(title, [Facts([*_setup(manifest), *launches, *run])])


def repeat_section(*commands: Sequence[str]) -> Section:
    distinct = dict.fromkeys(tuple(_without_destinations(c)) for c in commands if c)
    return Section("Repeat it", [ShellCommand(words) for words in distinct])


def _without_destinations(command: Sequence[str]) -> Iterator[str]:
    words = iter(command)
    for word in words:
        if word in _DESTINATIONS:
            next(words, None)
        elif word.partition("=")[0] not in _DESTINATIONS:
            yield word


def _setup(manifest: Manifest) -> Iterator[Fact]:
    lane, tasks = manifest.definitions.lane, manifest.definitions.tasks
    launch = manifest.last_started()
    info = launch.engine if launch else None
    yield "lane", f"{lane.name}, on {lane.engine}"
    revision = f", revision {info.model_revision}" if info and info.model_revision else ""
    yield "model", f"{(info.model_for(lane.model) if info else lane.model) or 'unknown'}{revision}"
    if info and (lane.mode or info.mode != "not_applicable"):
        asked = f", asked for {lane.mode}" if lane.mode else ""
        yield "mode", f"{info.mode}{asked} ({info.mode_evidence})"
    if launch and info:
        yield "fingerprint", launch.fingerprint or "unknown"
        tables = {
            "options": lane.options,
            "settings": info.settings,
            "variables": launch.environment,
            "versions": {"laneproof": launch.laneproof_version, **info.versions},
        }
        for label, table in tables.items():
            if pairs := [f"{name}={value}" for name, value in table.items() if value is not None]:
                yield label, ", ".join(pairs)
        if patch := launch.fingerprint_parts.get("patch"):
            yield "patch", str(patch)
        machine = launch.hardware
        parts = [*info.devices, f"{machine.cpu} x{machine.cpu_count}", f"{machine.memory_gb:g} GB"]
        yield "hardware", ", ".join([*parts, machine.os])
        if launch.preflight:
            yield "preflight", ", ".join(f"{f.check} {f.status}" for f in launch.preflight.findings)
    named = (in_words(t.name) + (f" ({t.grammar.name})" if t.grammar else "") for t in tasks)
    yield "tasks", ", ".join(dict.fromkeys(named))


def _launch(launch: Launch, name: str = "") -> str:
    ending = launch.ending or "cut off, or still going"
    cause = f": {launch.error.message}" if launch.error else ""
    return ", ".join(filter(None, [name, launch.started_at, ending + cause]))
