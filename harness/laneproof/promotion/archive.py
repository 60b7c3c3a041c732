"""The compressed copy of a campaign's evidence."""

import hashlib
import io
import lzma
import re
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError
from laneproof.printable import quote

_PLAIN_NAME = re.compile(r"(?:[\w-]+/)*\w+\.jsonl?")


def pack(files: Mapping[str, Path]) -> tuple[bytes, dict[str, str]]:
    """An archive that says nothing of who made it or when, and the hash of each file in it."""
    packed, hashes = io.BytesIO(), {}
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        for name, path in files.items():
            content, member = path.read_bytes(), tarfile.TarInfo(name)
            member.size, hashes[name] = len(content), hashlib.sha256(content).hexdigest()
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue(), hashes


def unpack(path: Path, hashes: Mapping[str, str], folder: Path) -> None:
    """Raises unless the archive holds just these files, unaltered."""
    try:
        with tarfile.open(path, "r:xz") as archive:
            for member in archive:
                expected = member.name in hashes and _PLAIN_NAME.fullmatch(member.name)
                if not (expected and member.isfile() and (source := archive.extractfile(member))):
                    raise tarfile.TarError(f"{quote(member.name)} does not belong in it")
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / member.name).open("wb") as file:
                    shutil.copyfileobj(source, file)
    except FileNotFoundError:
        raise DefinitionError(f"{shown(path)}: is missing") from None
    except (OSError, EOFError, tarfile.TarError, lzma.LZMAError) as error:
        raise DefinitionError(f"{shown(path)}: damaged: {error}") from None
    for problem in alterations(folder, hashes):
        raise DefinitionError(f"{shown(path)}: {problem}")


def alterations(folder: Path, hashes: Mapping[str, str]) -> Iterator[str]:
    for name, expected in hashes.items():
        if not (_PLAIN_NAME.fullmatch(name) and (folder / name).is_file()):
            yield f"{name} is missing"
            continue
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != expected:
                yield f"{name} has been altered"
