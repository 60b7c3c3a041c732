"""Trees unrolled into one nondeterministic automaton."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

from laneproof.grammar.limits import MAX_STATES, TooComplex
from laneproof.grammar.tree import END, START, Chars, Choice, Concat, Node, Repeat

_MAX_POSITIONS = 10 * MAX_STATES


@dataclass(slots=True)
class Position:
    """Reads one of `chars`, or nothing, on the way to any of `following`."""

    chars: Chars | None
    following: list[int]
    families: list[tuple[int, int]] = field(default_factory=list)
    """Shared with the same position in the other optional copies of a repeat."""


class Nfa:
    """It accepts where every tree does. Tree number n ends at position n."""

    def __init__(self, trees: Sequence[Node]) -> None:
        self.positions = [Position(None, []) for _ in trees]
        self._families = count()
        self._ends = set(range(len(trees)))
        self.entries = [self._build(tree, end) for end, tree in enumerate(trees)]

    def settle(self, numbers: Iterable[int], *, at_start: bool) -> tuple[tuple[int, ...], bool]:
        """The positions that can read next, and whether the text may end here."""
        anchors = [START] if at_start else []
        reached = self._reach(numbers, anchors)
        may_end = self._ends <= self._reach(reached, [*anchors, END])
        # The copy with the most repeats left accepts all that its family does. Keeping only it
        # spares .{1,99},.{1,99} a state for every way to place the commas.
        readers: list[int] = []
        seen: set[tuple[int, int]] = set()
        for number in sorted(reached, reverse=True):
            position = self.positions[number]
            if position.chars and position.chars.ranges and seen.isdisjoint(position.families):
                readers.append(number)
            seen.update(position.families)
        return tuple(readers), may_end

    def _reach(self, numbers: Iterable[int], anchors: list[Chars]) -> set[int]:
        reached = set(numbers)
        pending = [*reached]
        while pending:
            position = self.positions[pending.pop()]
            if position.chars is None or position.chars in anchors:
                fresh = [number for number in position.following if number not in reached]
                reached.update(fresh)
                pending += fresh
        return reached

    def _build(self, node: Node, then: int) -> int:
        """Back to front, so that each part is told where it leads."""
        match node:
            case Chars():
                return self._add(node, [then])
            case Concat(parts):
                for part in reversed(parts):
                    then = self._build(part, then)
                return then
            case Choice(options):
                return self._add(None, [self._build(option, then) for option in options])
            case Repeat(body, least, most):
                if most is None:
                    then = self._add(None, [then])
                    self.positions[then].following.append(self._build(body, then))
                else:
                    then = self._optional_copies(body, most - least, then)
                for _ in range(least):
                    then = self._build(body, then)
                return then

    def _optional_copies(self, body: Node, copies: int, then: int) -> int:
        entry, family = then, next(self._families)
        for _ in range(copies):
            first = len(self.positions)
            entry = self._add(None, [self._build(body, entry), then])
            for offset, position in enumerate(self.positions[first:]):
                position.families.append((family, offset))
        return entry

    def _add(self, chars: Chars | None, following: list[int]) -> int:
        if len(self.positions) >= _MAX_POSITIONS:
            raise explosion()
        self.positions.append(Position(chars, following))
        return len(self.positions) - 1


def explosion() -> TooComplex:
    return TooComplex(
        f"the automaton outgrows the limit of {MAX_STATES:,} states; lower the counts, or keep "
        "a repeat from matching what follows it, as [ab]* does in [ab]*a[ab]{20}"
    )
