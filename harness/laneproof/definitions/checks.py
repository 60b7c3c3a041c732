"""A task's `[checks]` table: how the corruption checks apply to it."""

from pydantic import NonNegativeInt, PositiveInt, field_validator

from laneproof.definitions.base import Definition
from laneproof.errors import suggestion
from laneproof.printable import quote

CODES = """
    empty_output truncated doubled_prefill unclosed_thinking stray_thinking_tag
    nul_character control_character replacement_character invalid_character foreign_script
    foreign_marker special_token undecoded_tokens tokenizer_marker mojibake
    whitespace_runaway punctuation_filler character_loop
    word_loop phrase_loop counting_loop drifting_loop stutter
""".split()  # noqa: SIM905

# As Unicode names them. "Other" stands for all the rest, nearly all of them historic.
SCRIPTS = """
    Latin Common Inherited Han Cyrillic Greek Arabic Hebrew Hiragana Katakana Hangul Devanagari Thai
    Adlam Armenian Balinese Bamum Batak Bengali Bopomofo Braille Buginese Canadian_Aboriginal Chakma
    Cham Cherokee Coptic Cuneiform Egyptian_Hieroglyphs Ethiopic Georgian Glagolitic Gothic Gujarati
    Gurmukhi Javanese Kannada Khmer Lao Lepcha Limbu Lisu Malayalam Meetei_Mayek Mongolian Myanmar
    New_Tai_Lue Nko Ogham Ol_Chiki Oriya Osage Runic Sinhala Sundanese Syriac Tai_Le Tai_Tham
    Tai_Viet Tagalog Tamil Telugu Thaana Tibetan Tifinagh Vai Yi Other
""".split()  # noqa: SIM905

_SCRIPTS_BY_NAME = {script: [script] for script in SCRIPTS} | {
    "Chinese": ["Han"],
    "Japanese": ["Han", "Hiragana", "Katakana"],
    "Korean": ["Hangul"],
}


class CheckSettings(Definition):
    """Each `max_` is the most that still passes."""

    off: list[str] = []
    allow_scripts: list[str] = []

    max_blank_lines: PositiveInt = 32
    max_spaces: PositiveInt = 200
    max_marks: PositiveInt = 7
    """Sentence marks in a row, such as ! or a comma."""
    max_character_repeats: PositiveInt = 16
    max_digits: PositiveInt = 64
    """The length of a run of repeating digits: enough for a SHA-256 of zeros."""
    max_rule_length: PositiveInt = 256
    max_word_repeats: PositiveInt = 2
    max_phrase_repeats: PositiveInt = 3
    max_item_repeats: PositiveInt = 24
    """Equal cells, list items or emoji in a row."""
    max_value_repeats: PositiveInt = 256
    """Equal numbers in a row, in an array or a table."""
    max_counted_repeats: PositiveInt = 12
    """Sentences in a row that differ only in a counter."""
    max_doubled_words: NonNegativeInt = 2
    min_distinct_words: PositiveInt = 9
    """Among 32 words of prose in a row. Words that only recycle phrases need twice as many."""

    @field_validator("off")
    @classmethod
    def _known_codes(cls, codes: list[str]) -> list[str]:
        for code in codes:
            if code not in CODES:
                raise ValueError(f"unknown check {quote(code)}{suggestion(code, CODES)}")
        return codes

    @field_validator("allow_scripts")
    @classmethod
    def _known_scripts(cls, names: list[str]) -> list[str]:
        scripts: list[str] = []
        for name in names:
            spelled = name.title().replace(" ", "_")
            if spelled not in _SCRIPTS_BY_NAME:
                hint = suggestion(spelled, _SCRIPTS_BY_NAME)
                raise ValueError(f"unknown script {quote(name)}{hint}")
            scripts += _SCRIPTS_BY_NAME[spelled]
        return list(dict.fromkeys(scripts))
