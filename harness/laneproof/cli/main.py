"""The `laneproof` command."""

import io
import json
import signal
import sys
import traceback
from typing import NoReturn

import click

import laneproof
from laneproof.cli.audit import audit
from laneproof.cli.bisect import bisect
from laneproof.cli.check import check
from laneproof.cli.compare import compare
from laneproof.cli.completion import add_completion
from laneproof.cli.doctor import doctor
from laneproof.cli.exits import FOR_ERRORS, Exit
from laneproof.cli.export import export
from laneproof.cli.grammar import grammar
from laneproof.cli.init import init
from laneproof.cli.list import list_
from laneproof.cli.promote import promote
from laneproof.cli.recheck import recheck
from laneproof.cli.report import report
from laneproof.cli.run import run
from laneproof.cli.schema import schema
from laneproof.cli.status import status
from laneproof.cli.sweep import sweep
from laneproof.errors import LaneproofError

_SECTIONS: dict[str, list[click.Command]] = {
    "Judge a lane": [run, compare, audit, promote, status, doctor],
    "Explore settings": [sweep, bisect],
    "With no engine": [grammar, check, recheck, report, export],
    "Your suite": [init, list_, schema],
}
_EPILOG = """\b
Examples:
  laneproof run --lane mine --task skeleton_status_html --repeat 30
  laneproof promote mine --mode graph --reference mine --reference-mode eager
  laneproof grammar diff regex1 regex2

Exit status: 0 passed, 1 did not pass, 2 bad usage or definition, 3 inconclusive, 4 engine failed,
130 interrupted.

\b
Completion, for bash (or zsh_source, or fish_source):
  eval "$(_LANEPROOF_COMPLETE=bash_source laneproof)"
"""


class _InSections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:<7}", c.get_short_help_str(200)) for c in commands])


@click.group(
    cls=_InSections,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(laneproof.__version__, prog_name="laneproof")
def cli() -> None:
    """Measure an inference lane by the valid output that it delivers, and promote it only if
    a lane that you trust agrees with every token."""


add_completion(cli)


def main() -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model may write what the locale cannot
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(cli.main(prog_name="laneproof", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        _fail(Exit.BAD_USAGE, source="definition", code="bad_usage", message=error.format_message())
    except (click.Abort, KeyboardInterrupt):
        _fail(Exit.INTERRUPTED, code="interrupted", message="interrupted")
    except LaneproofError as error:
        from laneproof.records.attempt import Problem
        from laneproof.reports.console import console, show_problem

        problem = Problem.of(error)
        show_problem(console(stderr=True), problem)
        _fail(FOR_ERRORS[error.source], **problem.model_dump())
    except Exception as error:
        # Python's own status would be 1, which says that the lane was judged and did not pass.
        traceback.print_exc()
        _fail(Exit.INCONCLUSIVE, code="internal_error", message=f"a bug in laneproof: {error!r}")


def _fail(status: Exit, **error: object) -> NoReturn:
    if "--json" in sys.argv:
        from laneproof.records.base import FORMAT_VERSION

        document = {"format_version": FORMAT_VERSION, "passed": False, "error": error}
        click.echo(json.dumps(document, indent=2))
    sys.exit(status)
