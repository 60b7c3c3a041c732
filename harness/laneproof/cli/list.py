"""`laneproof list`."""

import json

import click

from laneproof.cli import options
from laneproof.cli.exits import Exit

_EXAMPLES = """\b
Examples:
  laneproof list lanes
  laneproof list --tag probe
"""
_KINDS = ["tasks", "lanes", "grammars", "validators"]


@click.command(
    "list", epilog=_EXAMPLES, short_help="Show the tasks, lanes, grammars and validators at hand."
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
    from laneproof.reports.catalogue import show_catalogue
    from laneproof.reports.console import console

    found = catalogue(Suite.at(suite), [kind or "tasks"] if kind or tags else _KINDS, tags)
    if as_json:
        click.echo(json.dumps(found, indent=2, default=dict))
    else:
        show_catalogue(console(), found)
    return Exit.PASSED
