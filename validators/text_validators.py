"""Validators of any output, read as plain text."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, NonNegativeInt

from laneproof import Failure, Output, validator
from laneproof.checks.validator import Pattern, Phrase
from laneproof.grammar import patterns
from laneproof.printable import quote

Phrases = Phrase | Annotated[list[Phrase], Field(min_length=1)]


@validator
def text_equals(
    output: Output, *, value: str, strip: bool = True, ignore_case: bool = False
) -> Iterator[Failure]:
    """Exactly this text, but for white space around it."""
    found, wanted = (output.text.strip(), value.strip()) if strip else (output.text, value)
    fold = str.casefold if ignore_case else str
    if fold(found) != fold(wanted):
        pairs = enumerate(zip(found, wanted, strict=False))
        same = next((i for i, (a, b) in pairs if fold(a) != fold(b)), min(len(found), len(wanted)))
        start = max(same - 20, 0)
        message = f"expected {quote(wanted[start:])}, found {quote(found[start:])}"
        yield Failure("wrong_text", message, output.text.find(found) + same)


@validator
def text_contains(
    output: Output, *, value: Phrases, ignore_case: bool = False
) -> Iterator[Failure]:
    """Holds this text, or each of a list."""
    for phrase, found in _search(output.text, value, ignore_case):
        if not found:
            yield Failure("missing_text", f"{quote(phrase)} is missing")


@validator
def text_lacks(output: Output, *, value: Phrases, ignore_case: bool = False) -> Iterator[Failure]:
    """Does not hold this text, or any of a list."""
    for phrase, found in _search(output.text, value, ignore_case):
        if found:
            yield Failure("forbidden_text", f"{quote(phrase)} is not allowed", found.start())


@validator
def text_regex(output: Output, *, pattern: Pattern, whole: bool = False) -> Iterator[Failure]:
    """Matches a regular expression somewhere, or as a whole but for white space around it."""
    if not patterns.find(pattern, output.text.strip() if whole else output.text, whole=whole):
        subject = f"{quote(output.text)} does not match" if whole else "nothing matches"
        yield Failure("no_match", f"{subject} {quote(pattern, 200)}")


@validator
def text_length(
    output: Output, *, min: NonNegativeInt = 0, max: NonNegativeInt | None = None
) -> Iterator[Failure]:
    """From `min` to `max` characters, the prefill included."""
    length = len(output.text)
    if length < min:
        yield Failure("too_short", f"{length} characters, expected at least {min}", length)
    if max is not None and length > max:
        yield Failure("too_long", f"{length} characters, expected at most {max}", max)


@validator
def ascii_only(output: Output) -> Iterator[Failure]:
    """No character outside ASCII."""
    if found := re.search(r"[^\x00-\x7f]", output.text):
        message = f"{quote(found[0])} (U+{ord(found[0]):04X}) is not ASCII"
        yield Failure("not_ascii", message, found.start())


def _search(
    text: str, phrases: str | list[str], ignore_case: bool
) -> Iterator[tuple[str, re.Match[str] | None]]:
    for phrase in [phrases] if isinstance(phrases, str) else phrases:
        yield phrase, re.search(re.escape(phrase), text, re.IGNORECASE if ignore_case else 0)
