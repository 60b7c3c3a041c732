"""The report of a stored folder, and writing one to a file: never over anything but a report."""

import gc
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from laneproof.bisect.records import BISECTION
from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError
from laneproof.fidelity.baseline import BASELINE
from laneproof.promotion.records import CAMPAIGN
from laneproof.records import disk
from laneproof.records.store import MANIFEST, OUTPUTS
from laneproof.reports.audit import stored_audit_report
from laneproof.reports.bisection import stored_bisection_report
from laneproof.reports.document import Report, badge
from laneproof.reports.run import stored_run_report
from laneproof.reports.sections.outputs import problem_section
from laneproof.reports.stored import is_audit, is_comparison, is_within_its_run
from laneproof.reports.withheld import withheld
from laneproof.sweep.records import SWEEP

REPORT = "report.html"

_EVIDENCE = (".json", ".jsonl", ".log")
_BEGINNINGS = (
    b"<!DOCTYPE html>\n<!-- laneproof report -->",
    b"<!-- laneproof report -->",
    b'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="laneproof"',
    b"laneproof_verdict",
)
_DEEPEST_RUN = 4  # a sweep's lane, round, launch and job


def report_of(folder: Path, ledger: Path | None = None, *, without_text: bool = False) -> Report:
    """Needs no engine, and works the verdict out again. `ledger` is for a promotion."""
    folder, was_collecting = folder.resolve(), gc.isenabled()
    reporter = _reporter(folder, ledger)
    # Rows hold no cycles, and searching a long run's for some takes a third of the time.
    gc.disable()
    try:
        report = reporter(folder)
    finally:
        if was_collecting:
            gc.enable()
    if without_text:
        return withheld(report)
    return replace(report, summary=[problem_section(report.error), *report.summary])


def _reporter(folder: Path, ledger: Path | None) -> Callable[[Path], Report]:
    if (folder / CAMPAIGN).exists():
        from laneproof.reports.promotion import stored_promotion_report

        return partial(stored_promotion_report, ledger=ledger)
    if (folder / SWEEP).exists():
        from laneproof.reports.sweep import stored_sweep_report

        return stored_sweep_report
    if (folder / BASELINE).exists():
        from laneproof.reports.baseline import stored_baseline_report

        return stored_baseline_report
    if (folder / BISECTION).exists():
        return stored_bisection_report
    if is_audit(folder) or is_comparison(folder):
        return stored_audit_report
    if (folder / MANIFEST).exists():
        return _as_a_part if _campaign_around(folder) else stored_run_report
    kinds = "a run, an audit, a comparison, a promotion, a sweep, a bisection or a baseline"
    cause = f"is not the folder of {kinds}" if folder.exists() else "there is no such folder"
    raise DefinitionError(f"{shown(folder)}: {cause}")


def _campaign_around(run: Path) -> Path | None:
    near, plans = run.parents[:_DEEPEST_RUN], (CAMPAIGN, SWEEP, BISECTION)
    return next((folder for folder in near if any((folder / f).exists() for f in plans)), None)


def _as_a_part(run: Path) -> Report:
    """Its audit is kept by the campaign, so by itself it cannot pass."""
    report, whole = stored_run_report(run), os.path.relpath(_campaign_around(run) or run, run)
    verdict = badge("delivered") if report.passed else report.verdict
    caveat = f"this is one run of a campaign; the verdict on the lane is in its folder, {whole}"
    return replace(report, verdict=verdict, caveat=caveat, limits=())


def leave_report(folder: Path) -> Path:
    """Writes the folder's page. An audit changes the verdict on its run, so that page too."""
    for each in [folder, folder.parent.parent] if is_within_its_run(folder) else [folder]:
        save(report_of(each), "html", each / REPORT)
    return folder / REPORT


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
