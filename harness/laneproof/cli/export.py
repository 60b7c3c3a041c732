"""`laneproof export`."""

from pathlib import Path

import click

from laneproof.cli.exits import Exit

_EXAMPLES = """\b
Examples:
  laneproof export runs/graph-vs-eager --format markdown
  laneproof export runs/graph-vs-eager --out junit.xml
  laneproof export runs/mine --out attempts.csv
"""
_BY_SUFFIX = {".md": "markdown", ".markdown": "markdown", ".xml": "junit", ".csv": "csv"}


@click.command(
    epilog=_EXAMPLES, short_help="Write Markdown, JUnit XML or CSV, from stored records."
)
@click.argument("folder", type=Path)
@click.option(
    "--format",
    "format_",
    type=click.Choice([*dict.fromkeys(_BY_SUFFIX.values())]),
    help="[default: by the suffix of --out]",
)
@click.option("--out", type=Path, metavar="FILE", help="[default: standard output]")
def export(folder: Path, format_: str | None, out: Path | None) -> Exit:
    """Export the run, audit, comparison, promotion or sweep in FOLDER.

    It needs no engine. The exit status is 0 once the export is written, whatever its verdict.
    """
    from laneproof.reports.content.folders import report_of
    from laneproof.reports.saving import rendered, save

    format_ = format_ or _BY_SUFFIX.get(out.suffix.lower() if out else "")
    if format_ is None:
        raise click.UsageError("give --format, or an --out that ends in .md, .xml or .csv")
    report = report_of(folder)
    if out and out != Path("-"):
        save(report, format_, out)
    else:  # as bytes, for the XML says that it is UTF-8 whatever the locale
        click.echo(rendered(report, format_).encode(), nl=False)
    return Exit.PASSED
