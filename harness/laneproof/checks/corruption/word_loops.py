"""Checks for loops of words: one word many times, many words twice, or a few in shifting order."""

import re
from collections import Counter
from collections.abc import Iterator

from laneproof.checks.corruption.repeats import DOUBLED, EXCLAIMED, VALUES, DoubledWords, is_value
from laneproof.checks.corruption.scan import (
    Hit,
    Scan,
    in_brackets,
    in_css_value,
    in_grid,
    only_values,
)
from laneproof.printable import quote

_NO_WORD = re.compile(r".|[a-f]{2}|x+")  # a variable, a byte in hex, a placeholder
_CODE_BEFORE = tuple("-./_$@#0123456789")
_CODE_AFTER = re.compile(r"[(=_]|[-./:]\w")
_ONE_LETTER_WORD = re.compile(r" [aI] [a-z]{2}")
_INDIC = re.compile("[\u0900-\u0dff]")  # these languages double words by grammar
_NEARBY = 80

# Text on one line, with no syntax of markup, code or tables in it.
_PROSE = re.compile(r"""[^\n\t<>"{}\[\]|=]{39,}+""")
_WORD = re.compile(r"\S+")
_SENTENCE = re.compile(r"[^\s.!?。！？][^\n.!?。！？]*+")
_SYNTAX = re.compile(r"""[{}\[\]|=]|":|</?t[dh]""")
_WINDOWS = (24, 32, 64, 128)
_NUMBER_WINDOW = 20
_HEAPS_EXPONENT = 0.7  # vocabulary grows more slowly than text
_NEW_PHRASES = 0.4
_SENTENCES, _FEW_SENTENCES = 16, 4


def word_loop(scan: Scan) -> Iterator[Hit]:
    """A word repeats: `whiskey whiskey whiskey`."""
    for double in scan.doubles:
        word, copies = double.said, double.copies
        if copies > scan.settings.max_word_repeats and not (
            (_is_data_word(word) and not _is_one_letter_word(scan, double))
            or word in EXCLAIMED
            or _in_identifier(scan, double)
            or in_css_value(scan, double.start)
            or _in_columns(scan, double)
            or scan.requested.allows(word, copies)
        ):
            yield Hit(double.start, double.end, f"{quote(word)} comes {copies} times in a row")


def stutter(scan: Scan) -> Iterator[Hit]:
    """Several words are doubled: `The the valve valve is is shut`."""
    cluster: dict[str, DoubledWords] = {}  # by word: the same one doubled again is a turn of phrase
    end = 0
    for double in scan.doubles:
        if not _is_accidental(scan, double):
            continue
        if double.start - end > _NEARBY:
            cluster = {}
        cluster.setdefault(double.said, double)
        end = double.end
        if len(cluster) > scan.settings.max_doubled_words:
            doubles = list(cluster.values())
            shown = ", ".join(quote(scan.text[each.start : each.end], 30) for each in doubles)
            yield Hit(doubles[0].start, end, f"words come twice: {shown}")
            cluster = {}


def _is_data_word(word: str) -> bool:
    return word in VALUES or bool(_NO_WORD.fullmatch(word))


def _is_one_letter_word(scan: Scan, double: DoubledWords) -> bool:
    """Where a sentence goes on after them, "a" and "I" are no variables."""
    return bool(_ONE_LETTER_WORD.match(scan.text, double.end - 2))


def _in_identifier(scan: Scan, double: DoubledWords) -> bool:
    """Such as base64, or a DNA sequence."""
    text = scan.text[double.start : double.end]
    is_plain_word = text[1:].islower() and not scan.text.endswith(_CODE_BEFORE, 0, double.start)
    return " " not in text and not (is_plain_word and len(double.said) > 3)


def _in_columns(scan: Scan, double: DoubledWords) -> bool:
    """A row of a table without borders: short, with a row of as many cells beside it."""
    left, right = scan.line_around(double.start, double.end)
    cells = (left + scan.text[double.start : double.end] + right).lower().split()
    rows = [line.lower().split() for line in scan.lines_beside(double.start, double.end)]
    return len(set(cells)) <= 4 and any(
        len(row) == len(cells) and double.said in row and row != cells for row in rows
    )


def _is_accidental(scan: Scan, double: DoubledWords) -> bool:
    if (
        _is_data_word(double.said)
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


def drifting_loop(scan: Scan) -> Iterator[Hit]:
    """A few numbers, words or sentences recur in shifting order."""
    for stretch in _PROSE.finditer(scan.text):
        if stretch[0].count(" ") >= _NUMBER_WINDOW - 1 and (found := _few_words(scan, stretch)):
            yield found
    if found := _few_sentences(scan):
        yield found


def _few_words(scan: Scan, stretch: re.Match[str]) -> Hit | None:
    words = [word.strip(".,;:!?") for word in stretch[0].lower().split()]
    spans: list[tuple[int, int]] = []
    for size in (_NUMBER_WINDOW, *_WINDOWS):
        for first in _window_starts(len(words), size):
            window = words[first : first + size]
            if not _is_monotonous(window, scan.settings.min_distinct_words):
                continue
            spans = spans or [word.span() for word in _WORD.finditer(scan.text, *stretch.span())]
            start, end = spans[first][0], spans[first + size - 1][1]
            if not _is_data(scan, window, start, end) and not _is_intended(scan, window):
                shown = quote(scan.text[start:end], 50)
                return Hit(start, end, f"{size} words, {len(set(window))} distinct: {shown}")
    return None


def _is_monotonous(window: list[str], min_distinct: int) -> bool:
    distinct = len(set(window))
    if len(window) == _NUMBER_WINDOW:
        return distinct < min_distinct and _circles_a_number(window)
    most = (min_distinct - 1) * (len(window) / 32) ** _HEAPS_EXPONENT
    return distinct <= most or (distinct <= 2 * most and _recycles_phrases(window))


def _circles_a_number(window: list[str]) -> bool:
    """Half of the words are one number, and the other numbers are made of much the same digits."""
    word, copies = Counter(window).most_common(1)[0]
    digits = set(filter(str.isdigit, "".join(window)))
    return word.isdigit() and 2 * copies >= len(window) and len(digits) <= 3


def _recycles_phrases(window: list[str]) -> bool:
    """Most runs of three words have been said before, and no figures tell the copies apart."""
    triples = set(zip(window, window[1:], window[2:], strict=False))
    return len(triples) <= _NEW_PHRASES * len(window) and not any(map(is_value, window))


def _window_starts(count: int, size: int) -> list[int]:
    return [*range(0, count - size, size // 2), count - size] if count >= size else []


def _is_data(scan: Scan, window: list[str], start: int, end: int) -> bool:
    """Readings, bits, notes, coin tosses or a drawing: few symbols, in a regular layout."""
    text = scan.text[start:end]
    body = window[3:]  # a label may stand before them
    commonest = Counter(body).most_common(1)[0][1] / len(body)
    if len(set(map(len, body))) == 1 and (len(body[0]) <= 2 or commonest < 0.75):
        return True
    is_drawing = sum(not any(map(str.isalnum, word)) for word in body) > len(body) / 3
    if (is_drawing and " , " not in text) or text.count("  ") >= len(body) / 2:
        return True
    is_list = text.count(",") >= len(body) - 1
    if only_values(" ".join(body)):
        is_set_out = in_brackets(scan, start) or in_grid(scan, start, end)
        return is_list or is_set_out or commonest < 0.4 or '="' in scan.line_around(start, end)[0]
    return is_list or in_css_value(scan, start) or in_css_value(scan, end)


def _is_intended(scan: Scan, window: list[str]) -> bool:
    if EXCLAIMED.issuperset(window[3:-3]) and len(window) == _WINDOWS[0]:
        return True
    word, copies = Counter(window).most_common(1)[0]
    return scan.requested.allows(word, copies)


def _few_sentences(scan: Scan) -> Hit | None:
    sentences = _SENTENCE.findall(scan.text)
    for first in _window_starts(len(sentences), _SENTENCES):
        window = sentences[first : first + _SENTENCES]
        distinct = set(window)
        if 1 < len(distinct) <= _FEW_SENTENCES and all(map(_is_prose, distinct)):
            found = list(_SENTENCE.finditer(scan.text))[first : first + _SENTENCES]
            message = f"{_SENTENCES} sentences, {len(distinct)} distinct: {quote(window[0], 50)}"
            return Hit(found[0].start(), found[-1].end(), message)
    return None


def _is_prose(sentence: str) -> bool:
    words = [word for word in sentence.split() if word.isalpha()]
    return len(words) >= 3 and not _SYNTAX.search(sentence) and not only_values(sentence)
