"""Writes that a crash or a full disk cannot leave half done."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError, InUseError, StoreError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"{shown(path)}: cannot be written: {error.strerror}") from None


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Makes the folder if need be, and keeps any other laneproof out until the block ends."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        fd = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise InUseError(shown(folder)) from None
        yield
        os.fsync(fd)
    finally:
        os.close(fd)


def replace(path: Path, text: str | bytes, *, durable: bool = True) -> None:
    """Afterwards the file holds all of `text`, or just what it held before."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(text.encode() if isinstance(text, str) else text)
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


def ignore(folder: Path) -> None:
    """Keeps all that is in `folder` out of git."""
    if not (folder / ".gitignore").exists():
        replace(folder / ".gitignore", "*\n")


def refuse_unless_empty(folder: Path, way_out: str) -> None:
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        said = f"is not an empty folder; choose another, or {way_out}"
        raise DefinitionError(f"{shown(folder)}: {said}")
