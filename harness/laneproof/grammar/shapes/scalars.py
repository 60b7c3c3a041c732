"""The numbers and strings of a shape, and their text as JSON.

Numbers are exact fractions and strings are automata. JSON is written with one space after each
colon and comma, and no needless escape.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import count
from typing import Self

from laneproof.grammar.automaton import EVERYTHING, Automaton
from laneproof.grammar.costs import CostedText, joined
from laneproof.grammar.limits import TooComplex
from laneproof.grammar.shapes.document import Shape
from laneproof.grammar.syntax import Chars, concat, parse, repeat

_DECIMALS = Context(prec=5000)

Bound = tuple[Fraction, bool]
"""A lower bound, and whether it is itself excluded. Of two, the greater is the tighter."""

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

MAX_CHARS = 1_000_000

_UNSPACED = re.compile(r'"(?:\\.|[^"\\])*+"|[^" ]+')


@dataclass(frozen=True)
class NumberRange:
    low: Bound | None
    negated_high: Bound | None
    step: Fraction | None

    @classmethod
    def of(cls, shape: Shape) -> Self:
        steps = [Fraction(str(step)) for step in shape.all("multipleOf")]
        steps += [Fraction(1)] if shape.type == "integer" else []
        common = Fraction(
            math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)) or 1
        )
        low, high = _bound(shape, "Minimum", 1), _bound(shape, "Maximum", -1)
        return cls(low, high, common if steps else None)

    def grid(self) -> tuple[Fraction, int | None, int | None]:
        """A step, and its first and last multiple in range: the coarsest that has any."""
        for step in [self.step] if self.step else (Fraction(1, 10**n) for n in range(400)):
            first, negated_last = _first(self.low, step), _first(self.negated_high, step)
            last = negated_last and -negated_last
            if first is None or last is None or first <= last:
                break
        return step, first, last

    def values(self) -> Iterator[Fraction]:
        """From the one nearest to zero, outwards."""
        step, first, last = self.grid()
        low, high = -math.inf if first is None else first, math.inf if last is None else last
        start = int(min(max(0, low), high))
        for away in count():
            near = [n for n in dict.fromkeys([start + away, start - away]) if low <= n <= high]
            if not near:
                return
            yield from (n * step for n in near)

    def ends(self) -> list[Fraction]:
        step, first, last = self.grid()
        return [n * step for n in (first, last) if n is not None]


def written(number: Fraction) -> str:
    return f"{_DECIMALS.divide(Decimal(number.numerator), Decimal(number.denominator)):f}"


def _bound(shape: Shape, name: str, sign: int) -> Bound | None:
    bounds = []
    for part in shape.parts:
        plain, exclusive = part.keywords.get(name.lower()), part.keywords.get(f"exclusive{name}")
        if plain is not None:
            bounds.append((sign * Fraction(str(plain)), exclusive is True))  # a flag up to draft 4
        if exclusive is not None and not isinstance(exclusive, bool):
            bounds.append((sign * Fraction(str(exclusive)), True))
    return max(bounds, default=None)


def _first(bound: Bound | None, step: Fraction) -> int | None:
    if bound is None:
        return None
    return math.floor(bound[0] / step) + 1 if bound[1] else math.ceil(bound[0] / step)


def patterns_of(shape: Shape) -> list[str]:
    """Its own patterns or, failing those, what stands for its format."""
    return shape.all("pattern") or _format_of(shape)


def _format_of(shape: Shape) -> list[str]:
    return [f"^(?:{_FORMATS[name]})$" for name in shape.all("format") if name in _FORMATS][:1]


def automaton_of(shape: Shape) -> Automaton:
    return searching(tuple(patterns_of(shape)), shape.least, shape.most)


def preferred_automaton(shape: Shape) -> Automaton:
    """Of strings that fit the format too, if any is known: a pattern alone offers 0000-00-00."""
    both = searching((*shape.all("pattern"), *_format_of(shape)), shape.least, shape.most)
    return automaton_of(shape) if both.is_empty else both


@lru_cache(maxsize=256)
def searching(patterns: tuple[str, ...], least: int = 0, most: int | None = None) -> Automaton:
    """Of the strings of that length in which every pattern is found."""
    anything = repeat(_ANY, 0, None)
    trees = [concat([anything, parse(p, keep_anchors=True), anything]) for p in patterns]
    return Automaton([*trees, repeat(_ANY, least, most)])


def check_size(chars: int) -> None:
    if chars > MAX_CHARS:
        raise TooComplex(f"a value here is longer than the limit of {MAX_CHARS:,} characters")


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def escaped(text: str) -> str:
    return dumps(text)[1:-1]


def string_of(content: CostedText | str) -> CostedText:
    """A plain string is free."""
    if isinstance(content, str):
        return joined(['"', CostedText.free(escaped(content)), '"'])
    pairs = zip(content.text, content.forced, strict=True)
    forced = b"".join(bytes([flag]) * len(escaped(char)) for char, flag in pairs)
    return joined(['"', CostedText(escaped(content.text), forced), '"'])


def array_of(items: Iterable[CostedText]) -> CostedText:
    return _bracketed("[", items, "]")


def object_of(members: Mapping[str, CostedText]) -> CostedText:
    return _bracketed("{", (joined([f"{dumps(k)}: ", value]) for k, value in members.items()), "}")


def compact(value: CostedText) -> CostedText:
    spans = (slice(*found.span()) for found in _UNSPACED.finditer(value.text))
    return joined(CostedText(value.text[span], value.forced[span]) for span in spans)


def _bracketed(opening: str, entries: Iterable[CostedText], closing: str) -> CostedText:
    pieces: list[CostedText | str] = []
    size = 0
    for entry in entries:
        check_size(size := size + len(entry))
        pieces += [", ", entry] if pieces else [entry]
    return joined([opening, *pieces, closing])
