"""Finding tasks, lanes, grammars and validators by name or by path."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from laneproof.definitions.base import Definition, parse
from laneproof.definitions.files import beside, near_miss, read_toml, shown
from laneproof.errors import DefinitionError, suggestion

Kind = Literal["task", "lane", "grammar", "prefill", "validator", "patch"]

_PLACES: dict[Kind, tuple[str, tuple[str, ...]]] = {
    "task": ("tasks", (".toml",)),
    "lane": ("lanes", (".toml",)),
    "grammar": ("grammars", (".regex", ".json")),
    "prefill": ("tasks/prefills", (".txt",)),
    "validator": ("validators", (".py",)),
    "patch": ("lanes/patches", (".py",)),
}
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the suite inside the package; a checkout has it at the top.
BUILT_IN = _PACKAGE / "_suite" if (_PACKAGE / "_suite").is_dir() else _PACKAGE.parents[1]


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
        own = file.parents[1] if file.parent.name in ("tasks", "lanes") else file.parent
        return type(self)(tuple(dict.fromkeys([own, *self.roots])))

    def files(self, kind: Kind) -> list[Path]:
        folder, suffixes = _PLACES[kind]
        return [
            path
            for root in self.roots
            for path in sorted((root / folder).glob("[!._]*"))
            if path.suffix.lower() in suffixes
        ]

    def names(self, kind: Kind) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for path in self.files(kind):
            found.setdefault(path.stem, path)
        return found

    def find(self, kind: Kind, reference: str, within: Path | None = None) -> Path:
        """Resolve a name or a path, as written in the file `within` or on the command line."""
        place = f"{shown(within)}: " if within else ""
        path = beside(within.parent if within else Path.cwd(), reference)
        suite = self.seen_from(within) if within else self
        names = suite.names(kind)
        if "/" not in reference and not reference.lower().endswith(_PLACES[kind][1]):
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
        if os.path.exists(path):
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
