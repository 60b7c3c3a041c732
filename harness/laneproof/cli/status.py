"""`laneproof status`."""

import click

from laneproof.cli import options
from laneproof.cli.exits import Exit

_EXAMPLES = """\b
Examples:
  laneproof status
  laneproof status --verify
"""


@click.command(epilog=_EXAMPLES, short_help="Show and verify what the ledger holds.")
@click.option(
    "--verify",
    is_flag=True,
    help="Recompute each promotion from its raw rows, by today's definitions.",
)
@options.together(options.ledger, options.suite, options.as_json)
def status(verify: bool, ledger: str | None, suite: str | None, as_json: bool) -> Exit:
    """Show the promoted lane for each model and task, and the ledger's history."""
    from laneproof.promotion.status import status as read_status
    from laneproof.reports.console import console
    from laneproof.reports.progress import ProgressDisplay
    from laneproof.reports.status_summary import show_status

    with ProgressDisplay() as progress:
        found = read_status(ledger, suite, verify, progress)
    if as_json:
        options.echo_json(found)
    else:
        show_status(console(), found)
    return Exit.PASSED if found.passed else Exit.FAILED
