"""The reports of the commands for setting up a suite: `init`, `list`, `check` and `doctor`."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rich.cells import cell_len

from laneproof.definitions.files import shown
from laneproof.definitions.suite import STARTER_LANE, WRITTEN_FILES
from laneproof.offline.catalogue import SuiteEntry
from laneproof.printable import plural, visible
from laneproof.records.preflight import DoctorResult
from laneproof.reports.document import (
    NO_VERDICT,
    Badge,
    Fact,
    Report,
    Section,
    ShellCommand,
    TableRow,
    badge,
    table_section,
)

if TYPE_CHECKING:  # each command loads only its own work
    from laneproof.offline.check import CheckResult, FileFailure

_LONGEST_DESCRIPTION = 110

_COMMANDS = ["laneproof list", "laneproof check samples/kettle.json --task price --case kettle"]
_RUN = "laneproof run --task price --repeat 4"


def next_commands(folder: Path, lane: str | None) -> list[str]:
    """`lane` is one that can run here, if any can."""
    enter = [] if folder == Path.cwd() else [f"cd {shlex.quote(shown(folder))}"]
    run = [_RUN if lane == Path(STARTER_LANE).stem else f"{_RUN} --lane {lane}"] if lane else []
    return [*enter, *_COMMANDS, *run]


def init_report(folder: Path, commands: Sequence[str], notes: Sequence[str]) -> Report:
    lines = [ShellCommand(shlex.split(command)) for command in commands]
    return Report(
        kind="init",
        subject=f"a suite in {shown(folder)}",
        verdict=badge("created"),
        notes=notes,
        summary=[
            table_section(["File", "Purpose"], map(TableRow, WRITTEN_FILES.items())),
            Section("", lines, heading=Badge("next", "plain")),
        ],
    )


def catalogue_report(found: Mapping[str, list[SuiteEntry]]) -> Report:
    sections = [
        replace(
            table_section(["Name", "Description"], map(_entry_row, group), origin),
            heading=Badge(kind, "plain"),
        )
        for kind, entries in found.items()
        for origin, group in itertools.groupby(entries, _origin)
    ]
    return Report("catalogue", "", NO_VERDICT, summary=sections)


def _origin(entry: SuiteEntry) -> str:
    return "built in" if entry.origin == "built-in" else f"in {shown(Path(entry.path).parent)}/"


def _entry_row(entry: SuiteEntry) -> TableRow:
    if entry.problem:
        first, *rest = entry.problem.split("\n")
        return TableRow([badge("broken", entry.name), f"BROKEN  {first}"], rest)
    about = visible(entry.description.strip().partition("\n")[0])
    if len(about) > _LONGEST_DESCRIPTION:
        about = f"{about[: _LONGEST_DESCRIPTION - 3]}..."
    tags = f"  [{', '.join(entry.tags)}]" if entry.tags else ""
    return TableRow([Badge(entry.name, "plain"), about + tags])


def check_report(result: "CheckResult") -> Report:
    files = result.files
    passes = sum(file.status == "passed" for file in files)
    subject = files[0].file if len(files) == 1 else f"{passes}/{len(files)} files passed"
    rows = []
    for _, together in itertools.groupby(result.failures, lambda f: (f.file, f.position)):
        *others, last = together
        rows += [*map(_failure_row, others), _failure_row(last, _context(last))]
    return Report(
        kind="check",
        subject=f"{subject} as {result.judged_as}",
        verdict=badge(result.status),
        reasons=[plural(len(result.failures), "failure")] if result.status == "failed" else [],
        notes=[note.message for note in result.notes],
        summary=[table_section(["Place", "Failure", "Message"], rows)],
        error=result.error,
    )


def _failure_row(failure: "FileFailure", beneath: Sequence[Fact] = ()) -> TableRow:
    place = f"{failure.file}:{failure.line}:{failure.column}"
    kind = badge("failed", f"{failure.code} ({failure.class_})")
    return TableRow([place, kind, failure.message], beneath)


def _context(failure: "FileFailure") -> list[Fact]:
    before, after = map(visible, failure.context)
    if failure.column - 1 > len(failure.context[0]):
        before = f"...{before}"
    lines = [before + after, " " * cell_len(before) + "^"] if before or after else []
    return [("", f"| {text}") for text in lines]


def doctor_report(found: DoctorResult) -> Report:
    findings = (TableRow([badge(f.status), f.check, f.detail]) for f in found.preflight.findings)
    notes = [f"not honoured: {name} ({why})" for name, why in found.engine.unhonoured.items()]
    if "regex" not in found.engine.capabilities.grammars:
        notes.append("without a regex_field, this lane cannot run a task whose grammar is a regex")
    notes += [f"retried: {fault.message}" for fault in found.preflight.retried_faults]
    words = {"proven": "ready", "failed": "refused", "unknown": "inconclusive"}
    return Report(
        kind="doctor",
        subject=f"{found.lane}  {found.engine.model or ''}",
        verdict=badge(found.status, words[found.status]),
        notes=notes,
        summary=[table_section(["Outcome", "Check", "Evidence"], findings)],
    )
