"""The scripts of the languages that an English prompt asks for."""

import re

_NAMES = {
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
_LANGUAGE = "|".join(" ".join(_NAMES.values()).split())
# A Thai restaurant asks for no Thai. "In Thai", "Thai, Lao or Khmer" and "a Thai greeting" do.
_ASKED = re.compile(
    rf"\b(?:in|into|to|use|using) (?:(?:simplified|traditional|\w+al|modern) )?({_LANGUAGE})\b"
    rf"|\b({_LANGUAGE})(?=\s*+(?:[^\w\s]|\Z)|\n| (?:and|or|for|only|please|with|about|alphabet"
    r"|answer|character|edition|equivalent|greeting|haiku|idiom|label|language|letter|locale|name"
    r"|message|numeral|page|paragraph|phrase|poem|proverb|quote|reply|saying|script|sentence"
    r"|speaker|story|summary|term|text|title|translation|version|word)s?\b)"
)


def scripts_asked_for(prompt: str) -> set[str]:
    asked = {first or second for first, second in _ASKED.findall(prompt.lower())}
    return {script for script, names in _NAMES.items() if asked.intersection(names.split())}
