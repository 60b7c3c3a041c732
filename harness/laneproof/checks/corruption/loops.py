"""Checks for exact loops: filler, repeated characters and phrases, and copies that only count up.

How many copies are too many depends on what is repeated, and where.
"""

import math
import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from laneproof.checks.corruption.repeats import EXCLAIMED, RepeatedUnit, Repetition, repeats_in
from laneproof.checks.corruption.scan import (
    Hit,
    RewrittenText,
    Scan,
    in_brackets,
    in_css_value,
    in_grid,
)
from laneproof.printable import quote

_LONGEST_TAIL = 64
_TAB_WIDTH = 4

# One pass finds every stretch of punctuation that is worth a closer look.
_PUNCTUATION = re.compile(r"""[-.,;:!?'"*~…，。！？、](?: ?[-.,;:!?'"*~…，。！？、]){3,}+""")
# Marks that end or split a sentence. Unlike dashes and dots, they draw nothing.
_MARKS = re.compile(r"""[!?！？](?: ?[!?！？])++|([,;'"，。、])(?: ?\1)++""")
_PADDED_WORDS = re.compile(r"([-.,'])\1{5,}+ [^\W_]{1,20}+([-.,'])\2{5,}+")
_END_OF_TEXT = re.compile(r"\s*+(?:\Z|</|[}\]])")
_REST_OF_SENTENCE = re.compile(r" ?[a-z]+(?: [a-z]+)*+[.!?]")
_STARTS_AS_PROSE = re.compile(r'(?:\A|[>"])\s*+[^\W_][^<>"|:=#]*+\Z')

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

_COUNTER = re.compile(r"[0-9][0-9]{0,17}")
_LIST_NUMBER = re.compile(r"\A\s*+0[.)] |[.!?] 0[.)] ")
_MOST_NUMBERS_IN_A_COPY = 2  # more make it a record, such as a line of a log
_LONGEST_BARE_COUNT = 100


def whitespace_runaway(scan: Scan) -> Iterator[Hit]:
    """Blank lines or spaces run on."""
    settings = scan.settings
    shortest = min(settings.max_blank_lines, settings.max_spaces // _TAB_WIDTH, _LONGEST_TAIL)
    for found in re.finditer(rf"\s\s{{{shortest},}}+", scan.text):
        lines = found[0].splitlines()
        if (
            len(lines) - 1 > settings.max_blank_lines
            or max(len(line.expandtabs(_TAB_WIDTH)) for line in lines) > settings.max_spaces
            or (found.end() == len(scan.text) and len(found[0]) > _LONGEST_TAIL)
        ):
            yield Hit(*found.span(), f"{len(found[0])} characters of whitespace in a row")


def punctuation_filler(scan: Scan) -> Iterator[Hit]:
    """Punctuation runs on: `!!!!!!!!`."""
    for found in _PUNCTUATION.finditer(scan.text):
        start, end = found.span()
        if _is_filler(scan, start, end):
            yield Hit(start, end, f"punctuation as filler: {quote(scan.after(start), 30)}")


def _is_filler(scan: Scan, start: int, end: int) -> bool:
    text, most = scan.text, scan.settings.max_marks
    marks = _count_marks(text[start:end])
    # "!" is token 0 in many vocabularies, which NaN logits select.
    if scan.is_whole_answer(start, end) and (marks > most or set(text[start:end]) == {"!"}):
        return True
    if text[start - 1 : start].isalnum() and _PADDED_WORDS.match(text, start):
        return True
    if marks <= most:
        return False
    if any(
        _count_marks(run[0]) > most and not _is_layout(scan, *run.span())
        for run in _MARKS.finditer(text, start, end)
    ):
        return True
    return marks > 2 * most + 2 and _breaks_sentence(scan, start, end)


def _count_marks(marks: str) -> int:
    return len(marks) - marks.count(" ")


def _is_layout(scan: Scan, start: int, end: int) -> bool:
    """A heading's underline, the border of a banner or comment, or a CSV row's empty fields."""
    left, right = scan.line_around(start, end)
    mark, beside = scan.text[start], scan.lines_beside(start, end)
    if not (left + right).strip():
        return any(
            abs(len(line) - (end - start)) <= 2 or (mark == ";" and line.startswith(mark))
            for line in beside
            if line.strip(mark)
        )
    fields = (left + scan.text[start:end] + right).count(mark)
    return mark in ",;" and any(line.count(mark) == fields for line in beside)


def _breaks_sentence(scan: Scan, start: int, end: int) -> bool:
    """A sentence runs into it. A leader leads to an entry, and a rule stands alone."""
    stretch = scan.text[start:end]
    if stretch.count('"') > 4 or stretch.count("','") + stretch.count("', '") > 1:
        return False  # a list of short strings
    left, after = scan.line_around(start, end)[0], scan.after(end)
    is_last = stretch.rstrip(",").endswith('"') or bool(_END_OF_TEXT.match(after))
    if stretch.startswith('"') or left.endswith(">"):  # it fills a string or an element
        return is_last and stretch.count(".") > 2 * scan.settings.max_character_repeats
    if stretch.startswith(":") or not _STARTS_AS_PROSE.search(left):  # a form's blank, a banner
        return False
    return is_last or bool(_REST_OF_SENTENCE.match(after))


def character_loop(scan: Scan) -> Iterator[Hit]:
    """A character or syllable repeats."""
    repeats = (r for r in scan.repeats if _is_characters(r.unit) and not r.unit.isspace())
    return _excessive(scan, repeats, _character_allowance)


def phrase_loop(scan: Scan) -> Iterator[Hit]:
    """A phrase, line, paragraph or long answer repeats."""
    repeats = (r for r in scan.repeats if not _is_characters(r.unit))
    yield from _excessive(scan, repeats, _phrase_allowance)
    yield from _said_twice(scan)


def _is_characters(unit: str) -> bool:
    return unit.isalnum() or not any(map(str.isalnum, unit))


def _excessive(
    scan: Scan, repeats: Iterator[Repetition], allowance: Callable[[Scan, Repetition], float]
) -> Iterator[Hit]:
    for repeat in repeats:
        if repeat.copies > allowance(scan, repeat):
            unit = RepeatedUnit.of(repeat.unit).text
            if not scan.requested.allows(unit, repeat.copies):
                message = f"{quote(unit.strip(), 40)} comes {repeat.copies} times in a row"
                yield Hit(repeat.start, repeat.end, message)


def _character_allowance(scan: Scan, repeat: Repetition) -> float:
    settings = scan.settings
    if repeat.length <= settings.max_character_repeats:
        return math.inf
    if _in_encoded_data(scan, repeat):
        return _LONGEST_BLANK_DATA / len(repeat.unit)
    # A dead engine repeats one token, and which one depends on the vocabulary.
    if scan.is_whole_answer(repeat.start, repeat.end):
        return min(settings.max_item_repeats, _allowance_by_kind(scan, repeat))
    return _allowance_by_kind(scan, repeat)


def _allowance_by_kind(scan: Scan, repeat: Repetition) -> float:
    settings, unit = scan.settings, repeat.unit
    if not unit.isalnum():
        return _symbol_allowance(scan, repeat)
    if _DIGITS.fullmatch(unit):
        in_fraction = re.search(r"\d\.\d*\Z", scan.before(repeat.start)[-20:])
        is_padding = unit not in tuple("23456789")
        return settings.max_digits / len(unit) / (1 if in_fraction or is_padding else 2)
    return max(settings.max_character_repeats / len(unit), settings.max_phrase_repeats)


def _symbol_allowance(scan: Scan, repeat: Repetition) -> float:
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


def _in_encoded_data(scan: Scan, repeat: Repetition) -> bool:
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


def _phrase_allowance(scan: Scan, repeat: Repetition) -> float:
    settings, unit = scan.settings, RepeatedUnit.of(repeat.unit)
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


def _item_allowance(unit: RepeatedUnit, phrases: int, items: int) -> float:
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


def _value_allowance(scan: Scan, repeat: Repetition, unit: RepeatedUnit) -> float:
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


def _said_twice(scan: Scan) -> Iterator[Hit]:
    """Two copies are a loop only where they are the whole answer, and a long one."""
    text = scan.text.strip()
    again = text.find(text[: len(text) // 2 - 2], 1) if len(text) > _LONG_ANSWER else -1
    if again > 0 and text[:again].rstrip() == text[again:] and len(set(text.split())) >= 12:
        at = scan.text.index(text) + again
        yield Hit(at, at, "the whole answer comes twice")


def counting_loop(scan: Scan) -> Iterator[Hit]:
    """Text repeats with only a counter changing."""
    fewest = max(scan.settings.max_counted_repeats // 2, 3)
    shape, numbers = _COUNTER.subn("0", scan.text)
    repeats = [
        repeat
        for repeat in (repeats_in(shape, fewest) if numbers >= fewest else ())
        if 1 <= repeat.unit.count("0") <= _MOST_NUMBERS_IN_A_COPY
    ]
    if not repeats:
        return
    origin = RewrittenText(scan.text, _COUNTER.finditer(scan.text), lambda _: "0").origin
    for repeat in repeats:
        start, end, copies = origin(repeat.start), origin(repeat.end), repeat.copies
        if not _is_too_long(scan, repeat, start):
            continue
        values = [int(number) for number in _COUNTER.findall(scan.text, start, end)]
        if _only_counts(values, repeat.unit.count("0")) and not _is_asked_for(scan, values, copies):
            shown = quote(scan.after(start).strip(), 50)
            yield Hit(start, end, f"{shown} goes on {copies} times, and only a count changes")


def _is_too_long(scan: Scan, repeat: Repetition, start: int) -> bool:
    unit, most = RepeatedUnit.of(repeat.unit), scan.settings.max_counted_repeats
    if unit.is_table_part or '":' in unit.text:  # rows and records are numbered as a rule
        return False
    if unit.longest_clause >= 3 and _LIST_NUMBER.search(unit.text + unit.text[:3]):
        return repeat.copies > most / 2
    if unit.is_sentence:
        return repeat.copies > (2 * most if unit.has_syntax else most)
    if unit.has_syntax or in_brackets(scan, start):
        return False
    is_run_on = unit.words and "\n" not in unit.text
    return repeat.copies > (2 * most if is_run_on else max(most, _LONGEST_BARE_COUNT))


def _only_counts(values: list[int], slots: int) -> bool:
    """Each number of the unit stays, or steps by one. Anything else carries information."""
    steps = [{b - a for a, b in pairwise(values[slot::slots])} for slot in range(slots)]
    return {1} in steps and all(step in ({0}, {1}) for step in steps)


def _is_asked_for(scan: Scan, values: list[int], copies: int) -> bool:
    """The prompt names how far to count. A last copy that differs is not part of the repeat."""
    ends = {values[-1], values[-1] + 1, copies, copies + 1}
    return not ends.isdisjoint(scan.requested.numbers)
