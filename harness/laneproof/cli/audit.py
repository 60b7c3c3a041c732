"""`laneproof audit`."""

import sys
from pathlib import Path
from typing import Any

import click

from laneproof.cli import options
from laneproof.cli.exits import Exit
from laneproof.cli.fidelity_options import STRICTNESS_OPTIONS, conclude, take_strictness
from laneproof.cli.lane_options import LANE_OPTIONS, request_from

_EXAMPLES = """\b
Examples:
  laneproof audit runs/20261225T120000Z-minimax-b70-graph-1f09c2 --reference minimax-b70-eager
  laneproof audit runs/mine --reference vllm-server --base-url http://127.0.0.1:8000
"""


@click.command(
    epilog=_EXAMPLES, short_help="Have a trusted lane score every token of a stored run."
)
@click.argument("run", type=Path)
@click.option("--reference", "lane", required=True, metavar="LANE", help="The lane that you trust.")
@click.option("--run-dir", type=Path, metavar="DIR", help="For the scores.  [default: in RUN]")
@options.together(options.suite, options.as_json, STRICTNESS_OPTIONS, LANE_OPTIONS)
def audit(run: Path, run_dir: Path | None, as_json: bool, **flags: Any) -> Exit:
    """Have a reference score every token of a stored RUN, and tell noise from corruption.

    Flags of a lane apply to the reference.
    """
    from laneproof.fidelity import audit as auditing
    from laneproof.reports.progress import ProgressDisplay

    strictness = take_strictness(flags)
    reference, command = request_from(**flags), ["laneproof", *sys.argv[1:]]
    with ProgressDisplay() as progress:
        found = auditing.audit(run, reference, strictness, run_dir, progress, command)
    return conclude(found, as_json)
