"""An output as its reader gets it: JSON escapes and HTML character references decoded in place.

Nothing is parsed, so text that is cut off, fenced or nested without end is decoded all the same.
"""

import html
import json
import re
import sys
from collections.abc import Iterator

from laneproof.checks.corruption.rewriting import Rewritten
from laneproof.definitions.task import Format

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


def decoded(text: str, format: Format) -> Rewritten:
    if format == "html" or (format == "text" and _PAGE_IN_TEXT.match(text)):
        return Rewritten(text, _REFERENCE.finditer(text), _referenced)
    if "\\" not in text:
        return Rewritten(text)
    escapes = _ESCAPE.finditer(text) if format == "json" else _escapes_in_text(text)
    return Rewritten(text, escapes, lambda escape: json.loads(f'"{escape}"'))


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
