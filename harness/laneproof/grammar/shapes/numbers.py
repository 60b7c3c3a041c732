"""The numbers of a shape, in exact arithmetic."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from itertools import count
from typing import Self

from laneproof.grammar.shapes.shape import Shape

_DECIMALS = Context(prec=5000)

Bound = tuple[Fraction, bool]
"""A lower bound, and whether it is itself excluded. Of two, the greater is the tighter."""


@dataclass(frozen=True)
class Numbers:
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
