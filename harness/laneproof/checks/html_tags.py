"""A page's tags as they were written, with their positions, which no parser's tree keeps."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from laneproof.checks.web_words import OPTIONAL_END, VOID_ELEMENTS
from laneproof.records.validation import Failure, Rejection

MAX_DEPTH = 200
RAW_TEXT = ("script", "style", "textarea", "title", "xmp")

# Every closing mark is optional, so that a page without it is still read once only.
_TAG = re.compile(
    r"""<!--.*?(?:-->|\Z)"""
    r"""|<(/?)([a-zA-Z][^\s/>]*)(?:[^>=]+|=\s*(?:"[^"]*"?|'[^']*'?)?)*>?""",
    re.DOTALL,
)
_END_OF_RAW_TEXT = {name: re.compile(rf"</{name}|\Z", re.IGNORECASE) for name in RAW_TEXT}
# These need no end tag either, but they do nest where their parent is missing.
_ENDS_WITH_PARENT = {"rb", "rp", "rt", "rtc", "optgroup"}
_THEIR_PARENTS = {"ruby", "select"}
_NEVER_NESTED = VOID_ELEMENTS | (OPTIONAL_END - _ENDS_WITH_PARENT)


class WrittenTag(NamedTuple):
    name: str
    closes: bool
    start: int
    end: int


def tags(text: str) -> Iterator[WrittenTag]:
    position = 0
    while found := _TAG.search(text, position):
        position = found.end()
        if found[2]:
            tag = WrittenTag(found[2].lower(), bool(found[1]), found.start(), position)
            yield tag
            if tag.name in _END_OF_RAW_TEXT and not (tag.closes or found[0].endswith("/>")):
                end = _END_OF_RAW_TEXT[tag.name].search(text, position)
                position = end.start() if end else position


def refuse_deep(text: str) -> None:
    """HTML5 parsing takes time in the square of the depth, so this comes before it."""
    if text.count("<") <= MAX_DEPTH:
        return
    unclosed: list[str] = []
    for name, closes, start, end in tags(text):
        if closes:
            while unclosed and unclosed[-1] in _ENDS_WITH_PARENT and name in _THEIR_PARENTS:
                unclosed.pop()
            if name in unclosed:
                del unclosed[-1 - unclosed[::-1].index(name)]
        elif name not in _NEVER_NESTED and not (
            text[end - 2] == "/" and {"svg", "math"} & {name, *unclosed}
        ):
            unclosed.append(name)
        if len(unclosed) > MAX_DEPTH:
            message = f"elements are nested deeper than the limit of {MAX_DEPTH}"
            raise Rejection(Failure("too_deep", message, start))
