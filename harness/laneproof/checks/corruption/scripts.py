"""Letters of a script that neither the task nor the prompt calls for."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

import regex

from laneproof.checks.corruption.characters import name_of
from laneproof.checks.corruption.languages import scripts_asked_for
from laneproof.checks.corruption.scan import Finding, Scan
from laneproof.definitions.task import SCRIPTS
from laneproof.printable import quote

# Unknown is the script of private and unassigned characters, which have a check of their own.
_SHARED = r"\p{sc=Latin}\p{sc=Common}\p{sc=Inherited}\p{sc=Unknown}"
# Unicode files these under Common, but only Chinese and Japanese use them.
_HAN_MARKS = "、。，：；！？ー０１２３４５６７８９"
_NOT_LATIN = regex.compile(rf"(?:[^{_SHARED}]|[{_HAN_MARKS}])++")
_KANA = {"Hiragana", "Katakana"}
# Without omicron and the capitals that look Latin: no formula uses them.
_GREEK_SYMBOLS = re.compile("[α-ξπρσ-ωΓΔΘΛΞΠΣΦΨΩϑϕϖϱϵ\u2126]{1,2}")
_FUNCTIONS = ("sin", "cos", "tan")
_LETTERS = re.compile("[a-z]*")


def foreign_script(scan: Scan) -> Iterator[Finding]:
    if scan.text.isascii() or not (used := scripts_in(scan.text)):
        return
    allowed = {*scan.settings.allow_scripts, *scripts_in(scan.given)}
    if allowed & _KANA:  # Japanese mixes the three
        allowed |= {*_KANA, "Han"}
    if used <= allowed or used <= (allowed := allowed | scripts_asked_for(scan.output.prompt)):
        return
    for word in _NOT_LATIN.finditer(scan.text):
        stray = next((char for char in word[0] if _script_of(char) not in allowed), None)
        if stray and not _is_symbol(scan.text, *word.span()):
            at, script = word.start() + word[0].index(stray), _script_of(stray)
            shown = quote(scan.text[at : word.end()], 20)
            message = f"{shown} is {script} ({name_of(stray)}), which is not in allow_scripts"
            yield Finding(at, word.end(), message)


def scripts_in(text: str) -> set[str]:
    """Beyond Latin, and what all scripts share."""
    return set(map(_script_of, "".join(_NOT_LATIN.findall("".join(set(text))))))


def _is_symbol(text: str, start: int, end: int) -> bool:
    """Greek as in 2πr, kΩ, μmol or sinθ, rather than spliced into a word."""
    if not _GREEK_SYMBOLS.fullmatch(text, start, end):
        return False
    if text.endswith(_FUNCTIONS, 0, start) and text.startswith(_FUNCTIONS, end):
        return True
    left, right = _letters(text[max(start - 5, 0) : start][::-1]), _letters(text[end : end + 5])
    return left + right <= 4 and (left + right <= 2 or not (left and right))


def _letters(text: str) -> int:
    return len(_LETTERS.findall(text)[0])


@lru_cache(maxsize=1 << 14)
def _script_of(char: str) -> str:
    if char in _HAN_MARKS:
        return "Han"
    found = _any_script().match(char)
    return (found and found.lastgroup) or "Other"


@cache
def _any_script() -> regex.Pattern[str]:
    return regex.compile("|".join(rf"(?P<{s}>\p{{sc={s}}})" for s in SCRIPTS if s != "Other"))
