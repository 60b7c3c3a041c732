"""`laneproof grammar`, and its commands."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from laneproof.cli import options
from laneproof.cli.output import Exit, conclude

_EXAMPLES = [
    "lint --task skeleton_status_html",
    "lint my.regex --backend all --python ~/.venvs/vllm/bin/python",
    "diff regex1 regex2 --runs runs/before",
    "test regex3 grammars/mine.regex",
    "runs runs/before runs/after",
]

_LINT_OPTIONS = options.together(
    click.option("--task", metavar="TASK", help="Take the budget from this task."),
    click.option("--max-tokens", type=options.COUNT, help="The budget of one attempt."),
    click.option(
        "--tokenizer",
        metavar="MODEL",
        help="A model's name or folder, to count real tokens.  [default: a token a byte]",
    ),
    click.option(
        "--whitespace",
        type=click.Choice(["bounded", "unbounded"]),
        help="What the engine allows between the parts of JSON.",
    ),
    options.suite,
    options.as_json,
)


def _examples(command: str = "") -> str:
    lines = [f"  laneproof grammar {line}" for line in _EXAMPLES if line.startswith(command)]
    return "\n".join(["\b", "Examples:", *lines])


@click.group(epilog=_examples())
def grammar() -> None:
    """Check a grammar, or a patch to one, with no engine."""


@grammar.command(
    epilog=_examples("lint"), short_help="Find runaways, filler, garbage and budget overruns."
)
@click.argument("file", required=False)
@click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="NAME",
    help="Also try llguidance, outlines-core, xgrammar, llama.cpp, or all. Repeatable.",
)
@click.option("--python", metavar="PATH", help="The Python that has the back ends.")
@click.option(
    "--llama-server", metavar="URL", help="A running one, to try llama.cpp's reading of a schema."
)
@click.option(
    "--backend-deadline",
    type=click.FloatRange(0, 3600, min_open=True),
    default=10.0,
    metavar="SECONDS",
    help="How long a back end may take.  [default: 10]",
)
@_LINT_OPTIONS
def lint(
    file: str | None,
    backends: tuple[str, ...],
    python: str | None,
    llama_server: str | None,
    backend_deadline: float,
    as_json: bool,
    **flags: Any,
) -> Exit:
    """Lint FILE, a grammar or a task. A task brings its grammar, budget and waivers.

    Exits 1 on an error or a warning, and 3 if something could not be checked.
    """
    if python and not backends:
        raise click.UsageError("--python says where the back ends are; name one with --backend")

    from laneproof.grammar.commands import LintFlags, lint_named
    from laneproof.grammar.lint.findings import Backends
    from laneproof.reports.grammar import lint_report

    converter = None
    if llama_server:
        from laneproof.engines.llama_server import converted_schema

        backends, converter = (*backends, "llama.cpp"), partial(converted_schema, llama_server)
    tried = Backends(backends, python, backend_deadline, converter) if backends else None
    result = lint_named(file, LintFlags(**flags), tried)
    return conclude(result, lint_report(result), as_json)


@grammar.command(
    epilog=_examples("diff"), short_help="Show what a patch removes, adds, fixes and breaks."
)
@click.argument("old")
@click.argument("new")
@click.option(
    "--runs",
    multiple=True,
    type=Path,
    metavar="RUN",
    help="Replay this run's attempts against NEW. Repeatable.",
)
@_LINT_OPTIONS
def diff(old: str, new: str, runs: tuple[Path, ...], as_json: bool, **flags: Any) -> Exit:
    """Set the grammar NEW against OLD.

    Exits 1 on a new finding, or on losing an example or a good output. Exits 3 if the answer is
    unknown, as it is where outputs are removed and there are no examples or runs to go by.
    """
    from laneproof.grammar.commands import LintFlags, diff_named
    from laneproof.reports.grammar import diff_report

    result = diff_named(old, new, LintFlags(**flags), runs)
    return conclude(result, diff_report(result), as_json)


@grammar.command(epilog=_examples("test"), short_help="Hold grammars to the examples beside them.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.together(options.suite, options.as_json)
def test(files: tuple[str, ...], suite: str | None, as_json: bool) -> Exit:
    """Try each grammar FILE on the accept and reject lists in its NAME.examples.toml."""
    from laneproof.grammar.commands import try_named
    from laneproof.reports.grammar import examples_report

    result = try_named(files, suite)
    return conclude(result, examples_report(result), as_json)


@grammar.command(epilog=_examples("runs"), short_help="Set two stored runs side by side.")
@click.argument("old", type=Path, metavar="OLD_RUN")
@click.argument("new", type=Path, metavar="NEW_RUN")
@options.as_json
def runs(old: Path, new: Path, as_json: bool) -> Exit:
    """Show pass rates, seconds an output and hashes of two runs. Exits as NEW_RUN did."""
    from laneproof.offline.side_by_side import side_by_side
    from laneproof.reports.grammar import side_by_side_report

    result = side_by_side(old, new)
    return conclude(result, side_by_side_report(result), as_json)
