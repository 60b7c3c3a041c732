"""The verdict on some files, then each failure where it stands."""

import itertools

from rich.cells import cell_len
from rich.console import Console

from laneproof.offline.check import CheckResult, FileFailure
from laneproof.printable import plural, visible
from laneproof.reports.console import line

_STYLES = {"passed": "bold green", "failed": "bold red", "inconclusive": "bold yellow"}


def show_check(out: Console, result: CheckResult) -> None:
    files = result.files
    passes = sum(file.status == "passed" for file in files)
    subject = files[0].file if len(files) == 1 else f"{passes}/{len(files)} files passed"
    tally = f": {plural(len(result.failures), 'failure')}" if result.status == "failed" else ""
    verdict = (result.status.upper(), _STYLES[result.status])
    out.print(line(verdict, f"  {subject} as {visible(result.judged_as)}{tally}"))
    for _, together in itertools.groupby(result.failures, lambda f: (f.file, f.position)):
        for failure in together:
            _show_failure(out, failure)
        _show_context(out, failure)
    for note in result.notes:
        out.print(line(("  note  ", "yellow"), note.message))


def _show_failure(out: Console, failure: FileFailure) -> None:
    place = f"  {failure.file}:{failure.line}:{failure.column}  "
    kind = (f" ({failure.class_})  ", "dim")
    out.print(line((place, "bold"), (failure.code, "red"), kind, failure.message))


def _show_context(out: Console, failure: FileFailure) -> None:
    before, after = map(visible, failure.context)
    if failure.column - 1 > len(failure.context[0]):
        before = f"...{before}"
    if before or after:
        out.print(line(("    | ", "dim"), before, after))
        out.print(line(("    | ", "dim"), " " * cell_len(before), ("^", "bold red")))
