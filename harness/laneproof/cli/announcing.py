"""How a command gives its verdict: as JSON or for a person, with its report and its error."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from laneproof.cli import options

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.console import Console

    from laneproof.records.attempt import Problem

R = TypeVar("R", bound="BaseModel")


def announce(
    result: R,
    show: Callable[["Console", R], None],
    as_json: bool,
    error: "Problem | None",
    folder: str | Path | None = None,
) -> None:
    """With a `folder`, a report is left in it too."""
    from laneproof.reports.console import console, show_problem

    # Before anything is shown, for a reader such as `head` will not wait for a late line.
    page = _leave_a_report(Path(folder)) if folder else None
    if as_json:
        options.echo_json(result)
    else:
        show(console(), result)
    if page:
        say_where(page, stderr=as_json)
    if error:
        show_problem(console(stderr=True), error)


def _leave_a_report(folder: Path) -> Path | None:
    """Nothing that goes wrong here may change the verdict."""
    from laneproof.reports.console import console, line
    from laneproof.reports.content.folders import affected_by, report_of
    from laneproof.reports.saving import REPORT, save

    page = None
    try:
        for each in affected_by(folder):
            save(report_of(each), "html", each / REPORT)
            page = page or each / REPORT
    except (Exception, KeyboardInterrupt) as error:
        cause = str(error) or type(error).__name__
        console(stderr=True).print(line(("warning: ", "yellow"), f"no report was written: {cause}"))
    return page


def say_where(page: Path, *, stderr: bool) -> None:
    from laneproof.definitions.files import shown
    from laneproof.reports.console import console, show_facts

    show_facts(console(stderr=stderr), [("report", shlex.quote(shown(page)))])
