"""Loops with a counter in them, so that no two copies are quite the same."""

import re
from collections.abc import Iterator
from itertools import pairwise

from laneproof.checks.corruption.repeats import Repeat, repeats_in
from laneproof.checks.corruption.rewriting import Rewritten
from laneproof.checks.corruption.scan import Finding, Scan
from laneproof.checks.corruption.surroundings import in_brackets
from laneproof.checks.corruption.units import Unit
from laneproof.printable import quote

_NUMBER = re.compile(r"[0-9][0-9]{0,17}")
_LIST_NUMBER = re.compile(r"\A\s*+0[.)] |[.!?] 0[.)] ")
_MOST_NUMBERS_IN_A_COPY = 2  # more make it a record, such as a line of a log
_LONGEST_BARE_COUNT = 100


def counting_loop(scan: Scan) -> Iterator[Finding]:
    fewest = max(scan.settings.max_counted_repeats // 2, 3)
    shape, numbers = _NUMBER.subn("0", scan.text)
    repeats = [
        repeat
        for repeat in (repeats_in(shape, fewest) if numbers >= fewest else ())
        if 1 <= repeat.unit.count("0") <= _MOST_NUMBERS_IN_A_COPY
    ]
    if not repeats:
        return
    origin = Rewritten(scan.text, _NUMBER.finditer(scan.text), lambda _: "0").origin
    for repeat in repeats:
        start, end, copies = origin(repeat.start), origin(repeat.end), repeat.copies
        if not _is_too_long(scan, repeat, start):
            continue
        values = [int(number) for number in _NUMBER.findall(scan.text, start, end)]
        if _only_counts(values, repeat.unit.count("0")) and not _is_asked_for(scan, values, copies):
            shown = quote(scan.after(start).strip(), 50)
            yield Finding(start, end, f"{shown} goes on {copies} times, and only a count changes")


def _is_too_long(scan: Scan, repeat: Repeat, start: int) -> bool:
    unit, most = Unit.of(repeat.unit), scan.settings.max_counted_repeats
    if unit.is_table_part or '":' in unit.text:  # rows and records are numbered as a rule
        return False
    if unit.longest_clause >= 3 and _LIST_NUMBER.search(unit.text + unit.text[:3]):
        return repeat.copies > most / 2
    if unit.is_sentence:
        return repeat.copies > (2 * most if unit.has_syntax else most)
    if unit.has_syntax or in_brackets(scan, start):
        return False
    is_run_on = unit.words and "\n" not in unit.text
    return repeat.copies > (2 * most if is_run_on else max(most, _LONGEST_BARE_COUNT))


def _only_counts(values: list[int], slots: int) -> bool:
    """Each number of the unit stays, or steps by one. Anything else carries information."""
    steps = [{b - a for a, b in pairwise(values[slot::slots])} for slot in range(slots)]
    return {1} in steps and all(step in ({0}, {1}) for step in steps)


def _is_asked_for(scan: Scan, values: list[int], copies: int) -> bool:
    """The prompt names how far to count. A last copy that differs is not part of the repeat."""
    ends = {values[-1], values[-1] + 1, copies, copies + 1}
    return not ends.isdisjoint(scan.asked.numbers)
