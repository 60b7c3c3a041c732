"""A page's tags as they were written, with their positions, which no parser's tree keeps."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from laneproof.checks.web_words import HTML_ELEMENTS, OPTIONAL_END, VOID_ELEMENTS
from laneproof.records.validation import Failure, Rejection

MAX_DEPTH = 200

# Every closing mark is optional, so that a page without it is still read once only.
_TAG = re.compile(
    r"""<!--.*?(?:-->|\Z)"""
    r"""|<(/?)([a-zA-Z][^\s/>]*)(?:[^>=]+|=\s*(?:"[^"]*"?|'[^']*'?)?)*>?""",
    re.DOTALL,
)
_END_OF_RAW_TEXT = {
    name: re.compile(rf"</{name}|\Z", re.IGNORECASE)
    for name in ("script", "style", "textarea", "title", "xmp")
}
_NEVER_NESTED = VOID_ELEMENTS | OPTIONAL_END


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
    unclosed: Counter[str] = Counter()
    depth = 0
    for name, closes, start, end in tags(text):
        if name in _NEVER_NESTED or (name not in HTML_ELEMENTS and text[end - 2] == "/"):
            continue
        step = -min(unclosed[name], 1) if closes else 1
        unclosed[name] += step
        depth += step
        if depth > MAX_DEPTH:
            message = f"elements are nested deeper than the limit of {MAX_DEPTH}"
            raise Rejection(Failure("too_deep", message, start))
