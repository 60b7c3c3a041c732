"""Finding every stretch of text that is one unit over and over, however long the unit."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_SAME_AGAIN = re.compile(r"(.)\1")
_CHARACTER_STRIDE = 4
_SHORTEST_PROBE = 8
_SEPARATORS = " \t\r\n,;."


class Repeat(NamedTuple):
    start: int
    end: int
    unit: str
    """It begins wherever the repeat does, which may be inside a word or a tag."""

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def copies(self) -> int:
        whole, rest = divmod(self.length, len(self.unit))
        lacks_only_separator = rest > 0 and not self.unit[rest:].strip(_SEPARATORS)
        return whole + lacks_only_separator


def runs_in(text: str) -> Iterator[Repeat]:
    """Of one character. A run of under 8 may be missed."""
    end = 0
    for pair in _SAME_AGAIN.finditer(text[::_CHARACTER_STRIDE]):
        at = pair.start() * _CHARACTER_STRIDE
        if at >= end and text.startswith(pair[1] * (_CHARACTER_STRIDE + 1), at):
            run = _widened(text, at, period=1)
            end = run.end
            yield run


def repeats_in(text: str, least_copies: int) -> Iterator[Repeat]:
    """Of longer units, the shortest first. A repeat of under 36 characters may be missed."""
    size = _SHORTEST_PROBE
    while size * least_copies <= len(text) + 2:
        for repeat in _probe(text, size, stride=size * max(least_copies - 2, 1)):
            if repeat.copies >= least_copies:
                yield repeat
        size *= 2


def _probe(text: str, size: int, stride: int) -> Iterator[Repeat]:
    """Periods from `size` to twice that: does a sample of the text recur at such a distance?

    Samples thin out as periods grow, so all sizes together cost about twice the first.
    """
    reach = 3 * size - 1
    recurring = [
        at
        for at in range(0, len(text) - 2 * size + 1, stride)
        if text[at : at + size] in text[at + size : at + reach]
    ]
    shortest_new = 2 if size == _SHORTEST_PROBE else size
    end = 0
    for at in recurring:
        if at + size < end:
            continue
        again = text.find(text[at : at + size], at + size)
        block = text[at:again]
        if text.startswith(block, again):
            period = (block + block).find(block, 1)  # the block may be several units
            if period >= shortest_new:
                repeat = _widened(text, at, period)
                end = repeat.end
                yield repeat


def _widened(text: str, at: int, period: int) -> Repeat:
    start, end, step = at, at + period, 16
    while start and text[start - 1] == text[start - 1 + period]:
        start -= 1
    while step:  # by leaps, since a loop may be megabytes long
        if text.startswith(text[end - period : end - period + step], end):
            end += step
            step *= 2
        else:
            step //= 2
    return Repeat(start, end, text[start : start + period])
