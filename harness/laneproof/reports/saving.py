"""Writing a report to a file, and never over anything but an earlier report."""

from importlib import import_module
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError
from laneproof.records import disk
from laneproof.records.store import MANIFEST, OUTPUTS
from laneproof.reports.document import Report

REPORT = "report.html"

_EVIDENCE = (".json", ".jsonl", ".log")
_BEGINNINGS = (
    b"<!DOCTYPE html>\n<!-- laneproof report -->",
    b"<!-- laneproof report -->",
    b'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="laneproof"',
    b"laneproof_verdict",
)


def rendered(report: Report, format_: str) -> str:
    """`format_` is html, markdown, junit or csv."""
    text: str = import_module(f"laneproof.reports.formats.{format_}").render(report)
    return text


def save(report: Report, format_: str, out: Path) -> None:
    path = out.resolve()
    with disk.writing(out):
        if cause := _objection(path):
            raise DefinitionError(f"{shown(out.absolute())}: {cause}; name another file with --out")
    disk.replace(path, rendered(report, format_), durable=False)


def _objection(path: Path) -> str | None:
    if path.suffix in _EVIDENCE:
        return f"a {path.suffix} file would be taken for evidence"
    if any(f.name == OUTPUTS and (f.parent / MANIFEST).exists() for f in [path, *path.parents]):
        return "is among a run's outputs"
    if not path.exists():
        return None
    if not path.is_file():
        return "is not a plain file"
    with path.open("rb") as file:
        beginning = file.read(max(map(len, _BEGINNINGS)))
    if beginning and not beginning.startswith(_BEGINNINGS):
        return "exists, and only an earlier report or export is overwritten"
    return None
