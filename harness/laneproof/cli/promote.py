"""`laneproof promote`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from laneproof.cli import options
from laneproof.cli.announcing import announce
from laneproof.cli.exits import FOR_ERRORS, Exit
from laneproof.cli.lane_options import LANE_OPTIONS, REFERENCE_MODE, reference_request, request_from
from laneproof.cli.options import setting

if TYPE_CHECKING:
    from laneproof.promotion.records import Promotion

_EXAMPLES = """\b
Examples:
  laneproof promote minimax-b70-graph --reference minimax-b70-eager --task skeleton_status_html
  laneproof promote mine --mode graph --reference mine --reference-mode eager --policy strict.toml
  laneproof promote small-corrupted --reference small-embedded --dry-run
  laneproof promote --resume runs/20261225T120000Z-promote-minimax-b70-graph-1f09c2
"""
_CAMPAIGN = options.together(
    click.option("--reference", metavar="LANE", help="The lane that you trust."),
    REFERENCE_MODE,
    setting("--task", "tasks", "A task's name or file. Repeatable.", multiple=True, metavar="TASK"),
    setting("--tag", "tags", "Every task with this tag. Repeatable.", multiple=True, metavar="TAG"),
    click.option("--policy", metavar="FILE", help="What the lane must show."),
    click.option("--dry-run", is_flag=True, help="Print the plan, and start nothing."),
    click.option(
        "--override", metavar="REASON", help="Let a lane that was refused as corrupted try again."
    ),
    click.option("--run-dir", type=Path, metavar="DIR", help="[default: runs/<id>]"),
    click.option("--resume", type=Path, metavar="DIR", help="Complete the campaign there."),
)


@click.command(
    epilog=_EXAMPLES, short_help="Decide whether a lane can be adopted, and record that."
)
@click.argument("lane", required=False)
@options.together(_CAMPAIGN, options.ledger, options.suite, options.as_json, LANE_OPTIONS)
def promote(
    dry_run: bool,
    override: str | None,
    run_dir: Path | None,
    resume: Path | None,
    as_json: bool,
    **flags: Any,
) -> Exit:
    """Decide whether LANE can be adopted, and put the decision in the ledger.

    --mode, --patch and --cache-root apply to LANE, and a lane's other flags to the reference too.
    """
    from laneproof.promotion.driver import run_promotion
    from laneproof.promotion.plan import PromotionRequest, prepare, prepare_again
    from laneproof.reports.console import console
    from laneproof.reports.progress import ProgressDisplay
    from laneproof.reports.promotion_summary import show_plan

    given = _given(**flags)
    if resume:
        if run_dir and run_dir.resolve() != resume.resolve():
            raise click.UsageError("a resumed campaign stays in its own folder; drop --run-dir")
        prepared = prepare_again(resume, given)
    elif flags["lane"] and flags["reference"]:
        request = PromotionRequest.model_validate(given)
        prepared = prepare(request, run_dir, ["laneproof", *sys.argv[1:]])
    else:
        raise click.UsageError("give a LANE and its --reference, or a campaign to --resume")
    if dry_run and as_json:
        options.echo_json(prepared.campaign.outline())
    else:
        show_plan(console(stderr=as_json), prepared.campaign)
    if dry_run:
        return Exit.PASSED
    with ProgressDisplay() as progress:
        promotion = run_promotion(prepared, progress, override)
    return _conclude(promotion, as_json)


def _given(
    lane: str | None,
    reference: str | None,
    reference_mode: str | None,
    policy: str | None,
    ledger: str | None,
    tasks: tuple[str, ...],
    tags: tuple[str, ...],
    **flags: Any,
) -> dict[str, Any]:
    ours = request_from(**flags, lane=lane, tasks=tasks, tags=tags)
    theirs = reference_request({**flags, "lane": reference}, reference_mode)
    files = options.nested({"policy": policy, "ledger": ledger})
    return {"candidate": ours.given(), "reference": theirs.given(), **files}


def _conclude(promotion: "Promotion", as_json: bool) -> Exit:
    from laneproof.reports.promotion_summary import show_promotion

    announce(promotion, show_promotion, as_json, promotion.error, promotion.run_dir)
    if promotion.passed:
        return Exit.PASSED
    if promotion.interrupted:
        return Exit.INTERRUPTED
    # A lane that never started has not been judged, and a reference's failure is not the lane's.
    is_judged = promotion.decision == "refused" and (promotion.runtime or not promotion.error)
    if is_judged:
        return Exit.FAILED
    blames_us = promotion.error and promotion.error.source != "preflight"
    return (
        FOR_ERRORS[promotion.error.source] if promotion.error and blames_us else Exit.INCONCLUSIVE
    )
