"""What a command shows while it works and when it ends, and its exit status."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from pydantic import BaseModel

    from laneproof.reports.document import Ending, Report
    from laneproof.runner.context import Context


class Exit(IntEnum):
    """People's scripts depend on these."""

    PASSED = 0
    FAILED = 1
    BAD_USAGE = 2
    INCONCLUSIVE = 3
    ENGINE_FAILED = 4
    INTERRUPTED = 130


EXITS: dict["Ending", Exit] = {
    # By the tone of a verdict,
    "good": Exit.PASSED,
    "plain": Exit.PASSED,
    "bad": Exit.FAILED,
    "unsure": Exit.INCONCLUSIVE,
    # or by what kept the command from one.
    "interrupted": Exit.INTERRUPTED,
    "definition": Exit.BAD_USAGE,
    "engine": Exit.ENGINE_FAILED,
    "preflight": Exit.FAILED,
    "check": Exit.INCONCLUSIVE,
    "store": Exit.INCONCLUSIVE,
    "gate": Exit.FAILED,
}


def exit_status(report: "Report") -> Exit:
    if report.ending or report.verdict.tone != "unsure":
        return EXITS[report.ending or report.verdict.tone]
    if report.error:
        return EXITS[report.error.source]
    return EXITS["interrupted" if report.interrupted else "unsure"]


@contextmanager
def working() -> Iterator["Context"]:
    """The context of a command's work, whose progress shows on standard error meanwhile."""
    from laneproof.reports.progress import ProgressDisplay
    from laneproof.runner.context import Context

    given: Context = click.get_current_context().obj or Context()
    with ProgressDisplay() as progress:
        yield replace(given, observer=progress, command=["laneproof", *sys.argv[1:]])


def conclude(
    result: "BaseModel | dict[str, Any]",
    report: "Report",
    as_json: bool,
    folder: str | Path | None = None,
) -> Exit:
    """Prints the result or its report. With a `folder`, leaves a page in it too."""
    return conclude_all("", [(result, report, folder)], as_json)


def conclude_all(
    key: str,
    results: "Sequence[tuple[BaseModel | dict[str, Any], Report, str | Path | None]]",
    as_json: bool,
) -> Exit:
    """Several are one JSON document, which lists them under `key`.

    The status is that of the first which did not pass, unless the command was interrupted.
    """
    from laneproof.records.base import FORMAT_VERSION
    from laneproof.reports.document import shell_path
    from laneproof.reports.formats import terminal

    # Before anything is shown, for a reader such as `head` will not wait for a late line.
    pages = [_leave_page(Path(folder)) if folder else None for _, _, folder in results]
    documents, reports, _ = zip(*results, strict=True)
    if as_json and documents[1:]:
        listed = [document.model_dump(mode="json") for document in documents]
        passed = all(report.passed for report in reports)
        echo_json({"format_version": FORMAT_VERSION, "passed": passed, key: listed})
    elif as_json:
        echo_json(documents[0])
    for report, page in zip(reports, pages, strict=True):
        if not as_json:
            terminal.show(report, verbose=click.get_current_context().meta.get("verbose", False))
        if page:
            terminal.show_facts([("report", shell_path(page))], stderr=as_json)
        if report.error:
            terminal.show_problem(report.error)
    statuses = [*map(exit_status, reports)]
    if Exit.INTERRUPTED in statuses:
        return Exit.INTERRUPTED
    return next(filter(None, statuses), Exit.PASSED)


def _leave_page(folder: Path) -> Path | None:
    """Nothing that goes wrong here may change the verdict."""
    from laneproof.reports.folders import leave_report
    from laneproof.reports.formats import terminal

    try:
        return leave_report(folder)
    except (Exception, KeyboardInterrupt) as error:
        terminal.warn(f"no report was written: {str(error) or type(error).__name__}")
        return None


def echo_json(document: "BaseModel | dict[str, Any]") -> None:
    """What `--json` prints: in ASCII, so that no model's text can act on a terminal."""
    if isinstance(document, dict):
        click.echo(json.dumps(document, indent=2, default=dict))
    else:
        click.echo(document.model_dump_json(indent=2, ensure_ascii=True))
