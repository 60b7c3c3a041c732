"""For a spreadsheet: a line a record, in which no cell is a formula."""

import csv
import io
import re

from laneproof.reports.document import VERDICT_COLUMN, Report
from laneproof.reports.formats.text import one_line

# Where the list separator is a semicolon, a spreadsheet begins a cell after each one too.
_BEFORE_A_FORMULA = re.compile(r"(?:^|(?<=;))(?=[ \"]*+[-=+@－＝＋＠])")


def render(report: Report) -> str:
    """Each row carries a verdict, for rows are sorted, filtered and pasted without the rest."""
    shared = {VERDICT_COLUMN: report.verdict.word}
    shared |= {"caveat": report.caveat} if report.caveat else {}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for record in report.records():
        row = {**shared, **record}
        if not text.tell():
            writer.writerow(map(_cell, row))
        writer.writerow(map(_cell, row.values()))
    if not text.tell():
        writer.writerows([shared, shared.values()])
    return text.getvalue()


def _cell(value: str | float | None) -> str | float | None:
    return _BEFORE_A_FORMULA.sub("'", one_line(value)) if isinstance(value, str) else value
