"""The values of a JSON Lines file, or the items of a JSON array, without holding the file."""

import codecs
import json
import re
from collections.abc import Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

from laneproof.definitions.files import MAX_FILE_BYTES, near_miss, shown
from laneproof.errors import DefinitionError

_CHUNK = 1 << 20
_BETWEEN = re.compile(r"[\s\ufeff]*")  # files that were joined have a mark at each joint
_DECODER = json.JSONDecoder()


def values_in(path: Path) -> Iterator[tuple[int, str, object]]:
    """Each with its line and its text. What is not JSON comes as a ValueError."""
    try:
        with path.open("rb") as file:
            is_wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            with TextIOWrapper(file, "utf-16" if is_wide else "utf-8", "surrogateescape") as text:
                yield from _Reader(text)
    except OSError as error:
        cause = f"{error.strerror}{near_miss(path)}"
        raise DefinitionError(f"{shown(path)}: cannot be read: {cause}") from None
    except UnicodeError as error:
        raise DefinitionError(f"{shown(path)}: {error}; save the file as UTF-8 text") from None


class _Reader:
    def __init__(self, file: TextIO) -> None:
        self._file, self._buffer, self._at, self._line = file, "", 0, 1

    def __iter__(self) -> Iterator[tuple[int, str, object]]:
        is_array = self._takes("[")
        while self._next() and not (is_array and self._next() == "]"):
            line = self._line
            try:
                text, value = self._value()
            except (ValueError, RecursionError) as error:
                yield line, "", ValueError(f"not valid JSON: {self._explained(error)}")
                # Only where a value is a line is it plain where the next one begins.
                end = self._buffer.find("\n", self._at)
                if is_array or end < 0 or not self._buffer.startswith(("{", "\n"), end + 1):
                    return
                self._advance(end)
            else:
                yield line, text, value
                self._takes(",")
        if is_array and not (self._takes("]") and not self._next()):
            yield self._line, "", ValueError("not valid JSON: the array must end with the file")

    def _explained(self, error: Exception) -> str:
        if not isinstance(error, json.JSONDecodeError):
            return "nested too deeply" if isinstance(error, RecursionError) else str(error)
        later = self._buffer.count("\n", self._at, error.pos)
        column = error.colno if later else error.pos - self._at + 1
        return f"{error.msg.removesuffix(' at')} (line {self._line + later}, column {column})"

    def _value(self) -> tuple[str, object]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                held = len(self._buffer) - self._at
                if self._buffer.find("\n", error.pos) >= 0 or not self._read(max(held, _CHUNK)):
                    raise
                if held > MAX_FILE_BYTES:
                    raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MB long") from None
            else:
                text = self._buffer[self._at : end]
                self._advance(end)
                return text, value

    def _next(self) -> str:
        """The next character that is not white space."""
        while True:
            space = _BETWEEN.match(self._buffer, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._buffer) or not self._read(_CHUNK):
                return self._buffer[self._at : self._at + 1]

    def _takes(self, char: str) -> bool:
        if is_there := self._next() == char:
            self._at += 1
        return is_there

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read(self, size: int) -> bool:
        if more := self._file.read(size):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
