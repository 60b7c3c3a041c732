"""`laneproof init`."""

import json
from pathlib import Path

import click

from laneproof.cli import options
from laneproof.cli.exits import Exit

_EXAMPLES = """\b
Examples:
  laneproof init my-suite
"""


@click.command(epilog=_EXAMPLES, short_help="Write a small working suite of your own.")
@click.argument("folder", metavar="[DIR]", default=".")
@options.as_json
def init(folder: str, as_json: bool) -> Exit:
    """Write a small working suite in DIR, or here. No file is ever overwritten."""
    from laneproof.definitions.files import beside
    from laneproof.definitions.suite import STARTER_FILES, write_starter_suite
    from laneproof.reports.console import console
    from laneproof.reports.next_steps import next_commands, show_next_steps

    root = beside(Path.cwd(), folder)
    write_starter_suite(root)
    if as_json:
        written = {"suite": str(root), "files": list(STARTER_FILES), "next": next_commands(root)}
        click.echo(json.dumps(written, indent=2))
    else:
        show_next_steps(console(), root)
    return Exit.PASSED
