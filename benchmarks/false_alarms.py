"""How often the corruption checks reject real documents that nobody here wrote.

    python benchmarks/false_alarms.py [FOLDER]... [--per-format N] [--show]

Every alarm counts as false, even where a document really is damaged. Exit status: 0 under 1%,
1 otherwise, and 3 where the folders hold too few documents to tell.
"""

import argparse
import hashlib
import os
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from laneproof.checks.corruption import corruption
from laneproof.checks.corruption.scan import decoded
from laneproof.checks.corruption.scripts import scripts_in
from laneproof.checks.validator import Output
from laneproof.definitions.task import CheckSettings, Format
from laneproof.records.validation import Failure

FORMATS: dict[str, Format] = {
    ".html": "html",
    ".htm": "html",
    ".json": "json",
    ".md": "text",
    ".rst": "text",
    ".txt": "text",
}
SMALLEST, LARGEST = 200, 64 * 1024  # bytes: from a short answer to about 16,000 tokens
FEWEST_DOCUMENTS = 500
TARGET = 0.01


def default_folders() -> list[Path]:
    """This environment's packages, and its Python's standard library."""
    return [Path(sysconfig.get_path(name)) for name in ("purelib", "stdlib")]


def candidates(folders: list[Path], format: Format) -> list[Path]:
    """Shuffled by a hash of the path within its folder, so that nobody picks."""
    keyed = [
        (hashlib.sha256(os.fsencode(path.relative_to(folder))).digest(), path)
        for folder in folders
        for parent, _, names in os.walk(folder)
        for name in names
        if FORMATS.get(os.path.splitext(name)[1]) == format
        and "laneproof" not in (path := Path(parent, name)).relative_to(folder).parts
    ]
    return [path for _, path in sorted(keyed)]


def documents(folders: list[Path], format: Format, most: int) -> Iterator[tuple[Path, str]]:
    seen: set[str] = set()
    for path in candidates(folders, format):
        try:
            if not SMALLEST <= path.stat().st_size <= LARGEST:
                continue
            text = path.read_bytes().decode("utf-8-sig")
        except (OSError, UnicodeDecodeError):
            continue
        if text not in seen:
            seen.add(text)
            yield path, text
        if len(seen) == most:
            return


def alarms(text: str, format: Format) -> list[Failure]:
    own_scripts = sorted(scripts_in(decoded(text, format).text))
    return list(corruption(Output(text, format), CheckSettings(allow_scripts=own_scripts)))


def row(name: str, checked: int, rejected: int) -> str:
    rate = f"{rejected / checked:.2%}" if checked else "-"
    return f"{name:<8}{checked:>10}{rejected:>10}{rate:>8}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="*", type=Path, default=default_folders())
    parser.add_argument("--per-format", type=int, default=1000, metavar="N")
    parser.add_argument("--show", action="store_true", help="print every alarm")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")

    checked: Counter[str] = Counter()
    rejected: Counter[str] = Counter()
    by_code: Counter[str] = Counter()
    formats = list(dict.fromkeys(FORMATS.values()))
    for format in formats:
        for path, text in documents(arguments.folders, format, arguments.per_format):
            failures = {failure.code: failure for failure in reversed(alarms(text, format))}
            checked[format] += 1
            rejected[format] += bool(failures)
            by_code.update(failures.keys())
            for failure in failures.values() if arguments.show else ():
                print(f"{path}, character {failure.position}: {failure.code}: {failure.message}")

    print(f"{'format':<8}{'documents':>10}{'rejected':>10}{'rate':>8}")
    for format in formats:
        print(row(format, checked[format], rejected[format]))
    print(row("all", checked.total(), rejected.total()))
    for code, count in by_code.most_common():
        print(f"  {code:<24}{count:>4}")
    if checked.total() < FEWEST_DOCUMENTS:
        print(f"inconclusive: under {FEWEST_DOCUMENTS} documents; name more folders")
        return 3
    return int(rejected.total() >= TARGET * checked.total())


if __name__ == "__main__":
    sys.exit(main())
