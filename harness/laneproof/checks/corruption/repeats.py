"""Finding repeated units and doubled words in a text, and the copies that a prompt asks for.

Nothing here decides that a repetition is a failure; `loops` and `word_loops` do.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

_SAME_AGAIN = re.compile(r"(.)\1")
_CHARACTER_STRIDE = 4
_SHORTEST_PROBE = 8
_SEPARATORS = " \t\r\n,;."

# Of scripts that set spaces. Ranges, and lower case only: \w and IGNORECASE are five times slower.
_LETTERS = "a-zß-öø-\u0dff\u10d0-\u1fff\uac00-\ud7a3"
_LOWER_WORD = f"[{_LETTERS}][{_LETTERS}'’-]*+"
_START, _END = f"[^{_LETTERS}'’-]", f"(?![{_LETTERS}])"
_SPACED = re.compile(
    rf"{_START}['’]?({_LOWER_WORD}) (?:\1{_END}(?: \1{_END})*+|({_LOWER_WORD}) \1 \2{_END})"
)
_MAYBE_GLUED = re.compile(rf"[^{_LETTERS}](?=([{_LETTERS}]{{3}})[{_LETTERS}]{{0,17}}\1)(\w++)")

_TAG = re.compile(r"</?[A-Za-z][^<>]*+>")
_WORD = re.compile(r"\w++(?:['’/.-]\w++)*+")
_CLAUSE = re.compile(r"[^\W\d_][\w'’-]*+(?:,? [\w'’-]++)*+")
# Chinese, Japanese and Thai set no spaces: about two characters make a word.
_UNSPACED_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}")
_SYNTAX = re.compile(r"""[<>{}\[\]()=|;\t]|"\s*+[,:]|',|,\S""")
_MAX_UNIT_CHARS = 4000

_NUMBER = re.compile(r"[-+#]?\.?\d[\w.%+-]*")

_NUMBER_WORDS = {
    word: number
    for number, word in enumerate(
        "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
    )
} | {"fifteen": 15, "twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "hundred": 100}
_REQUESTED_COUNT = re.compile(
    # All in a lookahead, so that "7 forty times" is read both ways.
    rf"\b(?=(?P<count>[0-9]{{1,9}}|{'|'.join(_NUMBER_WORDS)}) (?:\w++ )?"
    # "12 times 12" and "ten times faster" ask for no copies.
    r"(?:times\b(?! (?:\d|as\b|more\b|less\b|\w+er than\b))|copies\b"
    r"|(?P<of_items>lines|rows|items|entries)\b))"
)
_TERM = re.compile(r"[^\W\d_]+|\d+")
_ANY_TAG = re.compile(r"<[^<>]*>")
_ENDS_ITEM = re.compile(r'[\n<"]')
_NEARBY = 400
_MOST_COUNTS = 16
_FEW_NUMBERS = 8  # among more, one would fit a loop by chance


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


VALUES = _words(
    "true false null none nil nan na inf undefined auto transparent inherit initial solid ff"
)
"""They stand where numbers do: in arrays, tables and style sheets."""

EXCLAIMED = _words("""
    ah baa bang beep bla blah boom buffalo bye cha chop choo clap da ding dong doo drip go ha hee
    hey hip ho ja jingle knock la long many meow moo much na nein never no nom non oh oui pew please
    quack rah really run sha si so tap tick tock très tsk um very wait whoa woof wow yada yadda yeah
    yes yum
""")
"""Said three times or more, for effect."""

DOUBLED = EXCLAIMED | _words("""
    had that her do far now there well hush night nous vous die das sie
    beri bon can cous hots mur pom tar tom
""")
"""Said twice by grammar or custom, with a space between or without."""


class Repetition(NamedTuple):
    start: int
    end: int
    unit: str
    """It begins wherever the repeat does, which may be inside a word or a tag."""

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def copies(self) -> int:
        whole, rest = divmod(self.length, len(self.unit))
        lacks_only_separator = rest > 0 and not self.unit[rest:].strip(_SEPARATORS)
        return whole + lacks_only_separator


def runs_in(text: str) -> Iterator[Repetition]:
    """Of one character. A run of under 8 may be missed."""
    end = 0
    for pair in _SAME_AGAIN.finditer(text[::_CHARACTER_STRIDE]):
        at = pair.start() * _CHARACTER_STRIDE
        if at >= end and text.startswith(pair[1] * (_CHARACTER_STRIDE + 1), at):
            run = _widened(text, at, period=1)
            end = run.end
            yield run


def repeats_in(text: str, least_copies: int) -> Iterator[Repetition]:
    """Of longer units, the shortest first. A repeat of under 36 characters may be missed."""
    size = _SHORTEST_PROBE
    while size * least_copies <= len(text) + 2:
        for repeat in _probe(text, size, stride=size * max(least_copies - 2, 1)):
            if repeat.copies >= least_copies:
                yield repeat
        size *= 2


def _probe(text: str, size: int, stride: int) -> Iterator[Repetition]:
    """Periods from `size` to twice that: does a sample of the text recur at such a distance?

    Samples thin out as periods grow, so all sizes together cost about twice the first.
    """
    reach = 3 * size - 1
    recurring = [
        at
        for at in range(0, len(text) - 2 * size + 1, stride)
        if text[at : at + size] in text[at + size : at + reach]
    ]
    shortest_new = 2 if size == _SHORTEST_PROBE else size
    end = 0
    for at in recurring:
        if at + size < end:
            continue
        again = text.find(text[at : at + size], at + size)
        block = text[at:again]
        if text.startswith(block, again):
            period = (block + block).find(block, 1)  # the block may be several units
            if period >= shortest_new:
                repeat = _widened(text, at, period)
                end = repeat.end
                yield repeat


def _widened(text: str, at: int, period: int) -> Repetition:
    start, end, step = at, at + period, 16
    while start and text[start - 1] == text[start - 1 + period]:
        start -= 1
    while step:  # by leaps, since a loop may be megabytes long
        if text.startswith(text[end - period : end - period + step], end):
            end += step
            step *= 2
        else:
            step //= 2
    return Repetition(start, end, text[start : start + period])


class DoubledWords(NamedTuple):
    start: int
    end: int
    said: str
    """A word or two, in lower case."""
    copies: int


def doubles_in(text: str) -> list[DoubledWords]:
    # "İ" is the one letter whose lower case is longer, which would shift every position.
    folded = "\n" + text.replace("İ", "i").lower()
    return sorted([*_spaced(folded), *_glued(folded)])


def _spaced(folded: str) -> Iterator[DoubledWords]:
    for found in _SPACED.finditer(folded):
        said = " ".join(filter(None, found.groups()))
        start, end = found.start(1) - 1, found.end() - 1
        yield DoubledWords(start, end, said, (end - start + 1) // (len(said) + 1))


def _glued(folded: str) -> Iterator[DoubledWords]:
    for found in _MAYBE_GLUED.finditer(folded):
        word = found[2]
        period = (word + word).find(word, 1)
        if 3 <= period < len(word):
            yield DoubledWords(found.start(), found.end() - 1, word[:period], len(word) // period)


@dataclass(frozen=True)
class RepeatedUnit:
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
        text = (unit[turn:] + unit[:turn])[:_MAX_UNIT_CHARS]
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


def is_value(word: str) -> bool:
    return word.lower() in VALUES or bool(_NUMBER.fullmatch(word))


class _Count(NamedTuple):
    copies: int
    of_items: bool
    words: set[str]


@dataclass(frozen=True)
class RequestedRepeats:
    prompt: str

    def allows(self, unit: str, copies: int) -> bool:
        """The prompt says "ten times" near the unit's words, or gives a bare run's exact length."""
        words = _TERM.findall(_ANY_TAG.sub(" ", unit).lower())
        is_bare = not any(map(str.isalpha, words))
        if is_bare and copies in self.numbers and len(self.numbers) <= _FEW_NUMBERS:
            return True
        return any(
            copies <= wanted.copies
            and wanted.words.issuperset(words)
            and (not wanted.of_items or _ENDS_ITEM.search(unit))
            for wanted in self._counts
        )

    @cached_property
    def numbers(self) -> set[int]:
        ungrouped = re.sub(r",(?=[0-9]{3}\b)", "", self.prompt)
        return set(map(int, re.findall(r"[0-9]{1,18}", ungrouped)))

    @cached_property
    def _counts(self) -> list[_Count]:
        prompt = self.prompt.lower()
        counts = []
        for found in list(_REQUESTED_COUNT.finditer(prompt))[-_MOST_COUNTS:]:
            count = found["count"]
            copies = int(count) if count.isdigit() else _NUMBER_WORDS[count]
            nearby = prompt[max(found.start() - _NEARBY, 0) : found.end() + _NEARBY]
            counts.append(_Count(copies, bool(found["of_items"]), set(_TERM.findall(nearby))))
        return counts
