"""A run's folder: read by anyone, written by one harness at a time."""

import fcntl
import json
import os
import re
import secrets
import threading
from collections.abc import Container, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Self, TypeVar

from pydantic import ValidationError

from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError, InUseError, NewerFormatError
from laneproof.records import disk
from laneproof.records.attempt import Attempt
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.manifest import Manifest
from laneproof.records.scores import Scored, Scores

MANIFEST = "manifest.json"
ATTEMPTS = "attempts.jsonl"
RESULT = "result.json"
ENGINE_LOG = "engine.log"
OUTPUTS = "outputs"
SCORES = "scores.jsonl"

R = TypeVar("R", bound=Record)


def new_run_id(lane: str) -> str:
    name = re.sub(r"[^\w.-]+", "-", lane)[:60]
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{name}-{secrets.token_hex(3)}"


def read_versioned(path: Path, record: type[R], what: str) -> R:
    """`what` is what the file's folder would be, such as "a run"."""
    try:
        text = path.read_bytes()
        version = json.loads(text)["format_version"]
        if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"{shown(path)}: format {version} is newer than this laneproof knows "
                f"({FORMAT_VERSION}); upgrade laneproof to open it"
            )
        return record.model_validate_json(text)
    except OSError as error:
        reason = f"{path.name}: {error.strerror}"
        raise DefinitionError(f"{shown(path.parent)}: not {what} ({reason})") from None
    except (ValueError, LookupError, TypeError) as error:
        raise DefinitionError(f"{shown(path)}: damaged: {_brief(error)}") from None


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def manifest(self) -> Manifest:
        return read_versioned(self.folder / MANIFEST, Manifest, "a run")

    def attempts(self, only: Container[int] | None = None) -> Iterator[Attempt]:
        """`only` picks some by their places, from 0, and saves parsing the others."""
        return _lines(self.folder / ATTEMPTS, Attempt, only)

    def scores(self) -> Iterator[Scored]:
        """What this run's lane made of outputs, if it has served as a reference."""
        path = self.folder / SCORES
        return _lines(path, Scored) if path.exists() else iter(())


def scores_of(*runs: StoredRun) -> Scores:
    return {scored.key: scored for run in runs for scored in run.scores()}


def _lines(path: Path, record: type[R], only: Container[int] | None = None) -> Iterator[R]:
    """Every finished record. A last line that a crash cut short was never finished."""
    try:
        with path.open("rb") as file:
            filled = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
            for place, (number, line) in enumerate(filled):
                if only is not None and place not in only:
                    continue
                try:
                    yield record.model_validate_json(line)
                except ValidationError as error:
                    if line.endswith(b"\n"):
                        where = f"{shown(path)}, line {number}"
                        raise DefinitionError(f"{where}: damaged: {_brief(error)}") from None
    except OSError as error:
        raise DefinitionError(f"{shown(path)}: cannot be read: {error.strerror}") from None


def _line(record: Record) -> bytes:
    # ASCII, so that no reader mistakes a model's U+2028 or U+0085 for the end of the line.
    return record.model_dump_json(ensure_ascii=True).encode() + b"\n"


def write_run(
    folder: Path, manifest: Manifest, attempts: Iterable[Attempt], scores: Iterable[Scored]
) -> None:
    """All at once. The manifest, which makes the folder a run, comes last."""
    disk.replace(folder / ATTEMPTS, b"".join(map(_line, attempts)))
    disk.replace(folder / SCORES, b"".join(map(_line, scores)))
    disk.replace(folder / MANIFEST, manifest.model_dump_json(indent=2) + "\n")


class RunStore(StoredRun):
    """Holds the folder's lock until closed, or until the process dies."""

    def __init__(self, folder: Path, flags: int) -> None:
        super().__init__(folder)
        self._appending = threading.Lock()
        self._path = self.folder / ATTEMPTS
        self._fd = os.open(self._path, os.O_RDWR | os.O_APPEND | flags, 0o666)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise InUseError(shown(self.folder)) from None

    @classmethod
    def create(cls, folder: Path, manifest: Manifest) -> Self:
        name = shown(folder.absolute())
        taken = DefinitionError(
            f"{name}: already holds a run; choose another folder, or continue it with --resume"
        )
        if any((folder / file).exists() for file in (MANIFEST, RESULT, ENGINE_LOG, OUTPUTS)):
            raise taken
        try:
            folder.mkdir(parents=True, exist_ok=True)
            store = cls(folder, os.O_CREAT | os.O_EXCL)
        except OSError as error:
            if (folder / ATTEMPTS).exists():
                raise taken from None
            raise DefinitionError(f"{name}: cannot hold a run: {error.strerror}") from None
        try:
            if any(task.private for task in manifest.definitions.tasks):
                disk.ignore(folder)
            store.save(manifest)
        except BaseException:
            store.close()
            store._path.unlink()
            raise
        return store

    @classmethod
    def reopen(cls, folder: Path) -> Self:
        StoredRun(folder).manifest()
        with disk.writing(folder / ATTEMPTS):
            store = cls(folder, 0)
            store._mend_last_line()
        return store

    def _mend_last_line(self) -> None:
        tail = b""
        with self._path.open("rb") as file:
            for line in file:
                tail = b"" if line.endswith(b"\n") else line
        if not tail:
            return
        try:
            Attempt.model_validate_json(tail)
        except ValidationError:
            with (self.folder / "attempts.torn").open("ab") as torn:
                torn.write(tail + b"\n")
            os.ftruncate(self._fd, os.fstat(self._fd).st_size - len(tail))
        else:
            disk.append(self._fd, b"\n")

    def save(self, manifest: Manifest) -> None:
        disk.replace(self.folder / MANIFEST, manifest.model_dump_json(indent=2) + "\n")

    def append(self, attempt: Attempt) -> None:
        line = _line(attempt)
        with self._appending, disk.writing(self._path):
            disk.append(self._fd, line)

    def append_scores(self, scored: Scored) -> None:
        path = self.folder / SCORES
        with disk.writing(path), path.open("ab") as file:
            disk.append(file.fileno(), _line(scored))

    def close(self) -> None:
        os.close(self._fd)


def _brief(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
    return f"no {error}" if isinstance(error, KeyError) else str(error)
