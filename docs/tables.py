"""Writes the parts of the manual that come from the code. `make docs` runs it.

They are docs/schemas, and whatever a page has between <!--NAME--> and <!--/NAME-->.
"""

import inspect
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import click

from laneproof.checks.checker import FIXED_CODES
from laneproof.checks.corruption import CHECKS
from laneproof.cli.main import cli
from laneproof.cli.options import LANE_OPTIONS
from laneproof.records.validation import FailureClass
from laneproof.reports.json_schemas import MODELS, schema_text

DOCS = Path(__file__).parent
WIDTH = 110


def codes() -> str:
    rows = [
        (check.class_, check.code, "†" * check.reads_reasoning, inspect.getdoc(check.find) or "")
        for check in CHECKS
    ]
    rows += [(class_, code, "‡", meaning) for code, (class_, meaning) in FIXED_CODES.items()]
    lists: dict[str, list[str]] = {class_: [] for class_ in get_args(FailureClass)}
    for class_, code, mark, meaning in rows:
        if not meaning.strip():
            raise ValueError(f"{code} has no meaning: give its check a docstring of one line")
        lists[class_].append(_wrapped(f"- `{code}`{mark}: {meaning.splitlines()[0]}", "  "))
    return "\n\n".join(
        f"Class `{class_}`:\n\n" + "\n".join(lines) for class_, lines in lists.items()
    )


def commands() -> str:
    every = dict(_commands(cli))
    lane = _flags(LANE_OPTIONS(click.Command("lane")))
    takes_lane = {name for name, command in every.items() if set(lane) <= set(_flags(command))}
    flags = {
        name: [flag for flag in _flags(command) if name not in takes_lane or flag not in lane]
        for name, command in every.items()
    }
    uses = Counter(flag for own in flags.values() for flag in own)
    paragraphs = [
        f"`{name}`{'†' * (name in takes_lane)}: {command.get_short_help_str(200)} "
        + ", ".join(flag for flag in flags[name] if uses[flag] == 1)
        for name, command in every.items()
    ]
    paragraphs += [
        "## Lane flags (†)",
        ", ".join(sorted(lane, key=_bare)),
        "## Shared flags",
        ", ".join(sorted((flag for flag in uses if uses[flag] > 1), key=_bare)),
    ]
    return "\n\n".join(map(_wrapped, paragraphs))


def generated() -> dict[Path, str]:
    """What each file should hold."""
    files = {DOCS / "schemas" / f"{name}.json": schema_text(name) for name in MODELS}
    for page, part in ((DOCS / "checks.md", codes), (DOCS / "cli.md", commands)):
        start, end = f"<!--{part.__name__}-->", f"<!--/{part.__name__}-->"
        text = page.read_text(encoding="utf-8")
        if start not in text or end not in text:
            raise ValueError(f"{page} needs the markers {start} and {end}")
        before, after = text.partition(start)[0], text.partition(end)[2]
        files[page] = f"{before}{start}\n\n{part()}\n\n{end}{after}"
    return files


def _commands(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from _commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _flags(command: click.Command) -> list[str]:
    options = (param for param in command.params if isinstance(param, click.Option))
    return [f"`{option.opts[0]}`" for option in options if not option.hidden]


def _bare(flag: str) -> str:
    return flag.strip("`")


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False)


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content, encoding="utf-8")
