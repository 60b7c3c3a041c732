"""A child's output: kept on disk without secrets, and sifted for what explains a failure."""

import contextlib
import re
from collections import deque
from pathlib import Path
from typing import IO

from laneproof.masking.masker import Masker

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# "(EngineCore pid=7) ERROR 01-02 03:04:05 [core.py:9] ", as vLLM puts before each line.
_PREFIX = re.compile(r"^(?:\(\w+ pid=\d+\) )*(?:[A-Z]+ \d\d-\d\d [\d:]+ \[[^\]]*\] )?")
_ERROR = re.compile(
    r"^[\d.]+ E |"  # llama.cpp's level for an error, after its clock
    r"^[\w.]*(?:Error|Exception)\b|(?i:\b(?:fatal|failed|error:|out of memory|segmentation fault|"
    r"aborted|killed|died|undefined symbol))"
)
_LONGEST_LINE = 1 << 16


class Log:
    def __init__(self, path: Path | None = None, masker: Masker | None = None) -> None:
        self.mask = (masker or Masker()).text
        self._path = path
        self._last: deque[str] = deque(maxlen=8)
        self._since: deque[str] = deque(maxlen=8)
        self._errors: dict[str, None] = {}

    def pump(self, stream: IO[bytes]) -> None:
        """Copy `stream` until it ends."""
        with stream:
            while line := stream.readline(_LONGEST_LINE):
                self.write(line.decode(errors="replace"))

    def write(self, line: str) -> None:
        line = self.mask(_COLOUR.sub("", line))
        self._keep(line)
        message = _PREFIX.sub("", line.rstrip().rpartition("\r")[2])[:400]
        if message:
            self._last.append(message)
            self._since.append(message)
            in_traceback = message.startswith(" ")
            if not in_traceback and _ERROR.search(message) and len(self._errors) < 1000:
                self._errors[message] = None

    def heading(self, text: str) -> None:
        self._keep(f"==== {text}\n")

    def _keep(self, line: str) -> None:
        if self._path:
            # A full disk must not stop the draining: the engine would block on its own output.
            with contextlib.suppress(OSError), self._path.open("a", encoding="utf-8") as file:
                file.write(line)

    def forget_errors(self) -> None:
        """The child has since done its work, so the errors logged so far explain no failure."""
        self._errors = {}
        self._since.clear()

    def last_lines(self) -> list[str]:
        return list(self._last.copy())

    def error_lines(self) -> list[str]:
        """The first errors, which hold the cause, and the last. Failing those, the end."""
        lines = list(self._errors.copy())
        return (lines if len(lines) <= 8 else lines[:5] + lines[-3:]) or list(self._since.copy())
