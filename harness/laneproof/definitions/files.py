"""The one place that reads what users save, however their editor saved it."""

import codecs
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from laneproof.errors import DefinitionError

MAX_FILE_BYTES = 16 << 20
MAX_NESTING = 100

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def shown(path: Path) -> str:
    """The shortest honest way to name `path` to the person who ran the command."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) and path != here else path)


def beside(folder: Path, reference: str) -> Path:
    """`reference` as an absolute path. Links stay, for a virtual environment's Python is one."""
    return Path(os.path.abspath(folder / os.path.expanduser(reference)))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DefinitionError(f"{shown(path)}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise DefinitionError(f"{shown(path)}: larger than the limit of {MAX_FILE_BYTES >> 20} MB")
    return data


def marked_encoding(data: bytes) -> str | None:
    """The wide encoding that a byte-order mark announces."""
    return next((name for mark, name in _MARKS if data.startswith(mark)), None)


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, without a byte-order mark and with Unix line ends."""
    data = read_bytes(path)
    encoding = marked_encoding(data) or _unmarked_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DefinitionError(
            f"{shown(path)}, line {line}: byte 0x{data[error.start]:02x} is not "
            f"{encoding.upper()}; save the file as UTF-8"
        ) from None
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))


def _unmarked_encoding(data: bytes) -> str:
    start = data[:64]
    if start[1::2].count(0) > len(start) // 4:
        return "utf-16-le"
    return "utf-16-be" if start[::2].count(0) > len(start) // 4 else "utf-8"


def read_line(path: Path) -> str:
    """A file that holds one exact string: its final line end is the editor's, not the string's."""
    return read_text(path).removesuffix("\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = tomllib.loads(read_text(path))
    except ValueError as error:
        hint = " (a backslash needs 'single quotes')" if "\\" in str(error) else ""
        raise DefinitionError(f"{shown(path)}: not valid TOML: {error}{hint}") from None
    except RecursionError:
        raise _too_deep(shown(path)) from None
    _refuse_deep(data, shown(path))
    return data


def parse_json(text: str, place: str) -> Any:
    try:
        data = json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_no_constant)
    except ValueError as error:
        raise DefinitionError(f"{place}: not valid JSON: {error}") from None
    except RecursionError:
        raise _too_deep(place) from None
    _refuse_deep(data, place)
    return data


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {json.dumps(key)} is given twice")
        table[key] = value
    return table


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _refuse_deep(data: object, place: str) -> None:
    level = [data]
    for _ in range(MAX_NESTING + 1):
        containers = (item for item in level if isinstance(item, dict | list))
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
        if not level:
            return
    raise _too_deep(place)


def _too_deep(place: str) -> DefinitionError:
    return DefinitionError(f"{place}: nested deeper than the limit of {MAX_NESTING} levels")
