"""Context-free grammars, as rules that refer to each other: what they match, and how they nest.

A text matches if it has any derivation. A back end with a greedy lexer, as llguidance has, may
allow less than that but never more, so no healthy lane writes what is refused here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from laneproof.definitions.grammar_problems import MAX_UNROLLED_CHARS
from laneproof.grammar.automaton import Nfa, Symbol, holds
from laneproof.grammar.limits import TooComplex, check_time
from laneproof.grammar.syntax import (
    EMPTY,
    Chars,
    Choice,
    Concat,
    Node,
    Repeat,
    choice,
    concat,
    repeat,
)


@dataclass(frozen=True, eq=False)
class Reference(Chars):
    """A leaf that reads no character. `written` is the name of a rule."""


@dataclass(eq=False)
class _Call:
    """One use of a rule from one place in the text, shared by all who wait for it."""

    callers: list["_Item"] = field(default_factory=list)
    ended_at: int = -1


_Item = tuple[int, _Call]
_Context = tuple[str, str]
"""The text to the left and to the right of a rule."""


@dataclass(frozen=True)
class Recursion:
    rule: str
    outer: _Context
    turn: _Context
    innermost: str

    def nested(self, turns: int) -> str:
        left, right = self.turn
        return self.outer[0] + left * turns + self.innermost + right * turns + self.outer[1]


@dataclass(frozen=True, eq=False)
class Rules:
    start: str
    bodies: Mapping[str, Node]

    def read(self, text: str) -> tuple[int, bool]:
        """How much of `text` begins a match, and whether all of it is one. Earley's method."""
        whole = _Call()
        items = [(self._entries[self.start], whole)]
        for at, char in enumerate(text):
            check_time()
            readers = self._readers(items, at)
            items = [(to, call) for chars, to, call in readers if holds(chars.ranges, char)]
            if not items:
                return at, False
        self._readers(items, len(text))
        return len(text), whole.ended_at == len(text)

    def _readers(self, items: list[_Item], at: int) -> list[tuple[Chars, int, _Call]]:
        """Follow all that reads nothing, up to the characters that may come next."""
        seen, calls, readers = set(), dict[str, _Call](), []
        while items:
            if (item := items.pop()) in seen:
                continue
            seen.add(item)
            number, call = item
            chars, following = (position := self._nfa.positions[number]).chars, position.following
            if not following:
                call.ended_at = at
                items += call.callers
            elif chars is None:
                items += [(to, call) for to in following]
            elif not isinstance(chars, Reference):
                readers.append((chars, following[0], call))
            elif following[0] < len(self.bodies):  # a tail call, which else makes lists quadratic
                items.append((self._entries[chars.written], call))
            else:
                inner = calls.setdefault(chars.written, _Call())
                inner.callers.append((following[0], call))
                items.append((self._entries[chars.written], inner))
                items += inner.callers[-1:] if inner.ended_at == at else []
        return readers

    @cached_property
    def _nfa(self) -> Nfa:
        return Nfa([*self.bodies.values()])

    @cached_property
    def _entries(self) -> dict[str, int]:
        return dict(zip(self.bodies, self._nfa.entries, strict=True))

    def unrolled(self, turns: int) -> Node:
        """The matches in which no rule stands inside itself more than `turns` times."""

        @cache
        def inlined(node: Node, above: tuple[str, ...]) -> Node | None:
            check_time()
            match node:
                case Reference(_, name):
                    if above.count(name) > turns:
                        return None
                    path = tuple(sorted((*above, name))) if name in self._cycles else above
                    return inlined(self.bodies[name], path)
                case Chars():
                    return node
                case Concat(parts):
                    found = [inlined(part, above) for part in parts]
                    return None if None in found else concat(filter(None, found))
                case Choice(options):
                    found = [inlined(option, above) for option in options]
                    return choice(filter(None, found)) if any(found) else None
                case Repeat(body, least, most):
                    inner = inlined(body, above)
                    return repeat(inner, least, most) if inner else None if least else EMPTY

        tree = inlined(Reference((), self.start), ())
        assert tree is not None, "every rule can end"
        return tree

    @property
    def is_regular(self) -> bool:
        """No rule stands inside itself, so `unrolled` is exact."""
        return not self._cycles

    @cached_property
    def recursion(self) -> Recursion | None:
        """A way to nest without end."""
        outer = {**self._contexts(self.start), self.start: ("", "")}
        found = (
            Recursion(name, outer[name], turn, self.shortest[name])
            for name, turn in self._cycles.items()
        )
        return max(found, key=lambda recursion: any(recursion.turn), default=None)

    @cached_property
    def _cycles(self) -> dict[str, _Context]:
        used = dict.fromkeys([self.start, *self._contexts(self.start)])
        return {name: turn for name in used if (turn := self._contexts(name).get(name))}

    def _contexts(self, top: str) -> dict[str, _Context]:
        """For each rule that can stand inside `top`, what may stand around it there."""
        found: dict[str, _Context] = {}
        pending = [(top, "", "")]
        for name, left, right in pending:
            check_time()
            for inner, before, after in self._uses[name]:
                if inner not in found:
                    found[inner] = (left + before, after + right)
                    pending.append((inner, *found[inner]))
        return found

    @cached_property
    def _uses(self) -> dict[str, list[tuple[str, str, str]]]:
        return {name: [*self._uses_in(body)] for name, body in self.bodies.items()}

    def _uses_in(self, node: Node) -> Iterator[tuple[str, str, str]]:
        match node:
            case Reference(_, name):
                yield name, "", ""
            case Concat(parts):
                texts = [_shortest(part, self.shortest) or "" for part in parts]
                for at, part in enumerate(parts):
                    for name, left, right in self._uses_in(part):
                        yield name, "".join(texts[:at]) + left, right + "".join(texts[at + 1 :])
            case Choice(options):
                yield from (use for option in options for use in self._uses_in(option))
            case Repeat(body, least, _):
                rest = (_shortest(body, self.shortest) or "") * (least - 1)
                yield from ((name, left, right + rest) for name, left, right in self._uses_in(body))

    @cached_property
    def shortest(self) -> dict[str, str]:
        """A short match of each rule that can end."""
        known: dict[str, str] = {}
        while fresh := {
            name: text
            for name, body in self.bodies.items()
            if name not in known and (text := _shortest(body, known)) is not None
        }:
            known |= fresh
        return known


def _shortest(node: Node, known: Mapping[str, str]) -> str | None:
    match node:
        case Reference(_, name):
            return known.get(name)
        case Chars(ranges):
            return Symbol(ranges).char
        case Concat(parts):
            texts = [_shortest(part, known) for part in parts]
            return None if None in texts else _bounded("".join(filter(None, texts)))
        case Choice(options):
            texts = [_shortest(option, known) for option in options]
            return min((text for text in texts if text is not None), key=len, default=None)
        case Repeat(body, least, _):
            text = _shortest(body, known) if least else ""
            return text and _bounded(text, least)


def _bounded(text: str, copies: int = 1) -> str:
    if len(text) * copies > MAX_UNROLLED_CHARS:
        raise TooComplex(f"a rule's shortest match is over {MAX_UNROLLED_CHARS:,} characters long")
    return text * copies
