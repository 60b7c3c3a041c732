"""The commands for saved outputs and stored runs: `check`, `recheck`, `report` and `export`."""

import json
from pathlib import Path
from typing import Any

import click

from laneproof.cli import options
from laneproof.cli.output import Exit, conclude, working

_CHECK_EXAMPLES = """\b
Examples:
  laneproof check page.html --format html
  laneproof check runs/today/outputs/*.html --task skeleton_status_html
  my-client | laneproof check - --format json --allow-script Han
"""


@click.command(epilog=_CHECK_EXAMPLES, short_help="Judge saved outputs, with no engine.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--task", metavar="TASK", help="Judge by this task, a name or a file.")
@click.option(
    "--format",
    type=click.Choice(["text", "json", "html"]),
    help="Judge by the corruption checks and this format's syntax alone.",
)
@click.option("--case", metavar="ID", help="The task's case that the files answer.")
@click.option("--marker", metavar="MARKER", help="The marker that the request carried.")
@click.option("--prompt", help="What was asked. Its scripts and special tokens are allowed.")
@click.option("--model", metavar="MODEL", help="Also apply the task's pins for this model.")
@click.option(
    "--finish-reason",
    metavar="REASON",
    help="Why generation ended: stop, or length if the budget ran out.  [default: stop]",
)
@click.option(
    "--allow-script",
    "allow_scripts",
    multiple=True,
    metavar="SCRIPT",
    help="A script that may appear, such as Cyrillic. Repeatable.",
)
@click.option("--no-grammar", is_flag=True, help="Do not match the task's grammar.")
@click.option("--no-prefill", is_flag=True, help="The task's prefill was not used for the files.")
@options.together(options.suite, options.as_json)
def check(files: tuple[str, ...], as_json: bool, **flags: Any) -> Exit:
    """Judge each FILE as a model's output, with no engine. - is standard input."""
    if (flags["task"] is None) == (flags["format"] is None):
        raise click.UsageError("give either --task or --format")
    if flags["format"] and any(flags[key] for key in ("case", "model", "no_grammar", "no_prefill")):
        raise click.UsageError("--case, --model, --no-grammar and --no-prefill go with --task")
    if files.count("-") > 1:
        raise click.UsageError("standard input can be read only once")

    from laneproof.offline import check as checking
    from laneproof.reports.suite import check_report

    with working() as context:
        result = checking.check(files, checking.CheckRequest(**options.nested(flags)), context)
    return conclude(result, check_report(result), as_json)


_RECHECK_EXAMPLES = """\b
Examples:
  laneproof recheck runs/mine
  laneproof recheck runs/mine --task tasks/stricter.toml
"""


@click.command(
    epilog=_RECHECK_EXAMPLES, short_help="Judge a stored run again, by today's validators."
)
@click.argument("run_dir", metavar="RUN")
@click.option(
    "--task",
    "tasks",
    multiple=True,
    metavar="TASK",
    help="Judge by this task in place of the run's task of that name. Repeatable.",
)
@click.option("--suite", metavar="DIR", help="Where the tasks are now.  [default: the run's suite]")
@options.as_json
def recheck(run_dir: str, tasks: tuple[str, ...], suite: str | None, as_json: bool) -> Exit:
    """Judge the run in the folder RUN by today's checks and validators, and show what changed.

    The run's files stay as they are. Each recheck is kept under RUN/rechecks.
    """
    from laneproof.offline import recheck as rechecking
    from laneproof.reports.run import recheck_report

    with working() as context:
        result = rechecking.recheck(Path(run_dir), suite, tasks, context=context)
    return conclude(result, recheck_report(result), as_json)


_WITHOUT_TEXT = click.option(
    "--without-text", is_flag=True, help="Leave out all prompts and outputs, as of private traffic."
)
_REPORT_EXAMPLES = """\b
Examples:
  laneproof report runs/20261225T120000Z-minimax-b70-graph-1f09c2
  laneproof report runs/graph-vs-eager --out graph-vs-eager.html
"""


@click.command(epilog=_REPORT_EXAMPLES, short_help="Write a page to share, from stored records.")
@click.argument("folder", type=Path)
@click.option("--out", type=Path, metavar="FILE", help="The page.  [default: FOLDER/report.html]")
@options.together(_WITHOUT_TEXT, options.its_ledger, options.as_json)
def report(
    without_text: bool, folder: Path, out: Path | None, ledger: Path | None, as_json: bool
) -> Exit:
    """Write a page about the run, audit, comparison, promotion, sweep or bisection in FOLDER.

    It needs no engine. The exit status is 0 once the page is written, whatever its verdict.
    """
    from laneproof.records.base import FORMAT_VERSION
    from laneproof.reports.document import Report, shell_path
    from laneproof.reports.folders import REPORT, report_of, save

    found, page = (
        report_of(folder, ledger, without_text=without_text),
        (out or folder / REPORT).absolute(),
    )
    save(found, "html", page)
    document = {
        "format_version": FORMAT_VERSION,
        "kind": found.kind,
        "verdict": found.verdict.word,
        "passed": found.passed,
        "reasons": found.reasons,
        "caveat": found.caveat,
        "report": str(page),
    }
    places = [("report", shell_path(page))]
    written = Report(
        found.kind, found.subject, found.verdict, caveat=found.caveat, places=places, ending="good"
    )
    return conclude(document, written, as_json)


_EXPORT_EXAMPLES = """\b
Examples:
  laneproof export runs/graph-vs-eager --format markdown
  laneproof export runs/graph-vs-eager --out junit.xml
  laneproof export runs/mine --out attempts.csv
  laneproof export runs/promotion --format localmaxxing --out payload.json
"""
_BY_SUFFIX = {".md": "markdown", ".markdown": "markdown", ".xml": "junit", ".csv": "csv"}


@click.command(
    epilog=_EXPORT_EXAMPLES, short_help="Write Markdown, JUnit, CSV or a LocalMaxxing payload."
)
@click.argument("folder", type=Path)
@click.option(
    "--format",
    "format_",
    type=click.Choice([*dict.fromkeys(_BY_SUFFIX.values()), "localmaxxing"]),
    help="[default: by the suffix of --out]",
)
@click.option("--out", type=Path, metavar="FILE", help="[default: standard output]")
@click.option("--task", metavar="TASK", help="For localmaxxing: whose speed.  [default: the first]")
@options.together(_WITHOUT_TEXT, options.its_ledger)
def export(
    without_text: bool,
    folder: Path,
    format_: str | None,
    out: Path | None,
    task: str | None,
    ledger: Path | None,
) -> Exit:
    """Export the run, audit, comparison, promotion, sweep or bisection in FOLDER.

    It needs no engine. The exit status is 0 once the export is written, whatever its verdict.
    A LocalMaxxing payload is written only for a promoted lane, and is never sent.
    """
    from laneproof.reports.folders import rendered, report_of, save

    format_ = format_ or _BY_SUFFIX.get(out.suffix.lower() if out else "")
    if format_ is None:
        raise click.UsageError("give --format, or an --out that ends in .md, .xml or .csv")
    if format_ == "localmaxxing":
        return _write_payload(folder, None if out == Path("-") else out, task, ledger)
    if task:
        raise click.UsageError("--task is for --format localmaxxing")
    report = report_of(folder, ledger, without_text=without_text)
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
