"""The commands for a suite of one's own: `init`, `list` and `schema`."""

from pathlib import Path
from typing import Any

import click

from laneproof.cli import options
from laneproof.cli.output import Exit, conclude, working

_INIT_EXAMPLES = """\b
Examples:
  laneproof init my-suite
  laneproof init my-suite --base-url http://127.0.0.1:8000
"""


@click.command(epilog=_INIT_EXAMPLES, short_help="Write a small working suite of your own.")
@click.argument("folder", metavar="[DIR]", default=".")
@options.together(options.server, options.model, options.as_json)
def init(folder: str, as_json: bool, **flags: Any) -> Exit:
    """Write a small working suite in DIR, or here. No file is ever overwritten.

    With --base-url, its lane is the server that runs there.
    """
    from laneproof.definitions.files import beside
    from laneproof.definitions.suite import WRITTEN_FILES
    from laneproof.reports.suite import init_report, next_commands
    from laneproof.runner.contact import start_suite

    root, lane_flags = beside(Path.cwd(), folder), options.request_from((), **flags).lane_flags
    if lane_flags.model_fields_set and not lane_flags.base_url:
        raise click.UsageError("--model and --api-key-env are for the server at --base-url")
    with working() as context:
        lane, notes = start_suite(root, lane_flags, context.observer)
    commands = next_commands(root, lane)
    written = {"suite": str(root), "files": list(WRITTEN_FILES), "next": commands, "notes": notes}
    return conclude(written, init_report(root, commands, notes), as_json)


_LIST_EXAMPLES = """\b
Examples:
  laneproof list lanes
  laneproof list --tag probe
"""
_KINDS = ["tasks", "lanes", "grammars", "validators"]


@click.command(
    "list",
    epilog=_LIST_EXAMPLES,
    short_help="Show the tasks, lanes, grammars and validators at hand.",
)
@click.argument("kind", required=False, type=click.Choice(_KINDS))
@click.option(
    "--tag", "tags", multiple=True, metavar="TAG", help="Only tasks with this tag. Repeatable."
)
@options.together(options.suite, options.as_json)
def list_(kind: str | None, tags: tuple[str, ...], suite: str | None, as_json: bool) -> Exit:
    """Show what your suite and the built-in one hold, and which files are broken."""
    if tags and kind not in (None, "tasks"):
        raise click.UsageError("only tasks have tags")

    from laneproof.definitions.suite import Suite
    from laneproof.offline.catalogue import catalogue
    from laneproof.reports.suite import catalogue_report

    found = catalogue(Suite.at(suite), [kind or "tasks"] if kind or tags else _KINDS, tags)
    return conclude(found, catalogue_report(found), as_json)


_SCHEMA_EXAMPLES = """\b
Examples:
  laneproof schema task
"""
SCHEMAS = ["task", "lane", "policy", "scenario", "sweep", "result", "fidelity", "promotion"]


@click.command(epilog=_SCHEMA_EXAMPLES)
@click.argument("name", type=click.Choice(SCHEMAS))
def schema(name: str) -> Exit:
    """Print the JSON Schema of a kind of file, or of a result."""
    from laneproof.reports.json_schemas import schema_text

    click.echo(schema_text(name), nl=False)
    return Exit.PASSED
