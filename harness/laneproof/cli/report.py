"""`laneproof report`."""

import json
from pathlib import Path

import click

from laneproof.cli import options
from laneproof.cli.announcing import say_where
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
    say_where(page, stderr=False)
    return Exit.PASSED
