"""JSON as laneproof counts it: one space after each colon and comma, and no needless escape."""

import json
import re
from collections.abc import Iterable, Mapping

from laneproof.grammar.limits import TooComplex
from laneproof.grammar.spelling import Spelling, joined

MAX_CHARS = 1_000_000

_UNSPACED = re.compile(r'"(?:\\.|[^"\\])*+"|[^" ]+')


def check_size(chars: int) -> None:
    if chars > MAX_CHARS:
        raise TooComplex(f"a value here is longer than the limit of {MAX_CHARS:,} characters")


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def escaped(text: str) -> str:
    return dumps(text)[1:-1]


def string_of(content: Spelling | str) -> Spelling:
    """A plain string is free."""
    if isinstance(content, str):
        return joined(['"', Spelling.free(escaped(content)), '"'])
    pairs = zip(content.text, content.forced, strict=True)
    forced = b"".join(bytes([flag]) * len(escaped(char)) for char, flag in pairs)
    return joined(['"', Spelling(escaped(content.text), forced), '"'])


def array_of(items: Iterable[Spelling]) -> Spelling:
    return _listed("[", items, "]")


def object_of(members: Mapping[str, Spelling]) -> Spelling:
    return _listed("{", (joined([f"{dumps(k)}: ", value]) for k, value in members.items()), "}")


def compact(value: Spelling) -> Spelling:
    spans = (slice(*found.span()) for found in _UNSPACED.finditer(value.text))
    return joined(Spelling(value.text[span], value.forced[span]) for span in spans)


def _listed(opening: str, entries: Iterable[Spelling], closing: str) -> Spelling:
    pieces: list[Spelling | str] = []
    size = 0
    for entry in entries:
        check_size(size := size + len(entry))
        pieces += [", ", entry] if pieces else [entry]
    return joined([opening, *pieces, closing])
