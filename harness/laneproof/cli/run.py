"""The commands for one lane: `run` and `doctor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from laneproof.cli import options
from laneproof.cli.options import COUNT, LANE_OPTIONS, request_from, setting
from laneproof.cli.output import Exit, conclude, working

if TYPE_CHECKING:
    from laneproof.definitions.request import RunRequest


_RUN_EXAMPLES = """\b
Examples:
  laneproof run --task port_json --repeat 5
  laneproof run --base-url http://127.0.0.1:8000 --task port_json
  laneproof run --lane minimax-b70-graph --task skeleton_status_html --retry-until-pass 5
  laneproof run --resume runs/20261225T120000Z-minimax-b70-graph-1f09c2
"""


_WHAT_TO_RUN = options.together(
    options.tasks,
    setting(
        "--lane",
        "lane",
        "A name, file or URL.  [default: $LANEPROOF_LANE]",
        metavar="LANE",
    ),
    options.suite,
    setting("--repeat", "plan.repeat", "Outputs wanted of each task.  [default: 30]", type=COUNT),
    setting(
        "--warmup-runs",
        "plan.warmup_runs",
        "Unmeasured requests before each task.  [default: 1]",
        type=click.IntRange(min=0),
    ),
    setting(
        "--retry-until-pass",
        "plan.retry_until_pass",
        "Attempts in all at one output.  [default: 1]",
        type=COUNT,
    ),
    setting(
        "--retry-policy",
        "plan.retry_policy",
        "Retry the same request, with a new seed, or on a cold cache.  [default: same]",
        type=click.Choice(["same", "reseed", "cold"]),
    ),
    setting(
        "--transport-retries",
        "plan.transport_retries",
        "More tries after a server's fault.  [default: 3]",
        type=click.IntRange(min=0),
    ),
    options.load,
    setting(
        "--logprobs",
        "plan.logprobs",
        "Afterwards gather the lane's own log-probabilities, for an audit.",
        is_flag=True,
    ),
    setting(
        "--duration",
        "plan.duration_s",
        "Soak: keep repeating for this long, as 90, 15m or 2h.",
        type=options.seconds,
        metavar="TIME",
    ),
    setting(
        "--fail-fast", "plan.fail_fast", "Stop at the first output not delivered.", is_flag=True
    ),
)
_PROMPT = options.together(
    options.prompts,
    options.traffic,
    setting("--system-prompt", "task_flags.system_prompt", "Replaces the task's own."),
    setting(
        "--assistant-prefill",
        "task_flags.prefill",
        "A prefill's name or file, or none.",
        metavar="NAME",
    ),
    setting("--grammar", "task_flags.grammar", "Replaces the task's own.", metavar="GRAMMAR"),
    click.option("--no-grammar", is_flag=True, help="Generate without the task's grammar."),
    click.option(
        "--structured-skeleton-regex",
        "--structured-json",
        "structured",
        is_flag=True,
        help="Use the task's grammar, as is the default.",
    ),
    options.sampling,
    click.option(
        "--pin",
        "pins",
        multiple=True,
        metavar="LEVEL=SHA256",
        help="Reject an output whose tokens, text or parsed hash is another.",
    ),
)
_WHERE = options.together(
    options.folder,
    setting("--out", "out", "Also write the result here.", metavar="FILE"),
    setting("--sites-dir", "sites_dir", "Also write the outputs here.", metavar="DIR"),
    options.as_json,
)


@click.command(
    epilog=_RUN_EXAMPLES, short_help="Repeat tasks on a lane, and report what it delivered."
)
@options.together(_WHAT_TO_RUN, _WHERE, LANE_OPTIONS, _PROMPT)
def run(run_dir: Path | None, resume: Path | None, as_json: bool, **flags: Any) -> Exit:
    """Run tasks on a lane, retrying rejects, and report what it delivered and how fast.

    Flags override the lane's file and the tasks' files.
    """
    from laneproof.reports.run import run_report
    from laneproof.runner import run as running

    options.check_folder(run_dir, resume)
    request = _request(**flags)
    with working() as context:
        if resume:
            result = running.resume(resume, request, context)
        else:
            result = running.run(request, run_dir, context)
    return conclude(result, run_report(result), as_json, result.run_dir)


def _request(
    pins: tuple[str, ...], no_grammar: bool, structured: bool, **flags: Any
) -> "RunRequest":
    from laneproof.definitions.task_file import NONE

    request = request_from(**flags)
    if pins:
        levels = dict(options.pair("--pin", text) for text in pins)
        request = request.with_changes({"task_flags": {"pins": levels}})
    if not no_grammar:
        return request.with_changes({"needs_grammar": True}) if structured else request
    if structured or request.task_flags.grammar:
        raise click.UsageError("--no-grammar contradicts --grammar and the --structured flags")
    return request.with_changes({"task_flags": {"grammar": NONE}})


_DOCTOR_EXAMPLES = """\b
Examples:
  laneproof doctor small-embedded
  laneproof doctor http://127.0.0.1:8000
  laneproof doctor llama-server --base-url http://127.0.0.1:8080
"""


@click.command(epilog=_DOCTOR_EXAMPLES, short_help="Prove that an engine does what it is asked.")
@click.argument("lane", required=False)
@options.together(options.suite, options.as_json, LANE_OPTIONS)
def doctor(as_json: bool, **flags: Any) -> Exit:
    """Prove by requests that LANE enforces grammars, continues prefills and counts tokens.

    LANE may be the URL of a running server, or be left out for --base-url.
    """
    from laneproof.reports.suite import doctor_report
    from laneproof.runner.doctor import examine

    request = request_from(**flags)
    if not (request.lane or request.lane_flags.base_url):
        raise click.UsageError("name a LANE, or give a running server's URL")
    with working() as context:
        found = examine(request, context)
    return conclude(found, doctor_report(found), as_json)
