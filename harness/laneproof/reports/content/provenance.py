"""What ran, and the command that runs it again."""

from collections.abc import Iterator, Sequence

from laneproof.printable import plural
from laneproof.records.manifest import Launch, Manifest
from laneproof.reports.console import Fact
from laneproof.reports.document import Command, Facts, Section

# A run never writes over another's files, so a command that kept these would be refused.
_DESTINATIONS = ("--run-dir", "--out", "--sites-dir")
_MOST_LAUNCHES = 8


def what_ran(manifest: Manifest, role: str = "", launch_names: Sequence[str] = ()) -> Section:
    launches = [
        (f"launch {each.index}", _launch(each, *launch_names[each.index : each.index + 1]))
        for each in manifest.launches
    ]
    if earlier := len(launches[:-_MOST_LAUNCHES]):
        launches[:earlier] = [("launches", f"{plural(earlier, 'earlier one')} left out")]
    run = [] if launch_names else [("run", manifest.run_id)]
    title = f"What ran: {role}" if role else "What ran"
    return Section(title, [Facts([*_facts(manifest), *launches, *run])])


def repeat_section(*commands: Sequence[str]) -> Section:
    distinct = dict.fromkeys(tuple(_without_destinations(c)) for c in commands if c)
    return Section("Repeat it", [Command(words) for words in distinct])


def _without_destinations(command: Sequence[str]) -> Iterator[str]:
    words = iter(command)
    for word in words:
        if word in _DESTINATIONS:
            next(words, None)
        elif word.partition("=")[0] not in _DESTINATIONS:
            yield word


def _facts(manifest: Manifest) -> Iterator[Fact]:
    lane, tasks = manifest.definitions.lane, manifest.definitions.tasks
    launch = manifest.last_started()
    info = launch.engine if launch else None
    yield "lane", f"{lane.name}, on {lane.engine}"
    revision = f", revision {info.model_revision}" if info and info.model_revision else ""
    yield "model", f"{lane.model or (info and info.model) or 'unknown'}{revision}"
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
    named = (f"{t.name} ({t.grammar.name})" if t.grammar else t.name for t in tasks)
    yield "tasks", ", ".join(named)


def _launch(launch: Launch, name: str = "") -> str:
    ending = launch.ending or "cut off, or still going"
    cause = f": {launch.error.message}" if launch.error else ""
    return ", ".join(filter(None, [name, launch.started_at, ending + cause]))
