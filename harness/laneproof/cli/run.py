"""`laneproof run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from laneproof.cli import options
from laneproof.cli.exits import FOR_ERRORS, Exit
from laneproof.cli.options import COUNT, setting

if TYPE_CHECKING:
    from laneproof.definitions.request import RunRequest
    from laneproof.records.result import Result

_EXAMPLES = """\b
Examples:
  laneproof run --task port_json --repeat 5
  laneproof run --lane minimax-b70-graph --task skeleton_status_html --retry-until-pass 5
  laneproof run --resume runs/20261225T120000Z-minimax-b70-graph-1f09c2
"""


def _engine_option(name: str, text: str, **details: Any) -> Any:
    return setting(f"--{name.replace('_', '-')}", f"lane_flags.options.{name}", text, **details)


def _sampling(name: str, text: str, kind: type) -> Any:
    return setting(f"--{name.replace('_', '-')}", f"task_flags.sampling.{name}", text, type=kind)


def _deadline(name: str, what: str, default: int) -> Any:
    text = f"Seconds allowed for {what}.  [default: {default}]"
    return setting(f"--{name}-timeout", f"lane_flags.deadlines.{name}_s", text, type=float)


_WHAT_TO_RUN = options.together(
    setting("--task", "tasks", "A task's name or file. Repeatable.", multiple=True, metavar="TASK"),
    setting("--tag", "tags", "Every task with this tag. Repeatable.", multiple=True, metavar="TAG"),
    setting("--lane", "lane", "A lane's name or file.  [default: $LANEPROOF_LANE]", metavar="LANE"),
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
)
_LANE = options.together(
    setting("--engine", "lane_flags.engine", "embedded or vllm.", metavar="ENGINE"),
    setting("--model", "lane_flags.model", "A hub name or a path.", metavar="MODEL"),
    setting(
        "--mode",
        "lane_flags.mode",
        "Compiled and replayed, only compiled, or neither.",
        type=click.Choice(["graph", "cudagraph_none", "eager"]),
    ),
    setting("--python", "lane_flags.python", "The Python that has the engine.", metavar="PATH"),
    setting("--cache-root", "lane_flags.cache_root", "Where compiled code is kept.", metavar="DIR"),
    _engine_option("dtype", "Such as float16.", metavar="DTYPE"),
    _engine_option("tensor_parallel_size", "Devices to split each layer over.", type=COUNT),
    _engine_option("max_model_len", "The context length.", type=COUNT),
    _engine_option("max_num_batched_tokens", "Tokens in one engine step.", type=COUNT),
    _engine_option("max_num_seqs", "Requests in one engine step.", type=COUNT),
    _engine_option("block_size", "Tokens in a block of the KV cache.", type=COUNT),
    setting(
        "--enable-prefix-caching/--disable-prefix-caching",
        "lane_flags.options.enable_prefix_caching",
        "Reuse the KV cache of a repeated prompt.",
    ),
    setting(
        "--enable-chunked-prefill/--disable-chunked-prefill",
        "lane_flags.options.enable_chunked_prefill",
        "Process long prompts in pieces.",
    ),
    click.option(
        "--option",
        "extra_options",
        multiple=True,
        metavar="KEY=VALUE",
        help="Any other engine option. KEY may be dotted, VALUE may be JSON. Repeatable.",
    ),
    _deadline("startup", "the engine to start", 1800),
    _deadline("grammar", "a grammar to compile", 120),
    _deadline("attempt", "one generation", 600),
)
_PROMPT = options.together(
    setting(
        "--prompt-format",
        "task_flags.prompt_format",
        "Through the model's chat template, or as written.",
        type=click.Choice(["chat", "raw"]),
    ),
    setting("--system-prompt", "task_flags.system_prompt", "Replaces the task's own."),
    setting(
        "--assistant-prefill",
        "task_flags.prefill",
        "A prefill's name or file, or none.",
        metavar="NAME",
    ),
    setting(
        "--keep-thinking-prefix",
        "task_flags.keep_thinking",
        "Leave open a thinking block that the template opened.",
        is_flag=True,
    ),
    setting(
        "--pad-to-tokens", "task_flags.pad_to_tokens", "Pad prompts to this length.", type=COUNT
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
    setting("--max-tokens", "task_flags.max_tokens", "The budget of one attempt.", type=COUNT),
    _sampling("temperature", "0 is greedy.", float),
    _sampling("top_p", "Sample among the tokens that hold this much probability.", float),
    _sampling("top_k", "Sample among this many tokens.", int),
    _sampling("min_p", "Drop tokens below this share of the likeliest.", float),
    _sampling("repetition_penalty", "1 is none.", float),
    _sampling("seed", "Of the first repeat.", int),
    click.option(
        "--pin",
        "pins",
        multiple=True,
        metavar="LEVEL=SHA256",
        help="Reject an output whose tokens, text or parsed hash is another.",
    ),
)
_WHERE = options.together(
    click.option("--run-dir", metavar="DIR", help="The run's folder.  [default: runs/<id>]"),
    click.option("--resume", metavar="DIR", help="Complete the run in this folder."),
    setting("--out", "out", "Also write the result here.", metavar="FILE"),
    setting("--sites-dir", "sites_dir", "Also write the outputs here.", metavar="DIR"),
    options.as_json,
)


@click.command(epilog=_EXAMPLES)
@options.together(_WHAT_TO_RUN, _WHERE, _LANE, _PROMPT)
def run(run_dir: str | None, resume: str | None, as_json: bool, **flags: Any) -> Exit:
    """Run tasks on a lane, retrying rejects, and report what it delivered and how fast.

    Flags override the lane's file and the tasks' files.
    """
    from laneproof.reports.progress import ProgressDisplay
    from laneproof.running import run as running

    if resume and run_dir and Path(resume).resolve() != Path(run_dir).resolve():
        raise click.UsageError("a resumed run stays in its own folder; drop --run-dir")
    request = _request(**flags)
    with ProgressDisplay() as progress:
        if resume:
            result = running.resume(Path(resume), request, progress)
        else:
            folder = Path(run_dir) if run_dir else None
            result = running.run(request, folder, progress, ["laneproof", *sys.argv[1:]])
    return conclude(result, as_json)


def _request(
    extra_options: tuple[str, ...],
    pins: tuple[str, ...],
    no_grammar: bool,
    structured: bool,
    **settings: Any,
) -> "RunRequest":
    from laneproof.definitions.request import RunRequest
    from laneproof.definitions.task_file import NONE

    tables = options.nested(settings)
    for key, value in (options.pair("--option", text) for text in extra_options):
        options.place(
            tables, ["lane_flags", "options", *key.split(".")], options.option_value(value)
        )
    for level, digest in (options.pair("--pin", text) for text in pins):
        options.place(tables, ["task_flags", "pins", level], digest)
    if no_grammar:
        if structured or "grammar" in tables.get("task_flags", {}):
            raise click.UsageError("--no-grammar contradicts --grammar and the --structured flags")
        options.place(tables, ["task_flags", "grammar"], NONE)
    return RunRequest().with_changes(tables)


def conclude(result: "Result", as_json: bool) -> Exit:
    from laneproof.reports.console import console, show_problem
    from laneproof.reports.run_summary import show_result

    if as_json:
        click.echo(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        show_result(console(), result)
    if result.error:
        show_problem(console(stderr=True), result.error)
        return FOR_ERRORS[result.error.source]
    if result.status == "incomplete":
        return Exit.INTERRUPTED if result.interrupted else Exit.INCONCLUSIVE
    return Exit.PASSED if result.passed else Exit.FAILED
