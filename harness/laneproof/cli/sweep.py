"""`laneproof sweep`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from laneproof.cli import options
from laneproof.cli.announcing import announce
from laneproof.cli.exits import FOR_ERRORS, Exit
from laneproof.cli.lane_options import LANE_OPTIONS, request_from

if TYPE_CHECKING:
    from laneproof.sweep.records import Sweep

_EXAMPLES = """\b
Examples:
  laneproof sweep kv.toml --dry-run
  laneproof sweep kv.toml --run-dir runs/kv
  laneproof sweep --resume runs/kv

\b
kv.toml:
  lane = "llama-server"
  tasks = ["port_json"]
  [matrix]
  options.cache_type_k = ["f16", "q8_0"]
  context = [4096, 32768]
  shapes = ["512x128", "2048x32"]
"""


@click.command(epilog=_EXAMPLES, short_help="Rank a matrix of settings by audited speed.")
@click.argument("file", type=Path, required=False)
@click.option("--run-dir", type=Path, metavar="DIR", help="For the evidence.  [default: runs/<id>]")
@click.option("--resume", type=Path, metavar="DIR", help="Continue the sweep in this folder.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and stop.")
@options.together(options.suite, options.as_json, LANE_OPTIONS)
def sweep(
    file: Path | None,
    run_dir: Path | None,
    resume: Path | None,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> Exit:
    """Time each combination of settings in FILE, audit them, and rank them against a baseline.

    A lane's flags lie under each cell's settings. All but --mode and --patch apply to the reference
    too. Each lane compiles into a cache of its own, whatever --cache-root says.
    """
    from laneproof.reports.console import console
    from laneproof.reports.progress import ProgressDisplay
    from laneproof.reports.sweep_summary import show_plan, show_sweep
    from laneproof.sweep.driver import PreparedSweep

    if resume and run_dir:
        raise click.UsageError("--resume names the folder already; drop --run-dir")
    if resume:
        prepared = PreparedSweep.resuming(resume, file, request_from(**flags))
    elif file:
        prepared = PreparedSweep(file, request_from(**flags))
    else:
        raise click.UsageError("name a sweep's file, or continue one with --resume")
    show_plan(console(stderr=as_json or not dry_run), prepared.stored_plan)
    if dry_run:
        prepared.check_validators()
        if as_json:
            options.echo_json(prepared.stored_plan)
        return Exit.PASSED
    with ProgressDisplay() as progress:
        result = prepared.run(run_dir, progress, ["laneproof", *sys.argv[1:]])
    announce(result, show_sweep, as_json, result.error, result.run_dir)
    return _status(result)


def _status(result: "Sweep") -> Exit:
    if result.interrupted:
        return Exit.INTERRUPTED
    if result.error:
        return FOR_ERRORS[result.error.source]
    if result.passed:
        return Exit.PASSED
    if all(cell.mark == "blocked" for cell in result.cells):
        return max(FOR_ERRORS[cell.blocked.source] for cell in result.cells if cell.blocked)
    unknown = any(c.rank and c.tok_s and c.fidelity == "inconclusive" for c in result.cells)
    return Exit.INCONCLUSIVE if unknown else Exit.FAILED
