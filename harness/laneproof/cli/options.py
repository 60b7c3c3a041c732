"""Options that several commands share, and where in a request each one's value goes."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from pydantic import BaseModel

C = TypeVar("C", bound=Callable[..., Any])

_STEP = "__"


def setting(flags: str, path: str, text: str, **details: Any) -> Callable[[C], C]:
    """An option whose value, when given, goes to the dotted `path` of a `RunRequest`."""
    return click.option(flags, path.replace(".", _STEP), help=text, default=None, **details)


def together(*options: Callable[[C], C]) -> Callable[[C], C]:
    def apply(command: C) -> C:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given, as the tables of a request."""
    tables: dict[str, Any] = {}
    for name, value in settings.items():
        if value is not None and value != ():
            place(tables, name.split(_STEP), list(value) if isinstance(value, tuple) else value)
    return tables


def place(tables: dict[str, Any], path: list[str], value: object) -> None:
    *parents, key = path
    for parent in parents:
        tables = tables.setdefault(parent, {})
        if not isinstance(tables, dict):
            raise click.UsageError(f'"{parent}" is given both as a value and as a table')
    tables[key] = value


def pair(flag: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise click.UsageError(f'{flag} takes KEY=VALUE, not "{text}"')
    return key, value


def option_value(text: str) -> object:
    """JSON where it is JSON, Python's spelling of its constants, and otherwise text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def echo_json(document: "BaseModel") -> None:
    """What `--json` prints: in ASCII, so that no model's text can act on a terminal."""
    click.echo(document.model_dump_json(indent=2, ensure_ascii=True))


COUNT = click.IntRange(min=1)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
ledger = click.option(
    "--ledger", metavar="DIR", help="[default: $LANEPROOF_LEDGER, or ledger/ in the suite]"
)
its_ledger = click.option(
    "--ledger", type=Path, metavar="DIR", help="For a promotion.  [default: the one that it used]"
)
suite = setting(
    "--suite", "suite", "Your suite's folder.  [default: $LANEPROOF_SUITE, or .]", metavar="DIR"
)
