"""The commands that set one lane against another: `compare`, `audit` and `bisect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from laneproof.cli import options
from laneproof.cli.options import (
    CANDIDATES_OWN,
    COUNT,
    LANE_OPTIONS,
    REFERENCE_MODE,
    STRICTNESS_OPTIONS,
    reference_request,
    request_from,
    setting,
    take_strictness,
)
from laneproof.cli.output import Exit, conclude, conclude_all, working

if TYPE_CHECKING:
    from laneproof.fidelity.records import Fidelity


_COMPARE_EXAMPLES = """\b
Examples:
  laneproof compare http://127.0.0.1:8001 http://127.0.0.1:8000
  laneproof compare minimax-b70-graph minimax-b70-eager --task skeleton_status_html
  laneproof compare mine mine --mode graph --reference-mode eager
  laneproof compare small-embedded small-embedded --patch faults:stale_input
  laneproof compare runs/graph runs/eager
"""

_WHAT_TO_ASK = options.together(
    options.tasks,
    setting(
        "--repeat",
        "plan.repeat",
        "Outputs of each task; with no task, of the short probes.  [default: 3, or one a case]",
        type=COUNT,
    ),
    click.option(
        "--probe",
        "probes",
        multiple=True,
        metavar="TASK",
        help="A task to add, once a case, or none.  [default: the built-in probes]",
    ),
    setting(
        "--scenario",
        "scenarios",
        "A built-in scenario or a file, or none. Repeatable.  [default: for compare with no "
        "--probe, a short form of those that the lane's settings call for]",
        multiple=True,
        metavar="SCENARIO",
    ),
    options.load,
    options.prompts,
    options.traffic,
    options.sampling,
)
_SHARED = options.together(
    options.suite,
    options.as_json,
    options.verbose,
    STRICTNESS_OPTIONS,
    options.CONTROL,
    LANE_OPTIONS,
)


@click.command(epilog=_COMPARE_EXAMPLES, short_help="Does one lane compute what another does?")
@click.argument("candidate")
@click.argument("reference")
@options.together(_WHAT_TO_ASK, REFERENCE_MODE, options.run_dir, options.ledger_to_tell, _SHARED)
def compare(
    candidate: str,
    reference: str,
    probes: tuple[str, ...],
    reference_mode: str | None,
    run_dir: Path | None,
    ledger: str | None,
    as_json: bool,
    **flags: Any,
) -> Exit:
    """Does CANDIDATE compute what REFERENCE computes? Each is a lane, or both are stored runs.

    A running server's URL does for a lane, and REFERENCE may be a baseline. --mode, --patch and
    --cache-root apply to the candidate, and a lane's other flags to both.
    """
    from laneproof.fidelity import compare as campaign
    from laneproof.promotion.outside import Witness

    witness = Witness("compare", ledger, flags["suite"])
    strictness = take_strictness(flags)
    theirs = reference_request(flags, reference_mode)
    stored = {_is_a_run(candidate), _is_a_run(reference)}
    if stored == {True, False}:
        raise click.UsageError("give two lanes or two runs; for a run and a lane, use audit")
    with working() as context:
        rest = strictness, run_dir, context
        if True in stored:
            asks = probes or theirs.given().keys() - {"suite", "lane_flags"}
            if asks or any(flags[name] for name in CANDIDATES_OWN):
                raise click.UsageError(
                    "a stored run's tasks and candidate cannot be changed by flags"
                )
            found = campaign.compare_runs(Path(candidate), Path(reference), theirs, *rest)
        else:
            ours = request_from(**flags, lane=candidate)
            chosen = _chosen_probes(probes)
            found = campaign.compare(ours, theirs.with_changes({"lane": reference}), chosen, *rest)
    return _conclude([witness.noted(found)], as_json)


def _chosen_probes(probes: tuple[str, ...]) -> list[str] | None:
    return [probe for probe in probes if probe != "none"] if probes else None


def _is_a_run(argument: str) -> bool:
    """A folder in a path is one, damaged or not. A bare word may also be a lane's name."""
    folder = Path(argument)
    is_a_baseline = (folder / "baseline.json").exists() or (folder / "reference").is_dir()
    is_a_path = "/" in argument and folder.is_dir() and not is_a_baseline
    return (folder / "manifest.json").exists() or is_a_path


def _conclude(verdicts: "list[Fidelity]", as_json: bool) -> Exit:
    from laneproof.reports.audit import audit_report

    folders = (Path(found.saved_as).parent if found.saved_as else None for found in verdicts)
    endings = zip(verdicts, map(audit_report, verdicts), folders, strict=True)
    return conclude_all("audits", [*endings], as_json)


_BASELINE_EXAMPLES = """\b
Examples:
  laneproof baseline minimax-b70-eager --out baselines/eager --task skeleton_status_html
  laneproof promote minimax-b70-graph --reference baselines/eager --task skeleton_status_html
"""


@click.command(
    epilog=_BASELINE_EXAMPLES, short_help="Measure a trusted lane once, for many candidates."
)
@click.argument("reference")
@click.option("--out", type=Path, required=True, metavar="DIR", help="A new or empty folder.")
@options.together(options.tasks, options.sampling)
@click.option("--policy", metavar="FILE", help="The one that you will give to promote.")
@options.together(options.suite, options.as_json, options.CONTROL, LANE_OPTIONS)
def baseline(reference: str, out: Path, policy: str | None, as_json: bool, **flags: Any) -> Exit:
    """Store the outputs, log-probabilities and noise of the lane REFERENCE.

    Name the folder wherever a reference is taken. The lane then starts only to score something.
    """
    from laneproof.promotion.baseline import measure
    from laneproof.reports.baseline import baseline_report

    with working() as context:
        made = measure(request_from(**flags, lane=reference), policy, out, context)
    return conclude(made, baseline_report(made), as_json, out if made.passed else None)


_AUDIT_EXAMPLES = """\b
Examples:
  laneproof audit runs/20261225T120000Z-minimax-b70-graph-1f09c2 --reference minimax-b70-eager
  laneproof audit runs/q8 runs/q4 runs/graph --reference plain
  laneproof audit runs/mine --reference http://127.0.0.1:8000
"""


@click.command(
    epilog=_AUDIT_EXAMPLES, short_help="Have a trusted lane score every token of a stored run."
)
@click.argument("runs", type=Path, nargs=-1, required=True, metavar="RUN...")
@click.option(
    "--reference",
    "lane",
    required=True,
    metavar="LANE",
    help="The lane that you trust, its server's URL, or its baseline.",
)
@click.option("--run-dir", type=Path, metavar="DIR", help="For the scores.  [default: in RUN]")
@options.together(options.ledger_to_tell, _SHARED)
def audit(
    runs: tuple[Path, ...], run_dir: Path | None, ledger: str | None, as_json: bool, **flags: Any
) -> Exit:
    """Have a reference score every token of each stored RUN, and tell noise from corruption.

    It is started once for all. Flags of a lane apply to the reference.
    """
    from laneproof.fidelity import audit as auditing
    from laneproof.fidelity.several import audit_all
    from laneproof.promotion.outside import Witness

    witness = Witness("audit", ledger, flags["suite"])
    strictness = take_strictness(flags)
    reference = request_from(**flags)
    with working() as context:
        rest = reference, strictness, run_dir, context
        found = audit_all(runs, *rest) if runs[1:] else [auditing.audit(runs[0], *rest)]
    return _conclude([*map(witness.noted, found)], as_json)


_BISECT_EXAMPLES = """\b
Examples:
  laneproof bisect minimax-b70-eager minimax-b70-graph --dry-run
  laneproof bisect plain tuned --task css_component --out lanes/tuned-clean.toml
  laneproof bisect --resume runs/20261225T120000Z-bisect-tuned-1f09c2
"""


@click.command(epilog=_BISECT_EXAMPLES, short_help="Find the settings that corrupt a lane.")
@click.argument("good", required=False)
@click.argument("bad", required=False)
@_WHAT_TO_ASK
@click.option(
    "--max-requests",
    type=click.IntRange(1, 1_000_000),
    help="The most for one trial, to find a rare fault. BAD gets half as many.  [default: 512]",
)
@click.option("--out", metavar="FILE", help="Also write the reverted lane here.")
@options.together(options.folder, options.dry_run, _SHARED)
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
    from laneproof.definitions.suite import is_url
    from laneproof.reports.bisection import bisection_report

    if is_url(good) or is_url(bad):
        raise click.UsageError("a running server's settings cannot be changed; name two lanes")
    strictness = take_strictness(flags)
    if strictness.exact:
        raise click.UsageError("--exact would blame harmless rounding; tighten a --limit instead")
    run = request_from(**flags)
    given = options.nested({"good": good, "bad": bad, "max_requests": max_requests, "out": out})
    given |= {"probes": _chosen_probes(probes)} if probes else {}
    given |= {"strictness": strictness} if strictness != type(strictness)() else {}
    options.check_folder(run_dir, resume)
    if resume and dry_run:
        raise click.UsageError("--resume goes on with the search; drop --dry-run")
    if not (resume or bad):
        raise click.UsageError("name two lanes, GOOD and BAD, or a folder with --resume")
    with working() as context:
        if resume:
            found = driver.resume(resume, given, run, context)
        elif dry_run:
            found = driver.plan(BisectRequest(run=run, **given))
        else:
            found = driver.bisect(BisectRequest(run=run, **given), run_dir, context)
    return conclude(found, bisection_report(found), as_json, found.run_dir)
