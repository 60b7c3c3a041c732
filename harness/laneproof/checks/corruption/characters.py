"""Checks for characters that have no place in text, and for scripts that nobody asked for."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache

import regex

from laneproof.checks.corruption.scan import Hit, Scan
from laneproof.definitions.task import SCRIPTS
from laneproof.printable import quote

_NUL = re.compile("\0\0*")  # with a literal first, the search is many times faster than with "+"
_CONTROL = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_REPLACEMENT = re.compile("\ufffd\ufffd*")
_INVALID = regex.compile(
    r"[\p{Surrogate}\p{Unassigned}\p{Private_Use}\u202d\u202e]"
    r"|(?<=.)\ufeff"
    # Emoji and many scripts need one of these at a time.
    r"|[\u00ad\u200b-\u200f\u2060-\u2064]{3,}",
    regex.DOTALL,
)
_EMOJI_TO_COME = range(0x1F000, 0x1FB00)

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

_LANGUAGES = {
    "Arabic": "arabic persian farsi dari urdu pashto kurdish sindhi uyghur",
    "Armenian": "armenian",
    "Bengali": "bengali bangla assamese",
    "Braille": "braille",
    "Cherokee": "cherokee",
    "Cyrillic": "cyrillic russian ukrainian belarusian bulgarian serbian macedonian kazakh kyrgyz"
    " tajik tatar uzbek mongolian",
    "Devanagari": "devanagari hindi marathi nepali sanskrit",
    "Ethiopic": "amharic tigrinya",
    "Georgian": "georgian",
    "Greek": "greek",
    "Gujarati": "gujarati",
    "Gurmukhi": "gurmukhi punjabi",
    "Han": "chinese mandarin cantonese hanzi hanja kanji japanese",
    "Hangul": "korean hangul",
    "Hebrew": "hebrew yiddish",
    "Hiragana": "japanese hiragana kana",
    "Kannada": "kannada",
    "Katakana": "japanese katakana kana",
    "Khmer": "khmer cambodian",
    "Lao": "lao",
    "Malayalam": "malayalam",
    "Mongolian": "mongolian",
    "Myanmar": "burmese",
    "Oriya": "odia oriya",
    "Sinhala": "sinhala sinhalese",
    "Tamil": "tamil",
    "Telugu": "telugu",
    "Thaana": "dhivehi",
    "Thai": "thai",
    "Tibetan": "tibetan dzongkha",
}
_LANGUAGE = "|".join(" ".join(_LANGUAGES.values()).split())
# A Thai restaurant asks for no Thai. "In Thai", "Thai, Lao or Khmer" and "a Thai greeting" do.
_REQUESTED = re.compile(
    rf"\b(?:in|into|to|use|using) (?:(?:simplified|traditional|\w+al|modern) )?({_LANGUAGE})\b"
    rf"|\b({_LANGUAGE})(?=\s*+(?:[^\w\s]|\Z)|\n| (?:and|or|for|only|please|with|about|alphabet"
    r"|answer|character|edition|equivalent|greeting|haiku|idiom|label|language|letter|locale|name"
    r"|message|numeral|page|paragraph|phrase|poem|proverb|quote|reply|saying|script|sentence"
    r"|speaker|story|summary|term|text|title|translation|version|word)s?\b)"
)


def _name_of(char: str) -> str:
    return f"U+{ord(char):04X} {unicodedata.name(char, '')}".rstrip()


def nul_character(scan: Scan) -> Iterator[Hit]:
    for found in _NUL.finditer(scan.text):
        yield Hit(*found.span(), "the output holds NUL")


def control_character(scan: Scan) -> Iterator[Hit]:
    for found in _CONTROL.finditer(scan.text):
        is_page_break = scan.text.startswith(("\n\f\n", "\n\f\r\n"), found.start() - 1)
        if not is_page_break:
            yield Hit(*found.span(), f"the control character {_name_of(found[0])}")


def replacement_character(scan: Scan) -> Iterator[Hit]:
    for found in _REPLACEMENT.finditer(scan.text):
        yield Hit(*found.span(), "U+FFFD stands for bytes that were not UTF-8")


def invalid_character(scan: Scan) -> Iterator[Hit]:
    if scan.text.isascii():
        return
    for found in _INVALID.finditer(scan.text):
        char = found[0][0]
        is_icon = (  # of an icon font, and spelled out as a reference
            unicodedata.category(char) == "Co"
            and scan.output.text.startswith("&#", scan.position(found.start()))
        )
        if not is_icon and ord(char) not in _EMOJI_TO_COME:
            yield Hit(*found.span(), f"{_name_of(char)} is invisible or has no meaning")


def foreign_script(scan: Scan) -> Iterator[Hit]:
    if scan.text.isascii() or not (used := scripts_in(scan.text)):
        return
    allowed = {*scan.settings.allow_scripts, *scripts_in(scan.given)}
    if allowed & _KANA:  # Japanese mixes the three
        allowed |= {*_KANA, "Han"}
    if used <= allowed or used <= (allowed := allowed | _scripts_requested(scan.output.prompt)):
        return
    for word in _NOT_LATIN.finditer(scan.text):
        stray = next((char for char in word[0] if _script_of(char) not in allowed), None)
        if stray and not _is_symbol(scan.text, *word.span()):
            at, script = word.start() + word[0].index(stray), _script_of(stray)
            shown = quote(scan.text[at : word.end()], 20)
            message = f"{shown} is {script} ({_name_of(stray)}), which is not in allow_scripts"
            yield Hit(at, word.end(), message)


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


def _scripts_requested(prompt: str) -> set[str]:
    requested = {first or second for first, second in _REQUESTED.findall(prompt.lower())}
    return {script for script, names in _LANGUAGES.items() if requested.intersection(names.split())}
