"""`laneproof schema`."""

import click

from laneproof.cli.exits import Exit

_EXAMPLES = """\b
Examples:
  laneproof schema task
"""
NAMES = ["task", "lane", "policy", "sweep", "result", "fidelity", "promotion"]


@click.command(epilog=_EXAMPLES)
@click.argument("name", type=click.Choice(NAMES))
def schema(name: str) -> Exit:
    """Print the JSON Schema of a kind of file, or of a result."""
    from laneproof.reports.json_schemas import schema_text

    click.echo(schema_text(name), nl=False)
    return Exit.PASSED
