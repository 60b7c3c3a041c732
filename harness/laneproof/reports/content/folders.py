"""Telling by a folder's files what it holds."""

import gc
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from laneproof.bisect.records import BISECTION
from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError
from laneproof.promotion.records import CAMPAIGN
from laneproof.records.store import MANIFEST
from laneproof.reports.content.audits import is_audit, is_comparison, is_within_its_run
from laneproof.reports.content.fidelity import fidelity_report
from laneproof.reports.content.run import run_report
from laneproof.reports.document import Badge, Report
from laneproof.sweep.records import SWEEP

_DEEPEST_RUN = 4  # a sweep's lane, round, launch and job


def report_of(folder: Path, ledger: Path | None = None) -> Report:
    """Needs no engine, and reads no stored verdict or total. `ledger` is for a promotion."""
    folder = folder.resolve()
    reporter = _reporter(folder, ledger)
    # Rows hold no cycles, and searching a long run's for some takes a third of the time.
    gc.disable()
    try:
        return reporter(folder).tidied()
    finally:
        gc.enable()


def _reporter(folder: Path, ledger: Path | None) -> Callable[[Path], Report]:
    if (folder / CAMPAIGN).exists():
        from laneproof.reports.content.promotion import promotion_report

        return partial(promotion_report, ledger=ledger)
    if (folder / SWEEP).exists():
        from laneproof.reports.content.sweep import sweep_report

        return sweep_report
    if is_audit(folder) or is_comparison(folder):
        return fidelity_report
    if (folder / MANIFEST).exists():
        return _as_a_part if _campaign_around(folder) else run_report
    kinds = "a run, an audit, a comparison, a promotion or a sweep"
    cause = f"is not the folder of {kinds}" if folder.exists() else "there is no such folder"
    raise DefinitionError(f"{shown(folder)}: {cause}")


def _campaign_around(run: Path) -> Path | None:
    near, plans = run.parents[:_DEEPEST_RUN], (CAMPAIGN, SWEEP, BISECTION)
    return next((folder for folder in near if any((folder / f).exists() for f in plans)), None)


def _as_a_part(run: Path) -> Report:
    """Its audit is kept by the campaign, so by itself it cannot pass."""
    report, whole = run_report(run), os.path.relpath(_campaign_around(run) or run, run)
    verdict = Badge("delivered", "unsure") if report.passed else report.verdict
    caveat = f"this is one run of a campaign; the verdict on the lane is in its folder, {whole}"
    return replace(report, verdict=verdict, caveat=caveat)


def affected_by(folder: Path) -> list[Path]:
    """The folders whose reports a new result here changes: an audit changes that of its run."""
    return [folder, folder.parent.parent] if is_within_its_run(folder) else [folder]
