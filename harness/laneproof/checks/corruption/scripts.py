"""The check for a script that nothing calls for, which is what a stray token often looks like."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby

import regex

from laneproof.checks.corruption.characters import name_of
from laneproof.checks.corruption.scan import Hit, Scan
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
_LETTERS = regex.compile(r"[\p{Ll}--\p{Greek}]*", regex.V1)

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
    rf"\b(?:in|into|to|use|using|en|em|auf|på) "
    rf"(?:(?:simplified|traditional|\w+al|modern) )?({_LANGUAGE})\b"
    rf"|\b({_LANGUAGE})(?=\s*+(?:[^\w\s]|\Z)|\n| (?:and|or|for|only|please|with|about|alphabet"
    r"|answer|character|edition|equivalent|greeting|haiku|idiom|label|language|letter|locale|name"
    r"|message|numeral|page|paragraph|phrase|poem|proverb|quote|reply|saying|script|sentence"
    r"|speaker|story|summary|term|text|title|translation|version|word)s?\b)"
)

# The languages of prompts in which another language's name is recognised.
_LOCALES = "ar cs de el es fa fr he hi id it ja ko nl pl pt ru sv th tr uk vi zh zh_Hant"
_ENGLISH = re.compile(r"\b(?:the|is|what|how|of|and|you|with|this|about|write|say)\b")
_SENTENCE = re.compile(r"[^\n.!?。]+")
_UNSPACED = {"Han", "Hiragana", "Katakana", "Hangul", "Thai"}

# Words of another script, and the ways in which a writer sets them apart on purpose.
_WORDS = rf"[^{_SHARED}](?:[ ・·ー\p{{M}}-]?[^{_SHARED}]|[ー\p{{M}}]){{0,60}}+"
_GLOSS = regex.compile(
    # Congee (粥), or Kyiv (Ukrainian: Київ, "Kyiv")
    rf"""(?<=\p{{L}}[*_"”'’]{{0,3}}[ ]?)[(（](?:\p{{Lu}}[\p{{L}} ]{{2,24}}:[ ])?[*_"“]{{0,2}}
        (?P<words>{_WORDS})[*_"”]{{0,2}}
        (?:(?:[,;][ ]|[ ](?:[/–-]|or)[ ]|[ ](?=\w*[à-ǜ]))[^()\n]{{1,80}})?[)）]"""
    # the character 水 (shuǐ)
    rf"""|\b(?:word|term|character|kanji)[ ][*_"“]{{0,2}}
        (?P<words>{_WORDS})(?=[*_"”]{{0,2}}[ ](?:\(|mean))"""
    # 東京 (Tokyo)
    rf"""|(?<!\S)[*_"“]{{0,2}}(?=[^{_SHARED}]{{2}})(?P<words>{_WORDS})
        (?=[*_"”]{{0,2}}[ ]\([*_]?(?:\p{{Lu}}\p{{Ll}}|\w*[à-ǜ]))"""
    # from the Greek κόσμος, meaning order
    rf"""|\b(?P<language>(?i:{_LANGUAGE}))(?:[ ](?:word|term|name|phrase|root|character)s?)?
        (?:[ ](?:is|as))?[:,]?[ ][*_"“]{{0,2}}
        (?P<words>{_WORDS})(?=[*_"”,.;)]|[ ]\(|[ ]mean)""",
    regex.VERBOSE,
)


def foreign_script(scan: Scan) -> Iterator[Hit]:
    """A character is in a script that nothing calls for."""
    if scan.text.isascii() or not (used := scripts_in(scan.text)):
        return
    allowed = {*scan.settings.allow_scripts, *scripts_in(scan.given)}
    if allowed & _KANA:  # Japanese mixes the three
        allowed |= {*_KANA, "Han"}
    if used <= allowed or used <= (allowed := allowed | _scripts_requested(scan.output.prompt)):
        return
    glossed, mentioned = _glossed(scan.text), _scripts_mentioned(scan.output.prompt)
    for start, end in _runs_outside(allowed, scan.text):
        run = scan.text[start:end]
        is_meant = run in glossed or scripts_in(run) <= mentioned
        if not (
            _is_symbol(scan.text, start, end) or (is_meant and _is_word(scan.text, start, end))
        ):
            about = f"{_script_of(run[0])} ({name_of(run[0])})"
            yield Hit(start, end, f"{quote(run, 20)} is {about}, which is not in allow_scripts")


def _runs_outside(allowed: set[str], text: str) -> Iterator[tuple[int, int]]:
    for word in _NOT_LATIN.finditer(text):
        start = word.start()
        for is_allowed, run in groupby(word[0], lambda char: _script_of(char) in allowed):
            end = start + len([*run])
            if not is_allowed:
                yield start, end
            start = end


def _glossed(text: str) -> set[str]:
    """Words given in their own script: alone in brackets after a word, or after their language."""
    words: set[str] = set()
    for gloss in _GLOSS.finditer(text):
        scripts = scripts_in(gloss["words"])
        if gloss["language"]:
            fits = scripts <= _scripts_of({gloss["language"].lower()})
        else:
            fits = len(scripts) == 1 or scripts <= {*_KANA, "Han"}
        if fits:
            words.update(w for w in _NOT_LATIN.findall(gloss[0]) if scripts_in(w) <= scripts)
    return words


def _is_word(text: str, start: int, end: int) -> bool:
    """Not spliced into a word or a number. Scripts without spaces cannot show that."""
    beside = text[max(start - 1, 0) : start] + text[end : end + 1]
    return not any(char.isalnum() and _script_of(char) not in _UNSPACED for char in beside)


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


def _scripts_of(languages: set[str]) -> set[str]:
    return {script for script, names in _LANGUAGES.items() if languages.intersection(names.split())}


def _scripts_requested(prompt: str) -> set[str]:
    return _scripts_of({first or second for first, second in _REQUESTED.findall(prompt.lower())})


@lru_cache(maxsize=16)
def _scripts_mentioned(prompt: str) -> set[str]:
    """Of the languages named in sentences that are not English, whose grammar is not read."""
    sentences = [s for s in _SENTENCE.findall(prompt.lower()) if not _ENGLISH.search(s)]
    text = re.sub(rf"\b(?:{_LANGUAGE})\b", "", "\n".join(sentences)).strip()
    if not text:
        return set()
    return _scripts_of({name for name, pattern in _names_abroad().items() if pattern.search(text)})


@cache
def _names_abroad() -> dict[str, re.Pattern[str]]:
    """For a language's English name, what others call it, by Unicode's CLDR."""
    from babel import Locale

    tables = [Locale.parse(locale).languages for locale in _LOCALES.split()]
    return {
        name.lower(): re.compile("|".join({_inflected(t[code]) for t in tables if code in t}))
        for code, name in Locale("en").languages.items()
        if re.fullmatch(_LANGUAGE, name.lower())
    }


def _inflected(name: str) -> str:
    """A pattern for the name with any ending: китайский is also по-китайски and на китайском."""
    name = name.lower()
    if scripts_in(name) & _UNSPACED:
        return re.sub("[语語文]", "[语語文]", re.escape(name))
    if len(name) <= 5:
        return rf"\b{re.escape(name)}\b"
    is_latin = not scripts_in(name)  # other scripts may join a preposition to the word
    return rf"\b{re.escape(name[:-1])}\w{{0,3}}\b" if is_latin else re.escape(name[:-2])
