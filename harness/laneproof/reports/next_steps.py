"""What `init` wrote, and what to do with it."""

import shlex
from pathlib import Path

from rich.console import Console

from laneproof.definitions.files import shown
from laneproof.definitions.suite import STARTER_FILES
from laneproof.reports.console import line

_COMMANDS = [
    "laneproof list",
    "laneproof check samples/kettle.json --task price --case kettle",
    "laneproof run --task price --repeat 4",
]


def next_commands(folder: Path) -> list[str]:
    return _COMMANDS if folder == Path.cwd() else [f"cd {shlex.quote(shown(folder))}", *_COMMANDS]


def show_next_steps(out: Console, folder: Path) -> None:
    out.print(line(("Wrote a suite", "bold green"), f" in {shown(folder)}"))
    for name, purpose in STARTER_FILES.items():
        out.print(line(f"  {name:<22}", (purpose, "dim")))
    out.print(line(("\nNext", "bold")))
    for command in next_commands(folder):
        out.print(line(f"  {command}"))
    needs = (
        "\nThe run needs laneproof[embedded] installed, here or in the Python given by --python."
    )
    out.print(line((needs, "dim")))
