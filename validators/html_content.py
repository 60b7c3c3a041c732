"""Validators of what a page holds."""

from collections.abc import Iterator
from typing import Annotated

from bs4 import Tag
from pydantic import Field, NonNegativeInt

from laneproof import Failure, Output, validator
from laneproof.checks.arguments import Pattern, Phrase, Selector
from laneproof.checks.markup import position_of
from laneproof.grammar import patterns
from laneproof.printable import quote

Selectors = Annotated[list[Selector], Field(min_length=1)]

_FIELDS = (
    "select, textarea, "
    "input:not([type=hidden], [type=submit], [type=reset], [type=button], [type=image])"
)


@validator
def html_has(output: Output, *, selectors: Selectors) -> Iterator[Failure]:
    """Each selector matches an element."""
    for selector in selectors:
        if output.dom.select_one(selector) is None:
            yield Failure("missing_element", f"nothing matches {quote(selector, 200)}")


@validator
def html_lacks(output: Output, *, selectors: Selectors) -> Iterator[Failure]:
    """No selector matches an element."""
    for selector in selectors:
        if element := output.dom.select_one(selector):
            message = f"<{element.name}> matches {quote(selector)}, which is not allowed"
            yield Failure("forbidden_element", message, position_of(output.text, element))


@validator
def html_count(
    output: Output,
    *,
    selector: Selector,
    exactly: NonNegativeInt | None = None,
    min: NonNegativeInt | None = None,
    max: NonNegativeInt | None = None,
) -> Iterator[Failure]:
    """The selector matches `exactly` so many elements, or `min` to `max`; else at least one."""
    elements = output.dom.select(selector)
    count = len(elements)
    if exactly is None and min is None and max is None:
        min = 1
    for wanted, is_wrong in [
        (f"{exactly}", exactly is not None and count != exactly),
        (f"at least {min}", min is not None and count < min),
        (f"at most {max}", max is not None and count > max),
    ]:
        if is_wrong:
            at = position_of(output.text, elements[-1]) if elements else 0
            message = f"{count} elements match {quote(selector, 200)}, expected {wanted}"
            yield Failure("wrong_count", message, at)


@validator
def html_text(
    output: Output,
    *,
    selector: Selector,
    equals: str | list[str] | None = None,
    contains: Phrase | None = None,
    pattern: Pattern | None = None,
) -> Iterator[Failure]:
    """Every matching element has text: any, or as stated. A list gives each one's, in order."""
    elements = output.dom.select(selector)
    if not elements:
        yield Failure("missing_element", f"nothing matches {quote(selector, 200)}")
        return
    exact = equals if isinstance(equals, list) else [equals] * len(elements)
    if len(exact) != len(elements):
        message = f"{len(elements)} elements match {quote(selector)}, expected {len(exact)}"
        yield Failure("wrong_count", message, position_of(output.text, elements[-1]))
        return
    for element, wanted in zip(elements, exact, strict=True):
        if demand := _unmet(_text(element), wanted, contains, pattern):
            message = f"<{element.name}> reads {quote(_text(element))}, expected {demand}"
            yield Failure("wrong_text", message, position_of(output.text, element))
            return


@validator
def html_labels(output: Output) -> Iterator[Failure]:
    """There are fields to fill in, and each has a label with text, or an ARIA name."""
    fields = output.dom.select(_FIELDS)
    if not fields:
        yield Failure("missing_element", "the page has no input")
    labelled = {label.get("for") for label in output.dom.select("label[for]") if _text(label)}
    for field in fields:
        around = field.find_parent("label")
        is_named = field.get("aria-label") or field.get("aria-labelledby")
        if not (is_named or field.get("id") in labelled or (around and _text(around))):
            message = f"<{field.name}> has no label"
            yield Failure("missing_label", message, position_of(output.text, field))
            return


def _unmet(text: str, equals: str | None, contains: str | None, pattern: str | None) -> str | None:
    if equals is not None and text != equals:
        return quote(equals)
    if contains and contains not in text:
        return f"it to contain {quote(contains)}"
    if pattern and not patterns.find(pattern, text):
        return f"a match of {quote(pattern)}"
    return None if text or equals == "" or pattern else "some text"


def _text(element: Tag) -> str:
    return " ".join(element.get_text().split())
