"""A suite's contents, a line each."""

import itertools
from collections.abc import Mapping
from pathlib import Path

from rich.cells import cell_len, set_cell_size
from rich.console import Console

from laneproof.definitions.files import shown
from laneproof.offline.catalogue import SuiteEntry
from laneproof.printable import visible
from laneproof.reports.console import line

_LONGEST_DESCRIPTION = 110


def show_catalogue(out: Console, found: Mapping[str, list[SuiteEntry]]) -> None:
    gap = ""
    for kind, entries in found.items():
        width = max((cell_len(entry.name) for entry in entries), default=0)
        for origin, group in itertools.groupby(entries, _origin):
            out.print(line(gap, (kind.upper(), "bold"), (f"  {origin}", "dim")))
            gap = "\n"
            for entry in group:
                _show_entry(out, entry, width)


def _origin(entry: SuiteEntry) -> str:
    return "built in" if entry.origin == "built-in" else f"in {shown(Path(entry.path).parent)}/"


def _show_entry(out: Console, entry: SuiteEntry, width: int) -> None:
    name = (f"  {set_cell_size(entry.name, width)}  ", "cyan")
    if entry.problem:
        problem = entry.problem.replace("\n", "\n" + " " * (width + 12))
        out.print(line(name, ("BROKEN  ", "bold red"), problem))
        return
    about = visible(entry.description.strip().partition("\n")[0])
    if len(about) > _LONGEST_DESCRIPTION:
        about = f"{about[: _LONGEST_DESCRIPTION - 3]}..."
    tags = visible(f"  [{', '.join(entry.tags)}]") if entry.tags else ""
    out.print(line(name, about, (tags, "dim")))
