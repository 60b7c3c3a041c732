"""Finding a validator by name without running anybody's code."""

import ast
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pydantic import JsonValue

from laneproof.definitions.base import Source
from laneproof.definitions.files import read_text, shown
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.definitions.task import Format, ValidatorUse
from laneproof.errors import DefinitionError, suggestion

_FORMAT_VALIDATORS: dict[Format, list[str]] = {
    "text": [],
    "json": ["json_strict"],
    "html": ["html_well_formed", "html_css", "html_javascript"],
}


@dataclass(frozen=True)
class ValidatorEntry:
    function: str
    path: Path
    summary: str

    def use(self, arguments: dict[str, JsonValue]) -> ValidatorUse:
        file = Source(name=self.path.name, text=read_text(self.path))
        return ValidatorUse(function=self.function, file=file, arguments=arguments)


def with_format_validators(format: Format, listed: list[ValidatorUse]) -> list[ValidatorUse]:
    """A format brings its own validators. A task lists one only to give it arguments."""
    built_in = {v.function: v for v in validators_in(Suite((BUILT_IN,)).files("validator"))}
    named = {use.function for use in listed}
    return [*(built_in[f].use({}) for f in _FORMAT_VALIDATORS[format] if f not in named), *listed]


def find_validator(suite: Suite, use: str, within: Path) -> ValidatorEntry:
    """`use` is a function of the suite's `validators/`, or `file.py:function`."""
    file, _, function = use.rpartition(":")
    paths = (
        [suite.find("validator", file, within)]
        if file
        else suite.seen_from(within).files("validator")
    )
    # Only these are parsed, so that a file which is being edited stops no other file's tasks.
    mentioning = [path for path in paths if function in read_text(path)]
    for _, neighbours in itertools.groupby(mentioning, lambda path: path.parent):
        found = [entry for entry in validators_in(list(neighbours)) if entry.function == function]
        if len({entry.path for entry in found}) > 1:
            raise DefinitionError(
                f'{shown(within)}: validator "{function}" is in both {shown(found[0].path)} and '
                f'{shown(found[-1].path)}; write use = "{found[0].path.name}:{function}"'
            )
        if found:
            return found[0]
    undecorated = [path for path in mentioning if f"def {function}(" in read_text(path)]
    hint = (
        f" (in {shown(undecorated[0])} it lacks @validator)"
        if undecorated
        else suggestion(function, (entry.function for entry in validators_in(paths)))
    )
    raise DefinitionError(f'{shown(within)}: unknown validator "{function}"{hint}')


def validators_in(paths: list[Path]) -> Iterator[ValidatorEntry]:
    for path in paths:
        text = read_text(path)
        # A project may have a `validators` package of its own that has nothing to do with us.
        if "laneproof" in text:
            yield from _entries(path, text)


@lru_cache(maxsize=64)
def _entries(path: Path, text: str) -> list[ValidatorEntry]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except SyntaxError as error:
        raise DefinitionError(f"{shown(path)}, line {error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise DefinitionError(f"{shown(path)}: nested too deeply for Python to parse") from None
    return [
        ValidatorEntry(node.name, path, (ast.get_docstring(node) or "").partition("\n")[0])
        for node in module.body
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(mark).endswith("validator") for mark in node.decorator_list)
    ]
