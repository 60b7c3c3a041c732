"""Whitespace and punctuation that say nothing, and only use up tokens."""

import re
from collections.abc import Iterator

from laneproof.checks.corruption.scan import Finding, Scan
from laneproof.printable import quote

_LONGEST_TAIL = 64
_TAB_WIDTH = 4

# One pass finds every stretch of punctuation that is worth a closer look.
_PUNCTUATION = re.compile(r"""[-.,;:!?'"*~…，。！？、](?: ?[-.,;:!?'"*~…，。！？、]){3,}+""")
# Marks that end or split a sentence. Unlike dashes and dots, they draw nothing.
_MARKS = re.compile(r"""[!?！？](?: ?[!?！？])++|([,;'"，。、])(?: ?\1)++""")
_PADDED_WORDS = re.compile(r"([-.,'])\1{5,}+ [^\W_]{1,20}+([-.,'])\2{5,}+")
_END_OF_TEXT = re.compile(r"\s*+(?:\Z|</|[}\]])")
_REST_OF_SENTENCE = re.compile(r" ?[a-z]+(?: [a-z]+)*+[.!?]")
_STARTS_AS_PROSE = re.compile(r'(?:\A|[>"])\s*+[^\W_][^<>"|:=#]*+\Z')


def whitespace_runaway(scan: Scan) -> Iterator[Finding]:
    settings = scan.settings
    shortest = min(settings.max_blank_lines, settings.max_spaces // _TAB_WIDTH, _LONGEST_TAIL)
    for found in re.finditer(rf"\s\s{{{shortest},}}+", scan.text):
        lines = found[0].splitlines()
        if (
            len(lines) - 1 > settings.max_blank_lines
            or max(len(line.expandtabs(_TAB_WIDTH)) for line in lines) > settings.max_spaces
            or (found.end() == len(scan.text) and len(found[0]) > _LONGEST_TAIL)
        ):
            yield Finding(*found.span(), f"{len(found[0])} characters of whitespace in a row")


def punctuation_filler(scan: Scan) -> Iterator[Finding]:
    for found in _PUNCTUATION.finditer(scan.text):
        start, end = found.span()
        if _is_filler(scan, start, end):
            yield Finding(start, end, f"punctuation as filler: {quote(scan.after(start), 30)}")


def _is_filler(scan: Scan, start: int, end: int) -> bool:
    text, most = scan.text, scan.settings.max_marks
    marks = _count(text[start:end])
    # "!" is token 0 in many vocabularies, which NaN logits select.
    if scan.is_whole_answer(start, end) and (marks > most or set(text[start:end]) == {"!"}):
        return True
    if text[start - 1 : start].isalnum() and _PADDED_WORDS.match(text, start):
        return True
    if marks <= most:
        return False
    if any(
        _count(run[0]) > most and not _is_layout(scan, *run.span())
        for run in _MARKS.finditer(text, start, end)
    ):
        return True
    return marks > 2 * most + 2 and _breaks_sentence(scan, start, end)


def _count(marks: str) -> int:
    return len(marks) - marks.count(" ")


def _is_layout(scan: Scan, start: int, end: int) -> bool:
    """A heading's underline, the border of a banner or comment, or a CSV row's empty fields."""
    left, right = scan.line_around(start, end)
    mark, beside = scan.text[start], scan.lines_beside(start, end)
    if not (left + right).strip():
        return any(
            abs(len(line) - (end - start)) <= 2 or (mark == ";" and line.startswith(mark))
            for line in beside
            if line.strip(mark)
        )
    fields = (left + scan.text[start:end] + right).count(mark)
    return mark in ",;" and any(line.count(mark) == fields for line in beside)


def _breaks_sentence(scan: Scan, start: int, end: int) -> bool:
    """A sentence runs into it. A leader leads to an entry, and a rule stands alone."""
    stretch = scan.text[start:end]
    if stretch.count('"') > 4 or stretch.count("','") + stretch.count("', '") > 1:
        return False  # a list of short strings
    left, after = scan.line_around(start, end)[0], scan.after(end)
    is_last = stretch.rstrip(",").endswith('"') or bool(_END_OF_TEXT.match(after))
    if stretch.startswith('"') or left.endswith(">"):  # it fills a string or an element
        return is_last and stretch.count(".") > 2 * scan.settings.max_character_repeats
    if stretch.startswith(":") or not _STARTS_AS_PROSE.search(left):  # a form's blank, a banner
        return False
    return is_last or bool(_REST_OF_SENTENCE.match(after))
