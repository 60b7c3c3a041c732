"""Writes that a crash or a full disk cannot leave half done."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.errors import StoreError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"{shown(path)}: cannot be written: {error.strerror}") from None


def replace(path: Path, text: str, *, durable: bool = True) -> None:
    """Afterwards the file holds all of `text`, or just what it held before."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(text.encode())
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def append(fd: int, line: bytes) -> None:
    """Afterwards the file ends with all of `line`, on the disk itself, or with none of it."""
    length = os.fstat(fd).st_size
    rest = memoryview(line)
    try:
        while rest:
            rest = rest[os.write(fd, rest) :]
        os.fsync(fd)
    except OSError:
        with contextlib.suppress(OSError):
            os.ftruncate(fd, length)
        raise
