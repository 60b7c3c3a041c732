"""What a corruption check reads (`Scan`), and what it reports (`Hit`).

A scan holds the output as its reader gets it, with JSON escapes and HTML character references
decoded in place. Nothing is parsed, so text that is cut off or fenced is decoded all the same.
"""

import html
import json
import re
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

from laneproof.checks.corruption.repeats import (
    DoubledWords,
    Repetition,
    RequestedRepeats,
    doubles_in,
    is_value,
    repeats_in,
    runs_in,
)
from laneproof.checks.validator import Output
from laneproof.definitions.task import CheckSettings, Format

# How far a check looks around a find. The bound keeps one endless line linear.
_CONTEXT = 400

_FIELD = re.compile(r"[\w.%+#-]+")
_CSS_PROPERTY = re.compile(r"\b(?:grid|border|background|transition|animation)[a-z-]*\s*:")

_ESCAPE = re.compile(
    r"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r'|u[0-9a-fA-F]{4}|["\\/bfnrt])'
)
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_JSON_IN_TEXT = re.compile(
    # After "=", "(" or a name it is a literal in a program, whose escapes are meant.
    rf"[{{\[](?<![\w\])(=].)(?<!= .)(?:[\s{{}}\[\],:\d.eE+-]++|{_STRING}|true|false|null)*+"
    rf"|\A\s*+{_STRING}(?=\s*+\Z)"
)
_REFERENCE = re.compile(r"&(?:#[0-9]++;?|#[xX][0-9a-fA-F]++;?|[A-Za-z][A-Za-z0-9]{1,31};)")
_PAGE_IN_TEXT = re.compile(r"\s*+(?:```\w*+\s*+)?<(?:!doctype\s|html\b)", re.IGNORECASE)
_CODE = re.compile(
    r"(```|~~~).*?(?:\1|\Z)|`[^`\n]{1,400}+`|<(code|pre|script|style|textarea)\b.*?(?:</\2|\Z)",
    re.DOTALL,
)


class Hit(NamedTuple):
    """A span of `Scan.text`. An empty one marks a place, and no prompt can excuse it."""

    start: int
    end: int
    message: str


class RewrittenText:
    def __init__(
        self,
        source: str,
        matches: Iterable[re.Match[str]] = (),
        replacement: Callable[[str], str] = str,
    ) -> None:
        pieces = []
        # Pairs of places, here and in the source, from which on the two texts agree.
        self._here, self._there = [0], [0]
        for match in matches:
            piece = source[self._there[-1] : match.start()] + replacement(match[0])
            pieces.append(piece)
            self._here.append(self._here[-1] + len(piece))
            self._there.append(match.end())
        self.text = "".join(pieces) + source[self._there[-1] :]

    def origin(self, index: int) -> int:
        nearest = bisect_right(self._here, index) - 1
        return self._there[nearest] + index - self._here[nearest]

    def place_of(self, origin: int) -> int:
        nearest = bisect_right(self._there, origin) - 1
        return self._here[nearest] + origin - self._there[nearest]


@dataclass
class Scan:
    """One decoded text. Decoding replaces only escapes, so the raw text is checked with it."""

    source: RewrittenText
    output: Output
    settings: CheckSettings
    _copied: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def of_answer(cls, output: Output, settings: CheckSettings) -> Self:
        return cls(decoded(output.text, output.format), output, settings)

    @classmethod
    def of_reasoning(cls, output: Output, settings: CheckSettings) -> Self:
        return cls(RewrittenText(output.reasoning), output, settings)

    @property
    def text(self) -> str:
        return self.source.text

    @cached_property
    def prefill(self) -> str:
        return decoded(self.output.prefill, self.output.format).text

    @cached_property
    def given(self) -> str:
        """All that the model was handed, and so may copy."""
        prompt = self.output.prompt
        return "\n".join(dict.fromkeys([prompt, decoded(prompt, "text").text, self.prefill]))

    @cached_property
    def prose(self) -> str:
        """The text with code blanked out in place. A fence around JSON or a page hides nothing."""
        is_wrapped = self.output.format != "text" and self.text.lstrip().startswith("```")
        text = self.text.replace("```", "   ") if is_wrapped else self.text
        return _CODE.sub(lambda code: "`" * len(code[0]), text)

    def asks_about(self, topic: re.Pattern[str]) -> bool:
        """What looks like damage may be the very thing that the prompt wants."""
        return bool(topic.search(self.output.prompt.lower()))

    @cached_property
    def requested(self) -> RequestedRepeats:
        return RequestedRepeats(self.output.prompt)

    @cached_property
    def repeats(self) -> list[Repetition]:
        return [*runs_in(self.text), *repeats_in(self.text, least_copies=3)]

    @cached_property
    def doubles(self) -> list[DoubledWords]:
        return doubles_in(self.text)

    def position(self, index: int) -> int:
        return min(self.source.origin(index), len(self.output.text))

    def is_copied(self, found: Hit) -> bool:
        span = self.text[found.start : found.end]
        if span not in self._copied:
            self._copied[span] = bool(span) and span in self.given
        return self._copied[span]

    def is_whole_answer(self, start: int, end: int) -> bool:
        """The model wrote nothing else."""
        first, last = self._written
        return start <= first and end >= last

    @cached_property
    def _written(self) -> tuple[int, int]:
        continuation = self.text[len(self.prefill) :]
        return len(self.text) - len(continuation.lstrip()), len(self.text.rstrip())

    def is_quoted(self, start: int, end: int) -> bool:
        """Set as inline code: the model is talking about it."""
        return any(
            self.text.endswith(opening, 0, start) and self.text.startswith(closing, end)
            for opening, closing in (("`", "`"), ("<code>", "</code>"))
        ) and not self.text.endswith("```", 0, start)

    def before(self, index: int) -> str:
        return self.text[max(index - _CONTEXT, 0) : index]

    def after(self, index: int) -> str:
        return self.text[index : index + _CONTEXT]

    def line_around(self, start: int, end: int) -> tuple[str, str]:
        """What shares a line with the span: to its left, and to its right."""
        return self.before(start).rpartition("\n")[2], self.after(end).partition("\n")[0]

    def lines_beside(self, start: int, end: int) -> list[str]:
        """The lines above and below the span, unless they are blank."""
        lines = self.before(start).split("\n")[-2:-1] + self.after(end).split("\n")[1:2]
        return [line.strip() for line in lines if line.strip()]


def in_brackets(scan: Scan, start: int) -> bool:
    """In an array, a call or a table row, rather than in a sentence."""
    before = scan.before(start + 1)
    opened = max(map(before.rfind, "[({|"))
    if opened < 0:  # an array may have begun long before
        return len(before) < start and only_values(before.partition(",")[2])
    inside = before[opened + 1 :]
    is_closed = any(char in inside for char in "])}<>")
    return not is_closed and inside.count('"') % 2 == 0


def in_grid(scan: Scan, start: int, end: int) -> bool:
    """In a row of a matrix or a CSV file, with another row beside it."""
    commas = scan.text.count(",", start, end)
    return any(
        len(_FIELD.findall(line)) >= 4 and (only_values(line) or 4 <= commas <= line.count(","))
        for line in scan.lines_beside(start, end - 1)
    )


def in_css_value(scan: Scan, start: int) -> bool:
    return bool(_CSS_PROPERTY.search(re.split(r"[;{}<>]", scan.before(start))[-1]))


def only_values(text: str) -> bool:
    return all(map(is_value, _FIELD.findall(text)))


def decoded(text: str, format: Format) -> RewrittenText:
    if format == "html" or (format == "text" and _PAGE_IN_TEXT.match(text)):
        return RewrittenText(text, _REFERENCE.finditer(text), _referenced)
    if "\\" not in text:
        return RewrittenText(text)
    escapes = _ESCAPE.finditer(text) if format == "json" else _escapes_in_text(text)
    return RewrittenText(text, escapes, lambda escape: json.loads(f'"{escape}"'))


def _escapes_in_text(text: str) -> Iterator[re.Match[str]]:
    for stretch in _JSON_IN_TEXT.finditer(text):
        yield from _ESCAPE.finditer(text, *stretch.span())


def _referenced(reference: str) -> str:
    if reference[1] != "#":
        return html.unescape(reference)
    digits = reference[2:].rstrip(";")
    base = 16 if digits[0] in "xX" else 10
    code = int(digits.lstrip("xX0")[:9] or "0", base)  # nine digits are out of range already
    if 0x80 <= code <= 0x9F:  # browsers read these as Windows-1252
        return html.unescape(f"&#{code};")
    # Not html.unescape: it drops control characters, and hides NUL behind U+FFFD.
    return chr(code) if code <= sys.maxunicode else "\ufffd"
