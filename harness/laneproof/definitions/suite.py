"""A suite: a folder of tasks, lanes, grammars and validators, each found by name or by path.

Validators are found by parsing their files, so no user's code is run here.
"""

import ast
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

import tomli_w
from pydantic import JsonValue

from laneproof.definitions.base import Definition, Source, parse
from laneproof.definitions.files import beside, near_miss, read_text, read_toml, shown
from laneproof.definitions.grammar import MODEL_REFERENCE, SUFFIXES
from laneproof.definitions.task import Format, ValidatorUse
from laneproof.definitions.traffic import SUFFIXES as TRAFFIC_SUFFIXES
from laneproof.errors import DefinitionError, suggestion

FileKind = Literal["task", "lane", "grammar", "prefill", "validator", "patch", "scenario"]

_PLACES: dict[FileKind, tuple[str, tuple[str, ...]]] = {
    "task": ("tasks", (".toml",)),
    "lane": ("lanes", (".toml",)),
    "grammar": ("grammars", SUFFIXES),
    "prefill": ("tasks/prefills", (".txt",)),
    "validator": ("validators", (".py",)),
    "patch": ("lanes/patches", (".py",)),
    "scenario": ("scenarios", (".toml",)),
}
_OWN_FOLDERS = ("tasks", "lanes", "scenarios")
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the suite inside the package; a checkout has it at the top.
BUILT_IN = _PACKAGE / "_suite" if (_PACKAGE / "_suite").is_dir() else _PACKAGE.parents[1]


def is_url(reference: str | None) -> bool:
    return "://" in (reference or "")


class SuiteFile(Definition):
    default_lane: str | None = None


@dataclass(frozen=True)
class Suite:
    """Folders searched in order: the user's, then the built-in one."""

    roots: tuple[Path, ...]

    @classmethod
    def at(cls, folder: str | Path | None = None) -> Self:
        """The suite in `folder`, else in `LANEPROOF_SUITE`, else in the current folder."""
        root = beside(Path.cwd(), str(folder or os.environ.get("LANEPROOF_SUITE") or "."))
        if not root.is_dir():
            raise DefinitionError(f"{shown(root)}: the suite is not a folder")
        return cls(tuple(dict.fromkeys([root, BUILT_IN])))

    def seen_from(self, file: Path) -> Self:
        """A file's own suite comes first for the names that it uses."""
        own = file.parents[1] if file.parent.name in _OWN_FOLDERS else file.parent
        return type(self)(tuple(dict.fromkeys([own, *self.roots])))

    def files(self, kind: FileKind) -> list[Path]:
        folder, suffixes = _PLACES[kind]
        return [
            path
            for root in self.roots
            for path in sorted((root / folder).glob("[!._]*"))
            if path.suffix.lower() in suffixes
        ]

    def names(self, kind: FileKind) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for path in self.files(kind):
            found.setdefault(path.stem, path)
        return found

    def find(self, kind: FileKind, reference: str, within: Path | None = None) -> Path:
        """Resolve a name or a path, as written in the file `within` or on the command line."""
        place = f"{shown(within)}: " if within else ""
        if is_url(reference):  # which is not quoted, for it may hold a secret
            way_out = "; write a lane file with engine and base_url" * (kind == "lane")
            raise DefinitionError(f"{place}a URL cannot stand for this {kind}{way_out}")
        path = beside(within.parent if within else Path.cwd(), reference)
        if kind == "grammar" and MODEL_REFERENCE.fullmatch(path.name):
            return path
        suite = self.seen_from(within) if within else self
        names = suite.names(kind)
        suffixes = _PLACES[kind][1] + (TRAFFIC_SUFFIXES if kind == "task" else ())
        if "/" not in reference and not reference.lower().endswith(suffixes):
            if reference not in names:
                hint = suggestion(reference.lower(), names)
                raise DefinitionError(f'{place}unknown {kind} "{reference}"{hint}')
            first = names[reference]
            for twin in suite.files(kind):
                if twin != first and twin.with_suffix("") == first.with_suffix(""):
                    raise DefinitionError(
                        f'{place}the {kind} "{reference}" could be {first.name} or {twin.name}; '
                        "write the whole file name"
                    )
            return first
        if os.path.exists(path) or (kind == "task" and path.suffix.lower() in TRAFFIC_SUFFIXES):
            return path
        if named := [file for file in suite.files(kind) if file.name == reference]:
            return named[0]
        raise DefinitionError(f"{place}there is no {kind} file {shown(path)}{near_miss(path)}")

    def default_lane(self) -> str | None:
        if named := os.environ.get("LANEPROOF_LANE"):
            return named
        path = self.roots[0] / "suite.toml"
        if not path.exists():
            return None
        named = parse(SuiteFile, read_toml(path), shown(path)).default_lane
        return named and str(self.find("lane", named, path))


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


STARTER = Path(__file__).with_name("starter")
STARTER_LANE = "lanes/mine.toml"
STARTER_FILES = {
    "suite.toml": "names the default lane",
    STARTER_LANE: "an engine and a model",
    "tasks/price.toml": "a prompt, and what a right answer is",
    "tasks/price.csv": "its cases",
    "grammars/price.json": "the shape of an answer",
    "validators/shop.py": "a validator of your own",
    "samples/kettle.json": "an output to check",
}
WRITTEN_FILES = {**STARTER_FILES, ".gitignore": "keeps runs/ out of git"}


def write_starter_suite(folder: Path, lane: Mapping[str, object] | None = None) -> None:
    """Nothing is written if any file is in the way, for half a suite would not work.

    `lane` holds the settings of its lane, in place of a small model's.
    """
    own = {STARTER_LANE: tomli_w.dumps(lane).encode()} if lane else {}
    if taken := [name for name in STARTER_FILES if os.path.lexists(folder / name)]:
        others = f" and {len(taken) - 1} more of the files" if taken[1:] else ""
        raise DefinitionError(
            f"{shown(folder)}: already holds {taken[0]}{others}; nothing is ever overwritten, "
            "so name another folder"
        )
    try:
        for name in STARTER_FILES:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name in STARTER_FILES:
            with (folder / name).open("xb") as file:
                file.write(own.get(name) or (STARTER / name).read_bytes())
        _ignore_runs(folder / ".gitignore")
    except OSError as error:
        raise DefinitionError(
            f"{error.filename or folder}: cannot be written: {error.strerror}"
        ) from None


def _ignore_runs(path: Path) -> None:
    """Runs hold engines' logs, which are not for git. A file that is there is only added to."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    if not any(line.strip().strip(b"/") == b"runs" for line in lines):
        with path.open("ab") as file:
            file.write(b"\n" * bool(lines) + b"/runs/\n")
