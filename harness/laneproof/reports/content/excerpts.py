"""Long text cut down to its marked places, so that no output can swell a report."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from laneproof.printable import plural
from laneproof.reports.document import Piece

_WHOLE_UP_TO, _AROUND_A_MARK = 1600, 240
_MOST_CHARACTERS, _MOST_PIECES = 4000, 300


def excerpt(pieces: Iterable[Piece]) -> list[Piece]:
    """Every cut is shown as a gap that says how much is missing."""
    joined = list(_joined(pieces))
    total = sum(len(piece.text) for piece in joined)
    if total <= _WHOLE_UP_TO and len(joined) <= _MOST_PIECES:
        return joined
    reach = _AROUND_A_MARK if len(joined) > 2 else _WHOLE_UP_TO // 2
    kept: list[Piece] = []
    room = _MOST_CHARACTERS
    for piece in joined:
        if room <= 0 or len(kept) >= _MOST_PIECES:
            return [*kept, _gap(total)]
        kept += _shortened(piece, reach)
        room -= min(len(piece.text), 2 * reach)
        total -= len(piece.text)
    return kept


def some_of(shown: int, count: int, noun: str) -> str:
    return plural(count, noun) if shown == count else f"{shown} of {plural(count, noun)}"


def _joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    filled = (piece for piece in pieces if piece.text or piece.tip)
    for is_plain, group in groupby(filled, lambda piece: piece.style == "plain"):
        if is_plain:
            yield Piece("".join(piece.text for piece in group))
        else:
            yield from group


def _shortened(piece: Piece, reach: int) -> list[Piece]:
    text = piece.text
    if len(text) <= 3 * reach:
        return [piece]
    start, end = replace(piece, text=text[:reach]), replace(piece, text=text[-reach:])
    return [start, _gap(len(text) - 2 * reach), end]


def _gap(characters: int) -> Piece:
    return Piece(f"{plural(characters, 'character')} left out", "gap")
