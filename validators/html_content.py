"""Validators of what a page holds."""

from collections.abc import Iterator
from typing import Annotated

from bs4 import Tag
from pydantic import Field, NonNegativeInt

from laneproof import Failure, Output, validator
from laneproof.web import Pattern, Phrase, Selector, elements, patterns, position_of, quote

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
    found = output.dom.select(selector)
    count = len(found)
    if exactly is None and min is None and max is None:
        min = 1
    for wanted, is_wrong in [
        (f"{exactly}", exactly is not None and count != exactly),
        (f"at least {min}", min is not None and count < min),
        (f"at most {max}", max is not None and count > max),
    ]:
        if is_wrong:
            at = position_of(output.text, found[-1]) if found else 0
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
    found = output.dom.select(selector)
    if not found:
        yield Failure("missing_element", f"nothing matches {quote(selector, 200)}")
        return
    exact = equals if isinstance(equals, list) else [equals] * len(found)
    if len(exact) != len(found):
        message = f"{len(found)} elements match {quote(selector)}, expected {len(exact)}"
        yield Failure("wrong_count", message, position_of(output.text, found[-1]))
        return
    for element, wanted in zip(found, exact, strict=True):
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
    labels = [label for label in output.dom.select("label") if _has_own_text(label)]
    labelled = {label["for"] for label in labels if "for" in label.attrs}
    wrapping = {id(label) for label in labels}
    ids = {element["id"] for element in elements(output.dom) if "id" in element.attrs}
    for field in fields:
        if not (
            field.get("id") in labelled
            or id(field.find_parent("label")) in wrapping
            or field.get("aria-label")
            or ids.intersection(str(field.get("aria-labelledby", "")).split())
        ):
            message = f"<{field.name}> has no label"
            yield Failure("missing_label", message, position_of(output.text, field))
            return


def _has_own_text(label: Tag) -> bool:
    """The options of a select within it are not its text."""
    return len(_text(label)) > sum(len(_text(select)) for select in label.find_all("select"))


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
