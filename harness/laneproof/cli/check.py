"""`laneproof check`."""

from typing import Any

import click

from laneproof.cli import options
from laneproof.cli.exits import Exit

_EXAMPLES = """\b
Examples:
  laneproof check page.html --format html
  laneproof check runs/today/outputs/*.html --task skeleton_status_html
  my-client | laneproof check - --format json --allow-script Han
"""
_EXITS = {"passed": Exit.PASSED, "failed": Exit.FAILED, "inconclusive": Exit.INCONCLUSIVE}


@click.command(epilog=_EXAMPLES, short_help="Judge saved outputs, with no engine.")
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
    from laneproof.reports.check_summary import show_check
    from laneproof.reports.console import console, show_problem

    result = checking.check(files, checking.CheckRequest(**options.nested(flags)))
    if as_json:
        options.echo_json(result)
    else:
        show_check(console(), result)
    if result.error:
        show_problem(console(stderr=True), result.error)
    return _EXITS[result.status]
