"""A model's output in a file. Only what an editor adds is taken away: the rest is evidence."""

import codecs
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from laneproof.definitions.files import marked_encoding, read_bytes, read_stream
from laneproof.records.validation import Failure

STANDARD_INPUT = "-"


@dataclass(frozen=True)
class SavedOutput:
    name: str
    text: str
    """Without the final line end, and with LF where every line ended in CRLF."""
    verbatim: str
    crlf: bool
    damage: list[Failure]

    @classmethod
    def read(cls, name: str) -> Self:
        if name == STANDARD_INPUT:
            return cls.decode(name, read_stream(sys.stdin.buffer, "standard input"))
        return cls.decode(name, read_bytes(Path(name)))

    @classmethod
    def decode(cls, name: str, data: bytes) -> Self:
        # Never guess at unmarked UTF-16: it looks just like a lane that emits NULs.
        encoding = marked_encoding(data) or "utf-8"
        data = data.removeprefix(codecs.BOM_UTF8)
        whole = data.decode(encoding, "replace")
        text = re.sub(r"\r?\n\Z", "", whole)
        crlf = "\n" in text and whole.count("\r\n") == whole.count("\n")
        damage = []
        try:
            data.decode(encoding)
        except UnicodeDecodeError as error:
            message = f"byte 0x{data[error.start]:02x} is not valid {encoding.upper()}"
            before = data[: error.start].decode(encoding, "replace")
            at = len(before) - (before.count("\r\n") if crlf else 0)
            damage.append(Failure("invalid_encoding", message, at, "engine"))
        return cls(name, text.replace("\r\n", "\n") if crlf else text, whole, crlf, damage)

    def line_and_column(self, position: int) -> tuple[int, int]:
        """Both from 1, as editors count."""
        return self.text.count("\n", 0, position) + 1, position - self.text.rfind("\n", 0, position)
