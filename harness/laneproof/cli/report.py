"""`laneproof report`, and the report that other commands leave behind them."""

import contextlib
import json
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from laneproof.cli import options
from laneproof.cli.exits import Exit

_EXAMPLES = """\b
Examples:
  laneproof report runs/20261225T120000Z-minimax-b70-graph-1f09c2
  laneproof report runs/graph-vs-eager --out graph-vs-eager.html
"""


@click.command(epilog=_EXAMPLES, short_help="Write a page to share, from stored records.")
@click.argument("folder", type=Path)
@click.option("--out", type=Path, metavar="FILE", help="The page.  [default: FOLDER/report.html]")
@options.together(options.its_ledger, options.as_json)
def report(folder: Path, out: Path | None, ledger: Path | None, as_json: bool) -> Exit:
    """Write one HTML file about the run, audit, comparison, promotion or sweep in FOLDER.

    It needs no engine. The exit status is 0 once the page is written, whatever its verdict.
    """
    from laneproof.records.base import FORMAT_VERSION
    from laneproof.reports.console import console, line
    from laneproof.reports.content.folders import report_of
    from laneproof.reports.saving import REPORT, save

    found, page = report_of(folder, ledger), (out or folder / REPORT).absolute()
    save(found, "html", page)
    if as_json:
        document = {
            "format_version": FORMAT_VERSION,
            "kind": found.kind,
            "verdict": found.verdict.word,
            "passed": found.passed,
            "reasons": found.reasons,
            "caveat": found.caveat,
            "report": str(page),
        }
        click.echo(json.dumps(document, indent=2))
        return Exit.PASSED
    caveat = f": {found.caveat}" if found.caveat else ""
    console().print(line((found.verdict.word.upper(), "bold"), f"  {found.subject}{caveat}"))
    _say_where(page, stderr=False)
    return Exit.PASSED


@contextlib.contextmanager
def with_a_report(folder: Path | None, as_json: bool) -> Iterator[None]:
    """Around the showing of a verdict, which nothing that goes wrong here may change."""
    from laneproof.reports.console import console, line
    from laneproof.reports.content.folders import affected_by, report_of
    from laneproof.reports.saving import REPORT, save

    page = None
    try:
        # Before anything is shown, for a reader such as `head` will not wait for a late line.
        for each in affected_by(folder) if folder else ():
            save(report_of(each), "html", each / REPORT)
            page = page or each / REPORT
    except (Exception, KeyboardInterrupt) as error:
        cause = str(error) or type(error).__name__
        console(stderr=True).print(line(("warning: ", "yellow"), f"no report was written: {cause}"))
    yield
    if page:
        _say_where(page, stderr=as_json)


def _say_where(page: Path, *, stderr: bool) -> None:
    from laneproof.definitions.files import shown
    from laneproof.reports.console import console, show_facts

    show_facts(console(stderr=stderr), [("report", shlex.quote(shown(page)))])
