"""A text that knows which of its characters the grammar forces, and so what it can cost."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Self

Count = Callable[[str], int]
"""The tokens in a text."""


def count_bytes(text: str) -> int:
    return len(text.encode())


@dataclass(frozen=True)
class Spelling:
    text: str
    forced: bytes
    """One or zero for each character."""

    @classmethod
    def fixed(cls, text: str) -> Self:
        return cls(text, b"\1" * len(text))

    @classmethod
    def free(cls, text: str) -> Self:
        return cls(text, bytes(len(text)))

    def __len__(self) -> int:
        return len(self.text)

    def __bool__(self) -> bool:
        return True

    def cost(self, count: Count) -> int:
        """Forced text is tokenized normally. The rest a model may spell a byte at a time."""
        total = at = 0
        for forced, run in groupby(self.forced):
            end = at + len([*run])
            total += (count if forced else count_bytes)(self.text[at:end])
            at = end
        return total


def joined(parts: Iterable[Spelling | str]) -> Spelling:
    """A plain string is forced."""
    spelled = [Spelling.fixed(part) if isinstance(part, str) else part for part in parts]
    return Spelling("".join(s.text for s in spelled), b"".join(s.forced for s in spelled))
