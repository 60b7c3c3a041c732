"""Exact loops. How many copies are too many depends on what is repeated, and where."""

import math
import re
from collections.abc import Callable, Iterator

from laneproof.checks.corruption.repeats import Repeat
from laneproof.checks.corruption.scan import Finding, Scan
from laneproof.checks.corruption.surroundings import in_brackets, in_css_value, in_grid
from laneproof.checks.corruption.units import Unit
from laneproof.checks.corruption.vocabulary import EXCLAIMED
from laneproof.printable import quote

_DRAWING = re.compile(r"[ -/:-@\[-`{-~\xa0¯·•–—―…‾═-╿\u2190-\u21ff\u2500-\u25ff\u2800-\u28ff]+")
_NO_RULE = frozenset("@$&:\\`")  # they may shade a picture, but draw no line beside words
_DIGITS = re.compile(r"\d+|[0-9a-f]*\d[0-9a-f]*|[fFxX]|[ACGT]{2,}")  # also hex, masks and DNA
_BASE64 = re.compile(r"[A-Za-z0-9+/]*+={0,2}")
_ENCODED_UNIT = re.compile(r"[A-Za-z0-9]+|/")
_ESCAPED_BYTE = re.compile(r"\\x[0-9a-fA-F]{2}")
_NOT_ZERO = re.compile(r"[1-9]|true", re.IGNORECASE)
_LONG_ANSWER = 120
_WRAPPED_AT = 76  # MIME's base64 has the longest lines
_LONGEST_BLANK_DATA = 4096


def character_loop(scan: Scan) -> Iterator[Finding]:
    repeats = (r for r in scan.repeats if _is_characters(r.unit) and not r.unit.isspace())
    return _excessive(scan, repeats, _character_allowance)


def phrase_loop(scan: Scan) -> Iterator[Finding]:
    repeats = (r for r in scan.repeats if not _is_characters(r.unit))
    yield from _excessive(scan, repeats, _phrase_allowance)
    yield from _said_twice(scan)


def _is_characters(unit: str) -> bool:
    return unit.isalnum() or not any(map(str.isalnum, unit))


def _excessive(
    scan: Scan, repeats: Iterator[Repeat], allowance: Callable[[Scan, Repeat], float]
) -> Iterator[Finding]:
    for repeat in repeats:
        if repeat.copies > allowance(scan, repeat):
            unit = Unit.of(repeat.unit).text
            if not scan.asked.allows(unit, repeat.copies):
                message = f"{quote(unit.strip(), 40)} comes {repeat.copies} times in a row"
                yield Finding(repeat.start, repeat.end, message)


def _character_allowance(scan: Scan, repeat: Repeat) -> float:
    settings = scan.settings
    if repeat.length <= settings.max_character_repeats:
        return math.inf
    if _in_encoded_data(scan, repeat):
        return _LONGEST_BLANK_DATA / len(repeat.unit)
    # A dead engine repeats one token, and which one depends on the vocabulary.
    if scan.is_whole_answer(repeat.start, repeat.end):
        return min(settings.max_item_repeats, _allowance_by_kind(scan, repeat))
    return _allowance_by_kind(scan, repeat)


def _allowance_by_kind(scan: Scan, repeat: Repeat) -> float:
    settings, unit = scan.settings, repeat.unit
    if not unit.isalnum():
        return _symbol_allowance(scan, repeat)
    if _DIGITS.fullmatch(unit):
        in_fraction = re.search(r"\d\.\d*\Z", scan.before(repeat.start)[-20:])
        is_padding = unit not in tuple("23456789")
        return settings.max_digits / len(unit) / (1 if in_fraction or is_padding else 2)
    return max(settings.max_character_repeats / len(unit), settings.max_phrase_repeats)


def _symbol_allowance(scan: Scan, repeat: Repeat) -> float:
    settings, unit = scan.settings, repeat.unit
    if repeat.copies <= settings.max_item_repeats and repeat.length <= settings.max_rule_length:
        return math.inf
    if "\n" in unit or not _DRAWING.fullmatch(unit):
        return settings.max_item_repeats
    if len(unit) > 1 and ("|" in unit or "+" in unit or "?," in unit + unit):
        return settings.max_value_repeats  # empty cells, a table's rule, SQL's placeholders
    if not set(unit).isdisjoint("()[]{}\"',"):
        return 2 * settings.max_item_repeats if unit != "," else settings.max_value_repeats
    left, right = scan.line_around(repeat.start, repeat.end)
    among_words = any(map(str.isalpha, left + right))
    if among_words and _NO_RULE.issuperset(unit):
        return settings.max_item_repeats
    return settings.max_rule_length / len(unit) / (2.5 if among_words else 1)


def _in_encoded_data(scan: Scan, repeat: Repeat) -> bool:
    """Blank bytes make long runs in base64 and hex. The run must end, and the data go on."""
    before, after = scan.before(repeat.start), scan.after(repeat.end)
    if not (_ENCODED_UNIT.fullmatch(repeat.unit) and after):
        return False
    if repeat.length <= _WRAPPED_AT:
        before, after = before.replace("\n", ""), after.replace("\n", "")
    left, right = _BASE64.findall(before[::-1])[0], _BASE64.findall(after)[0]
    rest = left + right
    looks_encoded = len(rest) >= 16 and not rest.isdigit() and not rest[1:].islower()
    is_hex = len(rest) >= 8 and left.endswith("x0")
    is_labelled = before.removesuffix(left[::-1]).endswith("base64,")
    return looks_encoded or is_hex or is_labelled or right.endswith("=")


def _phrase_allowance(scan: Scan, repeat: Repeat) -> float:
    settings, unit = scan.settings, Unit.of(repeat.unit)
    phrases, items = settings.max_phrase_repeats, settings.max_item_repeats
    if _ESCAPED_BYTE.search(2 * repeat.unit) and len(repeat.unit) == 4:
        return settings.max_value_repeats
    if not unit.words:
        return _value_allowance(scan, repeat, unit)
    if unit.has_syntax or ("," in unit.text and in_brackets(scan, repeat.start)):
        return _item_allowance(unit, phrases, items)
    if in_css_value(scan, repeat.start):
        return items
    if len(unit.words) == 1 or EXCLAIMED.issuperset(map(str.lower, unit.words)):
        is_natural = "\n" in unit.text or unit.words[0].lower() in EXCLAIMED or len(unit.text) < 3
        return items / 2 if is_natural and len(unit.words) == 1 else 2 * phrases
    is_line = "\n" in unit.text
    if len(unit.words) >= (12 if is_line else 5):  # a song may say a short line three times
        return phrases - 1
    return 2 * phrases if is_line and not unit.is_sentence else phrases


def _item_allowance(unit: Unit, phrases: int, items: int) -> float:
    """In markup, code and data, the less an item says, the more often it may recur."""
    if unit.is_table_part:
        is_row = "\n" in unit.text or "<tr" in unit.text
        return items / 2 if unit.is_sentence else items if is_row else 2 * items
    if unit.is_sentence and unit.text.rstrip().endswith(".</p>") and unit.text.count("<") == 2:
        return phrases
    if unit.is_sentence or len(unit.words) > 6:
        return phrases + 2
    is_label = unit.longest_clause == len(unit.words)
    return items if is_label else items / min(max(len(unit.words), 2), 3)


def _value_allowance(scan: Scan, repeat: Repeat, unit: Unit) -> float:
    """For numbers and the like, and for markup with no text in it."""
    settings = scan.settings
    if "<" in unit.text and not unit.is_table_part:
        is_styled_cell = "class=" in unit.text and "</" in unit.text
        return settings.max_value_repeats if is_styled_cell else settings.max_item_repeats
    is_row = "\n" in unit.text and len(re.findall(r"[\w.]+", unit.text)) > 1
    if (
        is_row
        or unit.is_table_part
        or "[" in unit.text
        or in_brackets(scan, repeat.start)
        or in_grid(scan, repeat.start, repeat.end)
    ):
        is_zero = "<" not in unit.text and not _NOT_ZERO.search(unit.content)
        return math.inf if is_zero else settings.max_value_repeats
    return settings.max_item_repeats if "\n" in unit.text else settings.max_character_repeats


def _said_twice(scan: Scan) -> Iterator[Finding]:
    """Two copies are a loop only where they are the whole answer, and a long one."""
    text = scan.text.strip()
    again = text.find(text[: len(text) // 2 - 2], 1) if len(text) > _LONG_ANSWER else -1
    if again > 0 and text[:again].rstrip() == text[again:] and len(set(text.split())) >= 12:
        at = scan.text.index(text) + again
        yield Finding(at, at, "the whole answer comes twice")
