"""`laneproof recheck`."""

from pathlib import Path

import click

from laneproof.cli import options
from laneproof.cli.announcing import announce
from laneproof.cli.exits import FOR_ERRORS, Exit

_EXAMPLES = """\b
Examples:
  laneproof recheck runs/mine
  laneproof recheck runs/mine --task tasks/stricter.toml
"""


@click.command(epilog=_EXAMPLES, short_help="Judge a stored run again, by today's validators.")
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
    from laneproof.reports.progress import ProgressDisplay
    from laneproof.reports.recheck_summary import show_recheck

    with ProgressDisplay() as progress:
        result = rechecking.recheck(Path(run_dir), suite, tasks, progress)
    announce(result, show_recheck, as_json, result.error)
    if result.error:
        return FOR_ERRORS[result.error.source]
    if result.status == "incomplete":  # not 130: it was the run that was interrupted, not this
        return Exit.INCONCLUSIVE
    return Exit.PASSED if result.passed else Exit.FAILED
