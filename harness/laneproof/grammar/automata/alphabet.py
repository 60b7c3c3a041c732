"""Unicode, cut into the few groups of characters that some patterns can tell apart."""

import string
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import pairwise

from laneproof.grammar.charsets import matched_by
from laneproof.grammar.tree import Ranges

EVERYTHING: Ranges = ((0, 0xD7FF), (0xE000, sys.maxunicode))

# Witnesses are spelled with the earliest of these that will do.
_READABLE = "".join(
    dict.fromkeys(f"{string.ascii_letters}{string.digits} '.,-{string.punctuation}\n\téя٤仓😀𠀀𝟎")
)


class Kind(Enum):
    SPACE = r"\s"
    DELIMITER = r'[<>"()\[\]{}:=|,;]'
    MARK = r"[\p{P}\p{Sm}\p{Sc}\p{Sk}\p{Cf}\u2500-\u257f]"  # the range draws boxes
    DIGIT = r"\d"
    OTHER = r"[\s\S]"


def holds(ranges: Ranges, char: str) -> bool:
    at = bisect_right(ranges, (ord(char), sys.maxunicode))
    return at > 0 and ord(char) <= ranges[at - 1][1]


@dataclass(frozen=True, eq=False)
class Symbol:
    """Characters that no pattern of the alphabet tells apart."""

    ranges: Ranges

    def chars(self) -> Iterator[str]:
        """All of them, the most readable first."""
        yield from (char for char in _READABLE if holds(self.ranges, char))
        codes = (code for first, last in self.ranges for code in range(first, last + 1))
        yield from (char for char in map(chr, codes) if char not in _READABLE)

    @cached_property
    def char(self) -> str:
        return next(self.chars())

    @cached_property
    def samples(self) -> list[str]:
        """A few of them, one of the longest in UTF-8 and in JSON among them."""
        known = [char for char in _READABLE if holds(self.ranges, char)]
        return [*known, *map(chr, self.ranges[-1])]

    @cached_property
    def size(self) -> int:
        return sum(last - first + 1 for first, last in self.ranges)

    @cached_property
    def kind(self) -> Kind:
        return next(kind for kind in Kind if holds(matched_by(kind.value, ""), self.char))

    @cached_property
    def rank(self) -> int:
        return _READABLE.index(self.char) if self.char in _READABLE else 256 + ord(self.char)


class Alphabet:
    def __init__(self, sets: Iterable[Ranges]) -> None:
        changes: defaultdict[int, int] = defaultdict(int)
        for bit, ranges in enumerate({*sets, *(matched_by(kind.value, "") for kind in Kind)}):
            for first, last in ranges:
                changes[first] ^= 1 << bit
                changes[last + 1] ^= 1 << bit
        groups: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        inside = 0
        for first, after in pairwise(sorted(changes)):
            if inside := inside ^ changes[first]:
                groups[inside].append((first, after - 1))
        self.symbols = sorted((Symbol(tuple(g)) for g in groups.values()), key=lambda s: s.rank)
        self._at = {first: symbol for symbol in self.symbols for first, _ in symbol.ranges}
        self._firsts = sorted(self._at)

    def symbol_of(self, char: str) -> Symbol:
        return self._at[self._firsts[bisect_right(self._firsts, ord(char)) - 1]]

    def within(self, ranges: Ranges) -> set[Symbol]:
        """`ranges` is one of the sets that the alphabet was made from."""
        firsts = self._firsts
        spans = (firsts[bisect_right(firsts, a) - 1 : bisect_right(firsts, b)] for a, b in ranges)
        return {self._at[first] for span in spans for first in span}
