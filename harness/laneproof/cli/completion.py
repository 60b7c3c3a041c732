"""Shell completion for names in the suite and for paths, by what each parameter is called."""

from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

if TYPE_CHECKING:
    from laneproof.definitions.suite import FileKind

_KINDS: dict[str, "FileKind"] = {
    **dict.fromkeys(["LANE", "CANDIDATE", "REFERENCE", "GOOD", "BAD"], "lane"),
    **dict.fromkeys(["GRAMMAR", "OLD", "NEW"], "grammar"),
    "TASK": "task",
}
_PATHS = {"DIR", "FILE", "FOLDER", "PATH", "RUN", "OLD_RUN", "NEW_RUN", "MODEL"}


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
    from laneproof.errors import DefinitionError

    try:
        return sorted(Suite.at(suite).names(kind))
    except DefinitionError:
        return []


def add_completion(command: click.Command) -> None:
    for param in command.params:
        called = (param.metavar or param.human_readable_name).strip("[].")
        if called in _KINDS or called in _PATHS:
            param.type = _Completing(param.type, _KINDS.get(called))
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        add_completion(inner)
