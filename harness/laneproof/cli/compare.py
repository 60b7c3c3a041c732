"""`laneproof compare`."""

import sys
from pathlib import Path
from typing import Any

import click

from laneproof.cli import options
from laneproof.cli.exits import Exit
from laneproof.cli.fidelity_options import STRICTNESS_OPTIONS, conclude, take_strictness
from laneproof.cli.lane_options import (
    CANDIDATES_OWN,
    LANE_OPTIONS,
    REFERENCE_MODE,
    reference_request,
    request_from,
)
from laneproof.cli.options import COUNT, setting

_EXAMPLES = """\b
Examples:
  laneproof compare minimax-b70-graph minimax-b70-eager --task skeleton_status_html
  laneproof compare mine mine --mode graph --reference-mode eager
  laneproof compare small-embedded small-embedded --patch faults:stale_input
  laneproof compare runs/graph runs/eager
"""

WHAT_TO_ASK = options.together(
    setting("--task", "tasks", "A task's name or file. Repeatable.", multiple=True, metavar="TASK"),
    setting("--tag", "tags", "Every task with this tag. Repeatable.", multiple=True, metavar="TAG"),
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
        help="A task to add, once a case, or none.  [default: those tagged fidelity]",
    ),
    setting("--concurrency", "plan.concurrency", "Requests in flight.  [default: 1]", type=COUNT),
    setting("--cold", "plan.cold", "Keep every request out of the prefix cache.", is_flag=True),
    setting("--max-tokens", "task_flags.max_tokens", "The budget of every request.", type=COUNT),
    setting("--pad-to-tokens", "task_flags.pad_to_tokens", "Pad every prompt so.", type=COUNT),
    setting(
        "--prompt-format",
        "task_flags.prompt_format",
        "Through the model's chat template, or as written.",
        type=click.Choice(["chat", "raw"]),
    ),
)
_OWN = options.together(
    REFERENCE_MODE,
    click.option(
        "--run-dir", type=Path, metavar="DIR", help="For both runs.  [default: runs/<id>]"
    ),
)


@click.command(epilog=_EXAMPLES, short_help="Does one lane compute what another does?")
@click.argument("candidate")
@click.argument("reference")
@options.together(
    WHAT_TO_ASK, _OWN, options.suite, options.as_json, STRICTNESS_OPTIONS, LANE_OPTIONS
)
def compare(
    candidate: str,
    reference: str,
    probes: tuple[str, ...],
    reference_mode: str | None,
    run_dir: Path | None,
    as_json: bool,
    **flags: Any,
) -> Exit:
    """Does CANDIDATE compute what REFERENCE computes? Each is a lane, or both are stored runs.

    --mode, --patch and --cache-root apply to the candidate, and a lane's other flags to both.
    """
    from laneproof.fidelity import compare as campaign
    from laneproof.reports.progress import ProgressDisplay

    strictness, command = take_strictness(flags), ["laneproof", *sys.argv[1:]]
    theirs = reference_request(flags, reference_mode)
    stored = {_is_a_run(candidate), _is_a_run(reference)}
    if stored == {True, False}:
        raise click.UsageError("give two lanes or two runs; for a run and a lane, use audit")
    with ProgressDisplay() as progress:
        rest = strictness, run_dir, progress, command
        if True in stored:
            asks = probes or theirs.given().keys() - {"suite", "lane_flags"}
            if asks or any(flags[name] for name in CANDIDATES_OWN):
                raise click.UsageError(
                    "a stored run's tasks and candidate cannot be changed by flags"
                )
            found = campaign.compare_runs(Path(candidate), Path(reference), theirs, *rest)
        else:
            ours = request_from(**flags, lane=candidate)
            chosen = chosen_probes(probes)
            found = campaign.compare(ours, theirs.with_changes({"lane": reference}), chosen, *rest)
    return conclude(found, as_json)


def chosen_probes(probes: tuple[str, ...]) -> list[str] | None:
    return [probe for probe in probes if probe != "none"] if probes else None


def _is_a_run(argument: str) -> bool:
    """A folder in a path is one, damaged or not. A bare word may also be a lane's name."""
    folder = Path(argument)
    return (folder / "manifest.json").exists() or ("/" in argument and folder.is_dir())
