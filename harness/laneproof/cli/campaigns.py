"""The commands for adopting a lane, taking that back, and choosing its settings."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from laneproof.cli import options
from laneproof.cli.options import LANE_OPTIONS, REFERENCE_MODE, reference_request, request_from
from laneproof.cli.output import Exit, conclude, conclude_all, working

_PROMOTE_EXAMPLES = """\b
Examples:
  laneproof promote minimax-b70-graph --reference minimax-b70-eager --task skeleton_status_html
  laneproof promote mine --mode graph --reference mine --reference-mode eager --policy strict.toml
  laneproof promote kv-q8 flash-attention speculative --reference plain
  laneproof promote small-corrupted --reference small-embedded --dry-run
  laneproof promote --resume runs/20261225T120000Z-promote-minimax-b70-graph-1f09c2
"""
_CAMPAIGN = options.together(
    click.option("--reference", metavar="LANE", help="The lane that you trust, or its baseline."),
    REFERENCE_MODE,
    options.tasks,
    options.traffic,
    options.sampling,
    click.option("--policy", metavar="FILE", help="What the lane must show."),
    click.option(
        "--override", metavar="REASON", help="Let a lane that was refused as corrupted try again."
    ),
    options.folder,
    options.dry_run,
)


@click.command(
    epilog=_PROMOTE_EXAMPLES, short_help="Decide whether a lane can be adopted, and record that."
)
@click.argument("lanes", nargs=-1, metavar="[LANE]...")
@options.together(
    _CAMPAIGN,
    options.ledger,
    options.suite,
    options.as_json,
    options.verbose,
    options.CONTROL,
    LANE_OPTIONS,
)
def promote(
    lanes: tuple[str, ...],
    dry_run: bool,
    override: str | None,
    run_dir: Path | None,
    resume: Path | None,
    as_json: bool,
    **flags: Any,
) -> Exit:
    """Decide whether each LANE can be adopted, and put the decision in the ledger.

    --mode, --patch and --cache-root apply to LANE, and a lane's other flags to the reference too.
    """
    from laneproof.promotion.driver import run_promotions
    from laneproof.promotion.plan import PromotionRequest, prepare_again, prepare_all
    from laneproof.reports.formats import terminal
    from laneproof.reports.promotion import plan_report, promotion_report

    options.check_folder(run_dir, resume)
    given = _given(lanes[0] if lanes else None, **flags)
    if resume and lanes[1:]:
        raise click.UsageError("--resume goes on with one lane's campaign; drop the lanes")
    if resume:
        campaigns = [prepare_again(resume, given)]
    elif lanes and flags["reference"]:
        request = PromotionRequest.model_validate(given)
        with working() as context:
            campaigns = prepare_all(request, lanes, run_dir, context.command, context.observer)
    else:
        raise click.UsageError("give a LANE and its --reference, or a campaign to --resume")
    plans = [
        (each.campaign.outline(each.estimate), plan_report(each.campaign, each.estimate), None)
        for each in campaigns
    ]
    if dry_run:
        return conclude_all("plans", plans, as_json)
    for _, report, _ in plans:
        terminal.show(report, stderr=as_json)
    with working() as context:
        promotions = run_promotions(campaigns, context, override)
    endings = [(each, promotion_report(each), each.run_dir) for each in promotions]
    return conclude_all("promotions", endings, as_json)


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


_WATCH_EXAMPLES = """\b
Examples:
  laneproof watch mine --base-url http://127.0.0.1:8000 --reference baselines/plain --every 5m
  laneproof watch mine --base-url http://127.0.0.1:8000 --reference baselines/plain --once
"""


@click.command(epilog=_WATCH_EXAMPLES, short_help="Keep checking a running server.")
@click.argument("lane")
@click.option("--reference", required=True, metavar="DIR", help="A baseline's folder.")
@click.option(
    "--every",
    "every_s",
    type=options.seconds,
    metavar="TIME",
    help="Between rounds, as 30, 5m or 1h.  [default: 60]",
)
@click.option("--once", is_flag=True, help="One thorough round, and no more.")
@click.option("--rounds", type=options.COUNT, help="Stop after so many.")
@click.option("--keep-going", is_flag=True, default=None, help="Carry on after a fault.")
@click.option("--metrics", metavar="FILE", help="Write Prometheus metrics here after each round.")
@click.option(
    "--on-change",
    metavar="COMMAND",
    help="Run this when the state changes, with that in $LANEPROOF_WATCH_STATE.",
)
@options.together(options.ledger, options.suite, options.as_json, LANE_OPTIONS)
def watch(once: bool, as_json: bool, **flags: Any) -> Exit:
    """Check the running server of LANE against a baseline, with a few small requests a round.

    It exits at the first confirmed fault, and never stops the server.
    """
    from laneproof.definitions.base import parse
    from laneproof.definitions.lane_file import FLAGS
    from laneproof.reports.watch import watch_report
    from laneproof.watch import driver

    own = options.nested({n: flags.pop(n) for n in driver.WatchRequest.model_fields if n in flags})
    if once and "rounds" in own:
        raise click.UsageError("give --once or --rounds, not both")
    own |= {"run": request_from(**flags), **({"rounds": 1} if once else {})}
    with working() as context:
        done = driver.watch(parse(driver.WatchRequest, own, FLAGS), context)
    return conclude(done, watch_report(done), as_json)


_REVOKE_EXAMPLES = """\b
Examples:
  laneproof revoke minimax-b70-graph --reason "garbled answers under load"
"""


@click.command(epilog=_REVOKE_EXAMPLES, short_help="Withdraw a lane's promotions.")
@click.argument("lane")
@click.option("--reason", required=True, metavar="TEXT", help="Why. The ledger keeps it.")
@options.together(options.ledger, options.suite, options.as_json)
def revoke(lane: str, reason: str, ledger: str | None, suite: str | None, as_json: bool) -> Exit:
    """Withdraw every promotion of LANE, as status names it. A new campaign may promote it again."""
    from laneproof.promotion import outside
    from laneproof.promotion.ledger import ledger_at
    from laneproof.reports.ledger import revocation_report

    done = outside.revoke(lane, reason, ledger_at(ledger, suite))
    return conclude(done, revocation_report(done), as_json)


_STATUS_EXAMPLES = """\b
Examples:
  laneproof status
  laneproof status --verify
  laneproof status --out ledger.html
"""


@click.command(epilog=_STATUS_EXAMPLES, short_help="Show and verify what the ledger holds.")
@click.option(
    "--verify",
    is_flag=True,
    help="Recompute each promotion from its raw rows, by today's definitions.",
)
@click.option("--out", type=Path, metavar="FILE", help="Also write it all as one HTML page.")
@options.together(options.ledger, options.suite, options.as_json)
def status(
    verify: bool, out: Path | None, ledger: str | None, suite: str | None, as_json: bool
) -> Exit:
    """Show the promoted lane for each model and task, and the ledger's history."""
    from laneproof.promotion.status import status as read_status
    from laneproof.reports.folders import save
    from laneproof.reports.ledger import status_report

    with working() as context:
        found = read_status(ledger, suite, verify, context=context)
    report = status_report(found)
    if out:
        save(replace(report, subject=report.subject or "The ledger"), "html", out)
        report = replace(report, places=[("report", str(out))])
    return conclude(found, report, as_json)


_SWEEP_EXAMPLES = """\b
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


@click.command(epilog=_SWEEP_EXAMPLES, short_help="Rank a matrix of settings by audited speed.")
@click.argument("file", type=Path, required=False)
@options.together(options.folder, options.dry_run, options.ledger_to_tell)
@options.together(options.suite, options.as_json, options.verbose, options.CONTROL, LANE_OPTIONS)
def sweep(
    file: Path | None,
    run_dir: Path | None,
    resume: Path | None,
    dry_run: bool,
    ledger: str | None,
    as_json: bool,
    **flags: Any,
) -> Exit:
    """Time each combination of settings in FILE, audit them, and rank them against a baseline.

    A lane's flags lie under each cell's settings. All but --mode and --patch apply to the reference
    too. Each lane compiles into a cache of its own, whatever --cache-root says.
    """
    from laneproof.promotion.outside import AuditedRuns, Witness
    from laneproof.reports.formats import terminal
    from laneproof.reports.sweep import plan_report, sweep_report
    from laneproof.sweep.driver import PreparedSweep

    options.check_folder(run_dir, resume)
    if resume:
        prepared = PreparedSweep.resuming(resume, file, request_from(**flags))
    elif file:
        prepared = PreparedSweep(file, request_from(**flags))
    else:
        raise click.UsageError("name a sweep's file, or continue one with --resume")
    witness = Witness("sweep", ledger, prepared.request.suite)
    if dry_run:
        with working() as context:
            prepared.check_validators(context)
        return conclude(prepared.stored_plan, plan_report(prepared.stored_plan), as_json)
    terminal.show(plan_report(prepared.stored_plan), stderr=True)
    with working() as context:
        result = prepared.run(
            None if resume else run_dir,
            context,
            tell=lambda found, *runs: witness.noted(found, AuditedRuns(*runs)),
            ledger=ledger,
        )
    return conclude(result, sweep_report(result), as_json, result.run_dir)
