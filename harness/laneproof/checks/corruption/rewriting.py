"""Text with parts replaced, that still knows where each character came from."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable


class Rewritten:
    def __init__(
        self,
        source: str,
        matches: Iterable[re.Match[str]] = (),
        replacement: Callable[[str], str] = str,
    ) -> None:
        pieces = []
        # Pairs of places, here and in the source, from which on the two texts agree.
        self._here, self._there = [0], [0]
        for match in matches:
            piece = source[self._there[-1] : match.start()] + replacement(match[0])
            pieces.append(piece)
            self._here.append(self._here[-1] + len(piece))
            self._there.append(match.end())
        self.text = "".join(pieces) + source[self._there[-1] :]

    def origin(self, index: int) -> int:
        nearest = bisect_right(self._here, index) - 1
        return self._there[nearest] + index - self._here[nearest]

    def place_of(self, origin: int) -> int:
        nearest = bisect_right(self._there, origin) - 1
        return self._here[nearest] + origin - self._there[nearest]
