"""Loops that are not exact: the same few words or sentences, in a shifting order."""

import re
from collections import Counter
from collections.abc import Iterator

from laneproof.checks.corruption.scan import Finding, Scan
from laneproof.checks.corruption.surroundings import in_brackets, in_css_value, in_grid, only_values
from laneproof.checks.corruption.vocabulary import EXCLAIMED, is_value
from laneproof.printable import quote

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


def drifting_loop(scan: Scan) -> Iterator[Finding]:
    for stretch in _PROSE.finditer(scan.text):
        if stretch[0].count(" ") >= _NUMBER_WINDOW - 1 and (found := _few_words(scan, stretch)):
            yield found
    if found := _few_sentences(scan):
        yield found


def _few_words(scan: Scan, stretch: re.Match[str]) -> Finding | None:
    words = [word.strip(".,;:!?") for word in stretch[0].lower().split()]
    spans: list[tuple[int, int]] = []
    for size in (_NUMBER_WINDOW, *_WINDOWS):
        for first in _window_starts(len(words), size):
            window = words[first : first + size]
            if not _is_monotonous(window, scan.settings.min_distinct_words):
                continue
            spans = spans or [word.span() for word in _WORD.finditer(scan.text, *stretch.span())]
            start, end = spans[first][0], spans[first + size - 1][1]
            if not _is_data(scan, window, start, end) and not _is_meant(scan, window):
                shown = quote(scan.text[start:end], 50)
                return Finding(start, end, f"{size} words, {len(set(window))} distinct: {shown}")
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


def _is_meant(scan: Scan, window: list[str]) -> bool:
    if EXCLAIMED.issuperset(window[3:-3]) and len(window) == _WINDOWS[0]:
        return True
    word, copies = Counter(window).most_common(1)[0]
    return scan.asked.allows(word, copies)


def _few_sentences(scan: Scan) -> Finding | None:
    sentences = _SENTENCE.findall(scan.text)
    for first in _window_starts(len(sentences), _SENTENCES):
        window = sentences[first : first + _SENTENCES]
        distinct = set(window)
        if 1 < len(distinct) <= _FEW_SENTENCES and all(map(_is_prose, distinct)):
            found = list(_SENTENCE.finditer(scan.text))[first : first + _SENTENCES]
            message = f"{_SENTENCES} sentences, {len(distinct)} distinct: {quote(window[0], 50)}"
            return Finding(found[0].start(), found[-1].end(), message)
    return None


def _is_prose(sentence: str) -> bool:
    words = [word for word in sentence.split() if word.isalpha()]
    return len(words) >= 3 and not _SYNTAX.search(sentence) and not only_values(sentence)
