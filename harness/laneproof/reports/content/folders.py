"""Telling by a folder's files what it holds."""

import gc
from collections.abc import Callable
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError
from laneproof.records.campaign import CAMPAIGN
from laneproof.records.store import MANIFEST
from laneproof.records.sweep_store import SWEEP
from laneproof.reports.content.audits import is_audit, is_comparison, is_within_its_run
from laneproof.reports.content.fidelity import fidelity_report
from laneproof.reports.content.run import run_report
from laneproof.reports.document import Report


def report_of(folder: Path) -> Report:
    """Needs no engine, and reads no stored verdict or total."""
    folder = folder.resolve()
    reporter = _reporter(folder)
    # Rows hold no cycles, and searching a long run's for some takes a third of the time.
    gc.disable()
    try:
        return reporter(folder).tidied()
    finally:
        gc.enable()


def _reporter(folder: Path) -> Callable[[Path], Report]:
    if (folder / CAMPAIGN).exists():
        from laneproof.reports.content.promotion import promotion_report

        return promotion_report
    if (folder / SWEEP).exists():
        from laneproof.reports.content.sweep import sweep_report

        return sweep_report
    if is_audit(folder) or is_comparison(folder):
        return fidelity_report
    if (folder / MANIFEST).exists():
        return run_report
    kinds = "a run, an audit, a comparison, a promotion or a sweep"
    cause = f"is not the folder of {kinds}" if folder.exists() else "there is no such folder"
    raise DefinitionError(f"{shown(folder)}: {cause}")


def affected_by(folder: Path) -> list[Path]:
    """The folders whose reports a new result here changes: an audit changes that of its run."""
    return [folder, folder.parent.parent] if is_within_its_run(folder) else [folder]
