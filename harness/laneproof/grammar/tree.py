"""A regular language as a tree: character sets, sequences, choices and repeats, and nothing else.

Nodes compare by identity, so that work on a shared subtree can be cached at no cost.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

Ranges = tuple[tuple[int, int], ...]
"""First and last code points: in order, apart from each other, and never a surrogate."""


@dataclass(frozen=True, eq=False)
class Chars:
    ranges: Ranges
    written: str = ""
    nullable = False


@dataclass(frozen=True, eq=False)
class Concat:
    parts: tuple["Node", ...]

    @cached_property
    def nullable(self) -> bool:
        return all(part.nullable for part in self.parts)


@dataclass(frozen=True, eq=False)
class Choice:
    options: tuple["Node", ...]

    @cached_property
    def nullable(self) -> bool:
        return any(option.nullable for option in self.options)


@dataclass(frozen=True, eq=False)
class Repeat:
    body: "Node"
    least: int
    most: int | None

    @cached_property
    def nullable(self) -> bool:
        return self.least == 0 or self.body.nullable


Node = Chars | Concat | Choice | Repeat

EMPTY = Concat(())
"""The only node that matches just the empty string, in a tree made by the functions below."""

START, END = Chars((), "^"), Chars((), "$")
"""Anchors, which only the tree of a search holds."""


def concat(parts: Iterable[Node]) -> Node:
    flat = [item for part in parts for item in (part.parts if isinstance(part, Concat) else [part])]
    return Concat(tuple(flat)) if len(flat) > 1 else flat[0] if flat else EMPTY


def choice(options: Iterable[Node]) -> Node:
    distinct = tuple(dict.fromkeys(options))
    return Choice(distinct) if len(distinct) > 1 else distinct[0]


def repeat(body: Node, least: int, most: int | None) -> Node:
    if body is EMPTY or most == 0:
        return EMPTY
    return body if least == most == 1 else Repeat(body, least, most)
