"""Finding words that are said again at once."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Of scripts that set spaces. Ranges, and lower case only: \w and IGNORECASE are five times slower.
_LETTERS = "a-zß-öø-\u0dff\u10d0-\u1fff\uac00-\ud7a3"
_WORD = f"[{_LETTERS}][{_LETTERS}'’-]*+"
_START, _END = f"[^{_LETTERS}'’-]", f"(?![{_LETTERS}])"
_SPACED = re.compile(rf"{_START}['’]?({_WORD}) (?:\1{_END}(?: \1{_END})*+|({_WORD}) \1 \2{_END})")
_MAYBE_GLUED = re.compile(rf"[^{_LETTERS}](?=([{_LETTERS}]{{3}})[{_LETTERS}]{{0,17}}\1)(\w++)")


class Double(NamedTuple):
    start: int
    end: int
    said: str
    """A word or two, in lower case."""
    copies: int


def doubles_in(text: str) -> list[Double]:
    # "İ" is the one letter whose lower case is longer, which would shift every position.
    folded = "\n" + text.replace("İ", "i").lower()
    return sorted([*_spaced(folded), *_glued(folded)])


def _spaced(folded: str) -> Iterator[Double]:
    for found in _SPACED.finditer(folded):
        said = " ".join(filter(None, found.groups()))
        start, end = found.start(1) - 1, found.end() - 1
        yield Double(start, end, said, (end - start + 1) // (len(said) + 1))


def _glued(folded: str) -> Iterator[Double]:
    for found in _MAYBE_GLUED.finditer(folded):
        word = found[2]
        period = (word + word).find(word, 1)
        if 3 <= period < len(word):
            yield Double(found.start(), found.end() - 1, word[:period], len(word) // period)
