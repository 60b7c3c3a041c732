"""`laneproof doctor`."""

from typing import Any

import click

from laneproof.cli import options
from laneproof.cli.exits import Exit
from laneproof.cli.lane_options import LANE_OPTIONS, request_from

_EXAMPLES = """\b
Examples:
  laneproof doctor small-embedded
  laneproof doctor llama-server --base-url http://127.0.0.1:8080
"""
_EXITS = {"proven": Exit.PASSED, "failed": Exit.FAILED, "unknown": Exit.INCONCLUSIVE}


@click.command(epilog=_EXAMPLES, short_help="Prove that an engine does what it is asked.")
@click.argument("lane")
@options.together(options.suite, options.as_json, LANE_OPTIONS)
def doctor(as_json: bool, **flags: Any) -> Exit:
    """Prove by requests that LANE enforces grammars, continues prefills and counts tokens."""
    from laneproof.reports.console import console
    from laneproof.reports.examination import show_examination
    from laneproof.reports.progress import ProgressDisplay
    from laneproof.runner.doctor import examine

    request = request_from(**flags)
    with ProgressDisplay() as progress:
        found = examine(request, progress)
    if as_json:
        options.echo_json(found)
    else:
        show_examination(console(), found)
    return _EXITS[found.status]
