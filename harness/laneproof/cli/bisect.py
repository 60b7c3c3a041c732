"""`laneproof bisect`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from laneproof.cli import options
from laneproof.cli.announcing import announce
from laneproof.cli.compare import WHAT_TO_ASK, chosen_probes
from laneproof.cli.exits import FOR_ERRORS, Exit
from laneproof.cli.fidelity_options import STRICTNESS_OPTIONS, take_strictness
from laneproof.cli.lane_options import LANE_OPTIONS, request_from
from laneproof.cli.options import COUNT

if TYPE_CHECKING:
    from laneproof.bisect.records import Bisection

_EXAMPLES = """\b
Examples:
  laneproof bisect minimax-b70-eager minimax-b70-graph --dry-run
  laneproof bisect plain tuned --task css_component --out lanes/tuned-clean.toml
  laneproof bisect --resume runs/20261225T120000Z-bisect-tuned-1f09c2
"""

_OWN = options.together(
    click.option(
        "--max-requests",
        type=COUNT,
        help="To a mix, for a rare fault; BAD gets half as many.  [default: 512]",
    ),
    click.option("--out", metavar="FILE", help="Also write the reverted lane here."),
    click.option("--run-dir", type=Path, metavar="DIR", help="Its folder.  [default: runs/<id>]"),
    click.option("--resume", type=Path, metavar="DIR", help="Complete the bisection there."),
    click.option("--dry-run", is_flag=True, help="Show the differing settings, and start nothing."),
)


@click.command(epilog=_EXAMPLES, short_help="Find the settings that corrupt a lane.")
@click.argument("good", required=False)
@click.argument("bad", required=False)
@options.together(
    WHAT_TO_ASK, _OWN, options.suite, options.as_json, STRICTNESS_OPTIONS, LANE_OPTIONS
)
def bisect(
    good: str | None,
    bad: str | None,
    probes: tuple[str, ...],
    max_requests: int | None,
    out: str | None,
    run_dir: Path | None,
    resume: Path | None,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> Exit:
    """Find the settings in which BAD differs from GOOD that corrupt its output.

    GOOD is the reference. A lane's flags apply to both.
    """
    from laneproof.bisect import driver
    from laneproof.bisect.lanes import BisectRequest
    from laneproof.reports.progress import ProgressDisplay

    strictness, command = take_strictness(flags), ["laneproof", *sys.argv[1:]]
    if strictness.exact:
        raise click.UsageError("--exact would blame harmless rounding; tighten a --limit instead")
    run = request_from(**flags)
    given = options.nested({"good": good, "bad": bad, "max_requests": max_requests, "out": out})
    given |= {"probes": chosen_probes(probes)} if probes else {}
    given |= {"strictness": strictness} if strictness != type(strictness)() else {}
    if resume:
        if dry_run or (run_dir and run_dir.resolve() != resume.resolve()):
            raise click.UsageError(
                "--resume goes on in its own folder; drop --run-dir or --dry-run"
            )
        with ProgressDisplay() as progress:
            found = driver.resume(resume, given, run, progress, command)
        return _conclude(found, as_json)
    if not bad:
        raise click.UsageError("name two lanes, GOOD and BAD, or a folder with --resume")
    request = BisectRequest(run=run, **given)
    if dry_run:
        return _conclude(driver.plan(request), as_json)
    with ProgressDisplay() as progress:
        found = driver.bisect(request, run_dir, progress, command)
    return _conclude(found, as_json)


def _conclude(found: "Bisection", as_json: bool) -> Exit:
    from laneproof.reports.bisect_summary import show_bisection

    announce(found, show_bisection, as_json, found.error)
    if found.error:
        return FOR_ERRORS[found.error.source]
    if found.status == "inconclusive":
        return Exit.INTERRUPTED if found.interrupted else Exit.INCONCLUSIVE
    return Exit.PASSED
