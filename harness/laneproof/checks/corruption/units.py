"""What the unit of a repeat is made of."""

import re
from dataclasses import dataclass
from typing import Self

from laneproof.checks.corruption.vocabulary import is_value

_TAG = re.compile(r"</?[A-Za-z][^<>]*+>")
_WORD = re.compile(r"\w++(?:['’/.-]\w++)*+")
_CLAUSE = re.compile(r"[^\W\d_][\w'’-]*+(?:,? [\w'’-]++)*+")
# Chinese, Japanese and Thai set no spaces: about two characters make a word.
_UNSPACED_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}")
_SYNTAX = re.compile(r"""[<>{}\[\]()=|;\t]|"\s*+[,:]|',|,\S""")
_ENOUGH = 4000


@dataclass(frozen=True)
class Unit:
    text: str
    """Turned to begin at a tag or between words."""
    content: str
    """Without its tags."""
    words: list[str]
    """Without its tags and its numbers."""
    longest_clause: int
    """In words."""

    @classmethod
    def of(cls, unit: str) -> Self:
        turn = next((unit.find(mark) for mark in '<\n".,; ' if mark in unit), 0)
        text = (unit[turn:] + unit[:turn])[:_ENOUGH]
        content = _UNSPACED_WORD.sub(r"\g<0> ", _TAG.sub("\n", text))
        words = [word for word in _WORD.findall(content) if not is_value(word)]
        clause = max((len(clause.split()) for clause in _CLAUSE.findall(content)), default=0)
        return cls(text, content, words, min(clause, len(words)))

    @property
    def is_sentence(self) -> bool:
        return self.longest_clause >= 4

    @property
    def has_syntax(self) -> bool:
        """Of markup, code or data."""
        return bool(_SYNTAX.search(self.text + self.text[0]))

    @property
    def is_table_part(self) -> bool:
        return any(mark in self.text for mark in ("|", "<td", "<th", "\t"))
