"""What a reader should know before believing a run's figures."""

from collections import Counter
from collections.abc import Iterator, Sequence

from laneproof.definitions.request import Definitions
from laneproof.definitions.task import Task
from laneproof.definitions.traffic import about_traffic
from laneproof.metrics.patterns import patterns
from laneproof.metrics.rows import Row, by_repeat
from laneproof.metrics.soak import expected_repeats
from laneproof.printable import plural
from laneproof.records.manifest import Manifest
from laneproof.records.result import Note

_INSTEAD = {"not_applicable": "that does not apply", "unknown": "what ran is unknown"}


def notes(manifest: Manifest, rows: Sequence[Row]) -> list[Note]:
    found = [
        *about_the_launches(manifest),
        *_about_requests(manifest, rows),
        *_about_rejects(rows),
        *_about_patterns(manifest, rows),
    ]
    for task in filter(manifest.definitions.plan.repeats, manifest.definitions.tasks):
        own = [row for row in rows if row.task == task.name]
        about = [*_about_a_task(manifest.definitions, task, own)]
        about += (("traffic", said) for said in about_traffic(task, manifest.skipped(task.name)))
        found += [(code, f"{task.name}: {message}") for code, message in about]
    return [Note(code=code, message=message) for code, message in found]


def about_the_launches(manifest: Manifest) -> list[tuple[str, str]]:
    return [*_about_the_lane(manifest), *_about_earlier_launches(manifest)]


def _about_the_lane(manifest: Manifest) -> Iterator[tuple[str, str]]:
    launch = manifest.last_started()
    if launch is None or launch.engine is None:
        return
    info, requested = launch.engine, manifest.definitions.lane.mode
    if requested and info.mode != requested:
        ran = _INSTEAD.get(info.mode, f"it ran {info.mode}")
        yield "mode_differs", f"{requested} was requested, but {ran}: {info.mode_evidence}"
    if info.graphs_assumed:
        yield "graphs_assumed", f"no graph was seen to be replayed: {info.mode_evidence}"
    if any(each.engine and each.engine.compiled for each in manifest.launches):
        said = "a launch from its compile cache may have another speed, so run it again to compare"
        yield "compiled_afresh", f"the engine compiled as it started; {said}"
    if launch.concurrency != (wanted := manifest.definitions.plan.concurrency):
        yield (
            "option_not_honoured",
            f"not honoured: concurrency {wanted} (this engine takes one request at a time)",
        )
    for finding in launch.preflight.findings if launch.preflight else ():
        if finding.status == "unknown" and finding.check != "mode":
            yield "unproven", f"preflight could not prove {finding.check}: {finding.detail}"
    reasons: dict[str, list[str]] = {}
    for option, reason in info.unhonoured.items():
        reasons.setdefault(reason, []).append(option)
    for reason, options in reasons.items():
        yield "option_not_honoured", f"not honoured: {', '.join(options)} ({reason})"


def _about_earlier_launches(manifest: Manifest) -> Iterator[tuple[str, str]]:
    for launch in manifest.launches[:-1]:
        if launch.error:
            yield launch.error.code, f"launch {launch.index} failed: {launch.error.message}"
        elif launch.ending != "finished":
            how = f"was {launch.ending or 'cut off'}"
            yield "resumed", f"launch {launch.index} {how}, and the run was resumed"


def _about_requests(manifest: Manifest, rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    faults = Counter(row.failures[0].code for row in rows if row.retried)
    preflights = (launch.preflight for launch in manifest.launches if launch.preflight)
    faults.update(fault.code for found in preflights for fault in found.retried_faults)
    if faults:
        counts = ", ".join(f"{code} x{count}" for code, count in faults.most_common())
        yield (
            "transport_retried",
            f"{plural(faults.total(), 'request')} failed and went again: {counts}",
        )
    if manifest.definitions.plan.cold and any(row.cached_tokens for row in rows):
        yield "option_not_honoured", "not honoured: cold (the engine reported cached tokens)"
    if _never_hit_its_cache(manifest, rows):
        yield (
            "prefix_cache_unused",
            "prefix caching is on, but no request hit it: prompts must share a whole block",
        )


def _never_hit_its_cache(manifest: Manifest, rows: Sequence[Row]) -> bool:
    launch, definitions = manifest.last_started(), manifest.definitions
    settings = definitions.lane.options | (
        launch.engine.settings if launch and launch.engine else {}
    )
    if launch and launch.engine and "enable_prefix_caching" in launch.engine.unhonoured:
        return False
    cached = [row.cached_tokens for row in rows if row.judged]
    is_on = settings.get("enable_prefix_caching") is True and not definitions.plan.cold
    return is_on and len(cached) > 1 and set(cached) == {0}


def _about_rejects(rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    rejected = [row for row in rows if row.outcome == "rejected"]
    of_engine = [r for r in rejected if any(f.class_ == "engine" for f in r.failures)]
    if of_engine:
        codes = sorted({f.code for r in of_engine for f in r.failures if f.class_ == "engine"})
        count = plural(len(of_engine), "attempt")
        yield (
            "engine_class_failure",
            f"{count} showed what no healthy lane gives: {', '.join(codes)}",
        )
    if warmups := [row for row in rejected if row.phase == "warmup"]:
        codes = sorted({failure.code for row in warmups for failure in row.failures})
        count = plural(len(warmups), "warm-up")
        yield (
            "warmup_rejected",
            f"{count} rejected, and left out of the figures: {', '.join(codes)}",
        )


def _about_patterns(manifest: Manifest, rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    for launch in manifest.launches:
        own = [row for row in rows if row.launch == launch.index and row.measured]
        failed = {row.request_number for row in own if row.outcome != "accepted"}
        where = f"in launch {launch.index}, " if manifest.launches[1:] else ""
        yield from ((note.code, where + note.message) for note in patterns(own, failed))


def _about_a_task(
    definitions: Definitions, task: Task, rows: Sequence[Row]
) -> Iterator[tuple[str, str]]:
    plan = definitions.plan
    futile = sum(map(_retries_changed_nothing, by_repeat(rows).values()))
    if futile and task.sampling.greedy:
        yield (
            "retry_cannot_help",
            f"in {plural(futile, 'repeat')} each greedy retry gave the same failure, so retrying "
            "cannot help; change the prompt, the grammar, the budget or the lane",
        )
    elif futile and plan.retry_policy != "reseed":
        yield (
            "retry_cannot_help",
            f"in {plural(futile, 'repeat')} the same seed gave the same failure, so retrying "
            "cannot help; try --retry-policy reseed",
        )
    if (repeats := expected_repeats(plan, task, rows)) < len(task.cases):
        yield (
            "cases_left_out",
            f"only the first {repeats} of {len(task.cases)} cases ran",
        )
    if said := about_streaming(rows):
        yield "not_both_ways", said
    if task.checks.off:
        yield "checks_off", f"these checks are turned off: {', '.join(task.checks.off)}"
    if task.pins and not any(pin.model in (None, definitions.lane.model) for pin in task.pins):
        yield "no_pin_applies", "its hashes are pinned for other models, so none was checked"


def about_streaming(rows: Sequence[Row]) -> str | None:
    called = [row for row in rows if row.calls]
    if not called or any(row.both_ways for row in called):
        return None
    return "streamed and whole tool calls could not be compared, as no pair had the same tokens"


def _retries_changed_nothing(attempts: list[Row]) -> bool:
    results = {(row.outcome, row.hashes.get("text")) for row in attempts}
    return len(attempts) > 1 and len(results) == 1
