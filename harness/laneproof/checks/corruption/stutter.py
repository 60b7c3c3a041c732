"""Words said again at once: one word many times, or many words twice."""

import re
from collections.abc import Iterator

from laneproof.checks.corruption.doubles import Double
from laneproof.checks.corruption.scan import Finding, Scan
from laneproof.checks.corruption.surroundings import in_css_value
from laneproof.checks.corruption.vocabulary import DOUBLED, EXCLAIMED, VALUES
from laneproof.printable import quote

_NO_WORD = re.compile(r".|[a-f]{2}|x+")  # a variable, a byte in hex, a placeholder
_CODE_BEFORE = tuple("-./_$@#0123456789")
_CODE_AFTER = re.compile(r"[(=_]|[-./:]\w")
_ONE_LETTER_WORD = re.compile(r" [aI] [a-z]{2}")
_INDIC = re.compile("[\u0900-\u0dff]")  # these languages double words by grammar
_NEARBY = 80


def word_loop(scan: Scan) -> Iterator[Finding]:
    for double in scan.doubles:
        word, copies = double.said, double.copies
        if copies > scan.settings.max_word_repeats and not (
            (_is_value(word) and not _is_one_letter_word(scan, double))
            or word in EXCLAIMED
            or _in_identifier(scan, double)
            or in_css_value(scan, double.start)
            or _in_columns(scan, double)
            or scan.asked.allows(word, copies)
        ):
            yield Finding(double.start, double.end, f"{quote(word)} comes {copies} times in a row")


def stutter(scan: Scan) -> Iterator[Finding]:
    cluster: dict[str, Double] = {}  # by word: the same one doubled again is a turn of phrase
    end = 0
    for double in scan.doubles:
        if not _is_slip(scan, double):
            continue
        if double.start - end > _NEARBY:
            cluster = {}
        cluster.setdefault(double.said, double)
        end = double.end
        if len(cluster) > scan.settings.max_doubled_words:
            slips = list(cluster.values())
            shown = ", ".join(quote(scan.text[slip.start : slip.end], 30) for slip in slips)
            yield Finding(slips[0].start, end, f"words come twice: {shown}")
            cluster = {}


def _is_value(word: str) -> bool:
    return word in VALUES or bool(_NO_WORD.fullmatch(word))


def _is_one_letter_word(scan: Scan, double: Double) -> bool:
    """Where a sentence goes on after them, "a" and "I" are no variables."""
    return bool(_ONE_LETTER_WORD.match(scan.text, double.end - 2))


def _in_identifier(scan: Scan, double: Double) -> bool:
    """Such as base64, or a DNA sequence."""
    text = scan.text[double.start : double.end]
    is_plain_word = text[1:].islower() and not scan.text.endswith(_CODE_BEFORE, 0, double.start)
    return " " not in text and not (is_plain_word and len(double.said) > 3)


def _in_columns(scan: Scan, double: Double) -> bool:
    """A row of a table without borders: short, with a row of as many cells beside it."""
    left, right = scan.line_around(double.start, double.end)
    cells = (left + scan.text[double.start : double.end] + right).lower().split()
    rows = [line.lower().split() for line in scan.lines_beside(double.start, double.end)]
    return len(set(cells)) <= 4 and any(
        len(row) == len(cells) and double.said in row and row != cells for row in rows
    )


def _is_slip(scan: Scan, double: Double) -> bool:
    if (
        _is_value(double.said)
        or DOUBLED.issuperset(double.said.split())
        or _INDIC.match(double.said)
    ):
        return False
    text = scan.text[double.start : double.end]
    first, last = text[: len(double.said)], text[-len(double.said) :]
    following = scan.text[double.end : double.end + 2]
    is_declaration = first != last and not re.match(r" \w", following)  # Context context
    is_name = " " in text and first.istitle() and last.istitle()  # Bora Bora
    is_code = _CODE_AFTER.match(following) or scan.text.endswith(_CODE_BEFORE, 0, double.start)
    return not (is_declaration or is_name or is_code or in_css_value(scan, double.start))
