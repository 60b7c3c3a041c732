"""What a validator of web pages imports. The built-in ones use nothing else but `laneproof`."""

from laneproof.checks.json_text import parse_strict
from laneproof.checks.validator import Pattern, Phrase, Selector
from laneproof.checks.web import words
from laneproof.checks.web.css import css_failures
from laneproof.checks.web.html import (
    RAW_TEXT,
    EmbeddedCode,
    WrittenTag,
    elements,
    first_error,
    has_doctype,
    json_blocks,
    position_of,
    scripts,
    styles,
    tags,
)
from laneproof.checks.web.javascript import parsed
from laneproof.checks.web.user import find, nearest, pressable, require, visible_texts
from laneproof.grammar import patterns
from laneproof.printable import quote
from laneproof.records.validation import Rejection

__all__ = [
    "RAW_TEXT",
    "EmbeddedCode",
    "Pattern",
    "Phrase",
    "Rejection",
    "Selector",
    "WrittenTag",
    "css_failures",
    "elements",
    "find",
    "first_error",
    "has_doctype",
    "json_blocks",
    "nearest",
    "parse_strict",
    "parsed",
    "patterns",
    "position_of",
    "pressable",
    "quote",
    "require",
    "scripts",
    "styles",
    "tags",
    "visible_texts",
    "words",
]
