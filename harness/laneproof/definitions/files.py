"""Reading a user's file as bytes, text, TOML or JSON. An error names the file and the line."""

import contextlib
import json
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, BinaryIO

import webencodings

from laneproof.errors import DefinitionError, suggestion
from laneproof.printable import quote

MAX_FILE_BYTES = 16 << 20
MAX_NESTING = 100

_LINE_END = re.compile(r"\r{0,2}\n|\r")  # on Windows, Python's csv.writer can end a row in \r\r\n
_SURROGATE = re.compile("[\ud800-\udfff]")
_KEY = r"""[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY}\.){{{MAX_NESTING}}}", re.MULTILINE)
_HEADER = re.compile(r"^[ \t]*\[[^\[\]\n]+\]", re.MULTILINE)
_USUAL_CAUSES = {
    "[“”‘’]": "curly quotes should be straight ones",
    "[\xa0\u200b\ufeff]": "the line holds a no-break or invisible space; type it again",
    "^```": "remove the Markdown fence",
    r"^\s*(//|/\*)": "that is not a comment here",
    r"\b(True|False|TRUE|FALSE)\b": "true and false are in lower case",
}


def shown(path: Path) -> str:
    """The shortest honest way to name `path` to the person who ran the command."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) and path != here else path)


def beside(folder: Path, reference: str) -> Path:
    """`reference` as an absolute path. Links stay, for a virtual environment's Python is one."""
    return Path(os.path.abspath(folder / os.path.expanduser(reference)))


def near_miss(path: Path) -> str:
    """What to append to "there is no `path`": the neighbour that may have been meant."""
    try:
        neighbours = os.listdir(path.parent)
    except (OSError, ValueError):
        return ""
    close = get_close_matches(path.name, neighbours, n=1, cutoff=0.8)
    return suggestion(path.name, close)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return read_stream(file, shown(path))
    except OSError as error:
        hint = "" if os.path.lexists(path) else near_miss(path)
        raise DefinitionError(f"{shown(path)}: cannot be read: {error.strerror}{hint}") from None


def read_stream(stream: BinaryIO, place: str) -> bytes:
    data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise DefinitionError(f"{place}: larger than the limit of {MAX_FILE_BYTES >> 20} MB")
    return data


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 where a byte-order mark says so. The mark is dropped."""
    text: str = webencodings.decode(data, "utf-8", errors)[0]
    return text


def undecodable(error: UnicodeDecodeError) -> tuple[str, str]:
    """The text before the byte at fault, and what is wrong with that byte."""
    before = error.object[: error.start].decode(error.encoding)
    return before, f"byte 0x{error.object[error.start]:02x} is not {error.encoding.upper()}"


def read_text(path: Path, errors: str = "strict") -> str:
    """With Unix line ends."""
    try:
        text = decode(read_bytes(path), errors)
    except UnicodeDecodeError as error:
        raise _not_text(path, *undecodable(error)) from None
    if "\0" in text:
        raise _not_text(path, text.partition("\0")[0], "holds NUL")
    return _LINE_END.sub("\n", text)


def read_script(path: Path) -> str:
    """To a shell any byte is text, so one that is not UTF-8 is kept."""
    return read_text(path, "surrogateescape")


def _not_text(path: Path, before: str, cause: str) -> DefinitionError:
    line = len(_LINE_END.findall(before)) + 1
    return DefinitionError(f"{shown(path)}, line {line}: {cause}; save the file as UTF-8 text")


def read_line(path: Path) -> str:
    """A file that holds one exact string: its final line end is the editor's, not the string's."""
    return read_text(path).removesuffix("\n")


def read_toml(path: Path, quoting: Callable[[str], str] = str) -> dict[str, Any]:
    """`quoting` gives what a message may show of a line."""
    text = read_text(path)
    # tomllib takes quadratic time and memory over a dotted key, before any depth can be seen.
    if _DEEP_KEY.search(text):
        raise _too_deep(shown(path))
    try:
        data = tomllib.loads(text)
    except ValueError as error:
        at = re.search(r"at line (\d+)", str(error))
        hint = _about_line(text, int(at[1]), quoting) if at else ""
        if "\\" in str(error) or "hex value" in str(error):
            hint += " (a backslash needs 'single quotes')"
        raise DefinitionError(f"{shown(path)}: not valid TOML: {error}{hint}") from None
    except RecursionError:
        raise _too_deep(shown(path)) from None
    _refuse_unstorable(data, shown(path))
    return data


def headed_tables(text: str, data: Any) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    """The tables of a TOML file that have a [header], which takes in every key below it."""
    for header in _HEADER.findall(text):
        # What looks like a header may be a line of a string, or of a list.
        with contextlib.suppress(ValueError, LookupError, TypeError):
            keys, table, step = list[str](), data, tomllib.loads(header)
            while step:
                ((key, step),) = step.items()
                keys, table = [*keys, key], table[key]
            if isinstance(table, dict):
                yield tuple(keys), table


def parse_json(text: str, place: str) -> Any:
    try:
        data = json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_no_constant)
    except json.JSONDecodeError as error:
        at = f"line {error.lineno}, " if "\n" in text else ""
        comma = text[: error.pos].rstrip().endswith(",") and text.startswith(("}", "]"), error.pos)
        reason = "a comma after the last item" if comma else error.msg.removesuffix(" at")
        raise DefinitionError(
            f"{place}: not valid JSON: {reason} "
            f"(at {at}column {error.colno}){_about_line(text, error.lineno)}"
        ) from None
    except ValueError as error:
        raise DefinitionError(f"{place}: not valid JSON: {error}") from None
    except RecursionError:
        raise _too_deep(place) from None
    _refuse_unstorable(data, place)
    return data


def _about_line(text: str, number: int, quoting: Callable[[str], str] = str) -> str:
    line = text.split("\n", number)[number - 1]
    causes = [cause for sign, cause in _USUAL_CAUSES.items() if re.search(sign, line)]
    return f": {quote(quoting(line.strip()))}{f' ({causes[0]})' if causes else ''}"


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {json.dumps(key)} is given twice")
        table[key] = value
    return table


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _refuse_unstorable(data: object, place: str) -> None:
    """A manifest is strict JSON in UTF-8, and must give back what it was given."""
    level = [data]
    for _ in range(MAX_NESTING + 1):
        below: list[object] = []
        for item in level:
            if isinstance(item, dict | list):
                below += [*item, *item.values()] if isinstance(item, dict) else item
            elif isinstance(item, float) and not math.isfinite(item):
                raise DefinitionError(f"{place}: a number must be finite, not {item}")
            elif isinstance(item, str) and _SURROGATE.search(item):
                raise DefinitionError(f"{place}: {quote(item)} holds half a surrogate pair")
        if not (level := below):
            return
    raise _too_deep(place)


def _too_deep(place: str) -> DefinitionError:
    return DefinitionError(f"{place}: nested deeper than the limit of {MAX_NESTING} levels")
