"""The strings of a shape, as an automaton."""

from functools import lru_cache

from laneproof.grammar.automata.alphabet import EVERYTHING
from laneproof.grammar.automata.automaton import Automaton
from laneproof.grammar.shapes.shape import Shape
from laneproof.grammar.syntax import parse
from laneproof.grammar.tree import Chars, concat, repeat

_ANY = Chars(EVERYTHING)
_DATE = "[12][0-9]{3}-(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])"
_TIME = r"[01][0-9]:[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?(?:Z|[+-]0[0-9]:00)"
_EMAIL = r"[a-z]+@[a-z]\.[a-z]{2}"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": "P[0-9]+D",
    "uuid": "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "ipv4": r"(?:1[0-9]{2}|[0-9])(?:\.(?:1[0-9]{2}|[0-9])){3}",
    "ipv6": r"(?:[0-9a-f]{1,4}:){6}(?:[0-9a-f]{1,4}:[0-9a-f]{1,4}|1[0-9]{2}(?:\.1[0-9]{2}){3})",
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "uri": "[a-z]:[a-z]+",
}
"""Valid strings of each format, the longest among them."""


def patterns_of(shape: Shape) -> list[str]:
    """Its own patterns or, failing those, what stands for its format."""
    return shape.all("pattern") or _format_of(shape)


def _format_of(shape: Shape) -> list[str]:
    return [f"^(?:{_FORMATS[name]})$" for name in shape.all("format") if name in _FORMATS][:1]


def automaton_of(shape: Shape) -> Automaton:
    return searching(tuple(patterns_of(shape)), shape.least, shape.most)


def likeliest(shape: Shape) -> Automaton:
    """Of strings that fit the format too, if any is known: a pattern alone offers 0000-00-00."""
    both = searching((*shape.all("pattern"), *_format_of(shape)), shape.least, shape.most)
    return automaton_of(shape) if both.is_empty else both


@lru_cache(maxsize=256)
def searching(patterns: tuple[str, ...], least: int = 0, most: int | None = None) -> Automaton:
    """Of the strings of that length in which every pattern is found."""
    anything = repeat(_ANY, 0, None)
    trees = [concat([anything, parse(p, keep_anchors=True), anything]) for p in patterns]
    return Automaton([*trees, repeat(_ANY, least, most)])
