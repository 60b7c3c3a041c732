"""The `laneproof` command: its help, shell completion, and what it does with an error."""

import gc
import io
import re
import signal
import sys
import traceback
from typing import TYPE_CHECKING, Any, NoReturn

import click
from click.shell_completion import CompletionItem

import laneproof
from laneproof.cli.campaigns import promote, revoke, status, sweep, watch
from laneproof.cli.compare import audit, baseline, bisect, compare
from laneproof.cli.grammar import grammar
from laneproof.cli.offline import check, export, recheck, report
from laneproof.cli.options import naming_flags
from laneproof.cli.output import EXITS, Exit, echo_json
from laneproof.cli.run import doctor, run
from laneproof.cli.suite import init, list_, schema
from laneproof.errors import DefinitionError, LaneproofError
from laneproof.masking.harmless import redacted

if TYPE_CHECKING:
    from laneproof.definitions.suite import FileKind
    from laneproof.runner.context import Context

_KINDS: dict[str, "FileKind"] = {
    **dict.fromkeys(["LANE", "CANDIDATE", "REFERENCE", "GOOD", "BAD"], "lane"),
    **dict.fromkeys(["GRAMMAR", "OLD", "NEW"], "grammar"),
    "TASK": "task",
    "SCENARIO": "scenario",
}
# Evidence is many small objects with no cycles, which Python's 700 would search over and over.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_STRAY_WORDS = re.compile(r"(?:(?<=extra argument \()|(?<=extra arguments \()).*(?=\))", re.DOTALL)
_PATHS = {"DIR", "FILE", "FOLDER", "PATH", "RUN", "OLD_RUN", "NEW_RUN", "MODEL"}

_SECTIONS: dict[str, list[click.Command]] = {
    "Judge a lane": [run, baseline, compare, audit, promote, watch, revoke, status, doctor],
    "Explore settings": [sweep, bisect],
    "With no engine": [grammar, check, recheck, report, export],
    "Your suite": [init, list_, schema],
}
_EPILOG = """\b
Examples:
  laneproof doctor http://127.0.0.1:8000
  laneproof run --lane mine --task skeleton_status_html --repeat 30
  laneproof promote mine --mode graph --reference mine --reference-mode eager
  laneproof grammar diff regex1 regex2

Exit status: 0 passed, 1 did not pass, 2 bad usage or definition, 3 inconclusive, 4 engine failed,
130 interrupted.

\b
Completion, for bash (or zsh_source, or fish_source):
  eval "$(_LANEPROOF_COMPLETE=bash_source laneproof)"
"""


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DefinitionError as error:
            error.args = (naming_flags(str(error), self.commands[str(ctx.invoked_subcommand)]),)
            raise

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:<8}", c.get_short_help_str(200)) for c in commands])


@click.group(
    cls=_Commands,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(laneproof.__version__, prog_name="laneproof")
def cli() -> None:
    """Measure an inference lane by the valid output that it delivers, and promote it only if
    a lane that you trust agrees with every token."""


class _Completing(click.types.StringParamType):
    def __init__(self, inner: "click.ParamType[Any]", kind: "FileKind | None") -> None:
        self.name, self._inner, self._kind = inner.name, inner, kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return self._inner.convert(value, param, ctx)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        names = _names(self._kind, ctx.params.get("suite")) if self._kind else []
        found = [CompletionItem(name) for name in names if name.startswith(incomplete)]
        return found or [CompletionItem(incomplete, type="file")]


def _names(kind: "FileKind", suite: str | None) -> list[str]:
    from laneproof.definitions.suite import Suite

    try:
        return sorted(Suite.at(suite).names(kind))
    except DefinitionError:
        return []


def _add_completion(command: click.Command) -> None:
    """For names in the suite and for paths, by what each parameter is called."""
    for param in command.params:
        called = (param.metavar or param.human_readable_name).strip("[].")
        if called in _KINDS or called in _PATHS:
            param.type = _Completing(param.type, _KINDS.get(called))
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        _add_completion(inner)


_add_completion(cli)


def main(context: "Context | None" = None) -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model may write what the locale cannot
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(cli.main(prog_name="laneproof", standalone_mode=False, obj=context))
    except click.ClickException as error:
        # A stray word may be the value of an --option that lacks its "=".
        said = _STRAY_WORDS.sub(lambda words: redacted(words[0]), error.message)
        if isinstance(error, click.UsageError) and said != error.message:
            error = click.UsageError(said, error.ctx)
        error.show()
        _fail(Exit.BAD_USAGE, source="definition", code="bad_usage", message=error.format_message())
    except (click.Abort, KeyboardInterrupt):
        _fail(Exit.INTERRUPTED, code="interrupted", message="interrupted")
    except LaneproofError as error:
        from laneproof.records.attempt import Problem
        from laneproof.reports.formats.terminal import show_problem

        problem = Problem.of(error)
        show_problem(problem)
        _fail(EXITS[error.source], **problem.model_dump())
    except Exception as error:
        # Python's own status would be 1, which says that the lane was judged and did not pass.
        traceback.print_exc()
        _fail(Exit.INCONCLUSIVE, code="internal_error", message=f"a bug in laneproof: {error!r}")


def _fail(status: Exit, **error: object) -> NoReturn:
    if "--json" in sys.argv:
        from laneproof.records.base import FORMAT_VERSION

        echo_json({"format_version": FORMAT_VERSION, "passed": False, "error": error})
    sys.exit(status)
