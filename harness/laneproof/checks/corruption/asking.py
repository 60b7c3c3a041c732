"""The repetition that a prompt asks for."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_NUMBER_WORDS = {
    word: number
    for number, word in enumerate(
        "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
    )
} | {"fifteen": 15, "twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "hundred": 100}
_DEMAND = re.compile(
    # All in a lookahead, so that "7 forty times" is read both ways.
    rf"\b(?=(?P<count>[0-9]{{1,9}}|{'|'.join(_NUMBER_WORDS)}) (?:\w++ )?"
    # "12 times 12" and "ten times faster" ask for no copies.
    r"(?:times\b(?! (?:\d|as\b|more\b|less\b|\w+er than\b))|copies\b"
    r"|(?P<of_items>lines|rows|items|entries)\b))"
)
_WORD = re.compile(r"[^\W\d_]+|\d+")
_TAG = re.compile(r"<[^<>]*>")
_ENDS_ITEM = re.compile(r'[\n<"]')
_NEARBY = 400
_MOST_DEMANDS = 16
_FEW_NUMBERS = 8  # among more, one would fit a loop by chance


class _Demand(NamedTuple):
    copies: int
    of_items: bool
    words: set[str]


@dataclass(frozen=True)
class Asked:
    prompt: str

    def allows(self, unit: str, copies: int) -> bool:
        """The prompt says "ten times" near the unit's words, or gives a bare run's exact length."""
        words = _WORD.findall(_TAG.sub(" ", unit).lower())
        is_bare = not any(map(str.isalpha, words))
        if is_bare and copies in self.numbers and len(self.numbers) <= _FEW_NUMBERS:
            return True
        return any(
            copies <= demand.copies
            and demand.words.issuperset(words)
            and (not demand.of_items or _ENDS_ITEM.search(unit))
            for demand in self._demands
        )

    @cached_property
    def numbers(self) -> set[int]:
        ungrouped = re.sub(r",(?=[0-9]{3}\b)", "", self.prompt)
        return set(map(int, re.findall(r"[0-9]{1,18}", ungrouped)))

    @cached_property
    def _demands(self) -> list[_Demand]:
        prompt = self.prompt.lower()
        demands = []
        for found in list(_DEMAND.finditer(prompt))[-_MOST_DEMANDS:]:
            count = found["count"]
            copies = int(count) if count.isdigit() else _NUMBER_WORDS[count]
            nearby = prompt[max(found.start() - _NEARBY, 0) : found.end() + _NEARBY]
            demands.append(_Demand(copies, bool(found["of_items"]), set(_WORD.findall(nearby))))
        return demands
