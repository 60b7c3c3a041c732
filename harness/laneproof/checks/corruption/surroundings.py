"""What a repetition stands in, which decides how much of it is natural."""

import re

from laneproof.checks.corruption.scan import Scan
from laneproof.checks.corruption.vocabulary import is_value

_FIELD = re.compile(r"[\w.%+#-]+")
_CSS_PROPERTY = re.compile(r"\b(?:grid|border|background|transition|animation)[a-z-]*\s*:")


def in_brackets(scan: Scan, start: int) -> bool:
    """In an array, a call or a table row, rather than in a sentence."""
    before = scan.before(start + 1)
    opened = max(map(before.rfind, "[({|"))
    if opened < 0:  # an array may have begun long before
        return len(before) < start and only_values(before.partition(",")[2])
    inside = before[opened + 1 :]
    is_closed = any(char in inside for char in "])}<>")
    return not is_closed and inside.count('"') % 2 == 0


def in_grid(scan: Scan, start: int, end: int) -> bool:
    """In a row of a matrix or a CSV file, with another row beside it."""
    commas = scan.text.count(",", start, end)
    return any(
        len(_FIELD.findall(line)) >= 4 and (only_values(line) or 4 <= commas <= line.count(","))
        for line in scan.lines_beside(start, end - 1)
    )


def in_css_value(scan: Scan, start: int) -> bool:
    return bool(_CSS_PROPERTY.search(re.split(r"[;{}<>]", scan.before(start))[-1]))


def only_values(text: str) -> bool:
    return all(map(is_value, _FIELD.findall(text)))
