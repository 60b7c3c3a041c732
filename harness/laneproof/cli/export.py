"""`laneproof export`."""

import json
from pathlib import Path

import click

from laneproof.cli import options
from laneproof.cli.exits import Exit

_EXAMPLES = """\b
Examples:
  laneproof export runs/graph-vs-eager --format markdown
  laneproof export runs/graph-vs-eager --out junit.xml
  laneproof export runs/mine --out attempts.csv
  laneproof export runs/promotion --format localmaxxing --out payload.json
"""
_BY_SUFFIX = {".md": "markdown", ".markdown": "markdown", ".xml": "junit", ".csv": "csv"}


@click.command(epilog=_EXAMPLES, short_help="Write Markdown, JUnit, CSV or a LocalMaxxing payload.")
@click.argument("folder", type=Path)
@click.option(
    "--format",
    "format_",
    type=click.Choice([*dict.fromkeys(_BY_SUFFIX.values()), "localmaxxing"]),
    help="[default: by the suffix of --out]",
)
@click.option("--out", type=Path, metavar="FILE", help="[default: standard output]")
@click.option("--task", metavar="TASK", help="For localmaxxing: whose speed.  [default: the first]")
@options.its_ledger
def export(
    folder: Path, format_: str | None, out: Path | None, task: str | None, ledger: Path | None
) -> Exit:
    """Export the run, audit, comparison, promotion or sweep in FOLDER.

    It needs no engine. The exit status is 0 once the export is written, whatever its verdict.
    A LocalMaxxing payload is written only for a promoted lane, and is never sent.
    """
    from laneproof.reports.content.folders import report_of
    from laneproof.reports.saving import rendered, save

    format_ = format_ or _BY_SUFFIX.get(out.suffix.lower() if out else "")
    if format_ is None:
        raise click.UsageError("give --format, or an --out that ends in .md, .xml or .csv")
    if format_ == "localmaxxing":
        return _write_payload(folder, None if out == Path("-") else out, task, ledger)
    if task:
        raise click.UsageError("--task is for --format localmaxxing")
    report = report_of(folder, ledger)
    if out and out != Path("-"):
        save(report, format_, out)
    else:  # as bytes, for the XML says that it is UTF-8 whatever the locale
        click.echo(rendered(report, format_).encode(), nl=False)
    return Exit.PASSED


def _write_payload(folder: Path, out: Path | None, task: str | None, ledger: Path | None) -> Exit:
    from laneproof.records import disk
    from laneproof.reports.localmaxxing import known, payload

    if out and out.exists():
        raise click.UsageError(f"--out {out}: exists, and a payload is never overwritten")
    fields, unknown = known(payload(folder, ledger, task))
    text = json.dumps(fields, indent=2) + "\n"
    if out:
        disk.replace(out, text)
    else:
        click.echo(text, nl=False)
    click.echo(f"Not on the record, so fill in whichever apply: {', '.join(unknown)}", err=True)
    return Exit.PASSED
