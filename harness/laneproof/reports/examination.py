"""What `doctor` found."""

from rich.console import Console

from laneproof.records.preflight import Examination
from laneproof.reports.console import line

_STYLES = {"proven": "green", "failed": "bold red", "unknown": "yellow"}
_VERDICTS = {"proven": "READY", "failed": "REFUSED", "unknown": "INCONCLUSIVE"}


def show_examination(out: Console, found: Examination) -> None:
    verdict = (_VERDICTS[found.status], f"bold {_STYLES[found.status]}")
    out.print(line(verdict, f"  {found.lane}  {found.engine.model or ''}".rstrip()))
    for finding in found.preflight.findings:
        status = (f"{finding.status:<8}", _STYLES[finding.status])
        out.print(line("  ", status, f" {finding.check:<12}  {finding.detail}"))
    notes = [f"not honoured: {name} ({why})" for name, why in found.engine.unhonoured.items()]
    if "regex" not in found.engine.capabilities.grammars:
        notes.append("without a regex_field, this lane cannot run a task whose grammar is a regex")
    notes += [f"retried: {fault.message}" for fault in found.preflight.retried_faults]
    for note in notes:
        out.print(line(("  note     ", "yellow"), note))
