"""Validators of how a page is written. Every task of the format "html" has all three."""

import re
from collections.abc import Iterator
from html import unescape
from itertools import islice, pairwise

from bs4 import Tag

from laneproof import Failure, Output, validator
from laneproof.web import (
    RAW_TEXT,
    Rejection,
    WrittenTag,
    css_failures,
    elements,
    first_error,
    has_doctype,
    json_blocks,
    parse_strict,
    parsed,
    position_of,
    quote,
    scripts,
    styles,
    tags,
)
from laneproof.web import words as known

_MOST_FAILURES = 5
_CUSTOM_ELEMENT = re.compile(r"[a-z][\w.]*-[\w.-]*")
# Event handlers, and what has a separator: data-*, aria-*, xml:lang, and frameworks' own.
_OPEN_ENDED_ATTRIBUTE = re.compile(r"on[a-z]+|[\w.]*[-:@][\w.:@-]+")
# A tag that lost its "<" is text to a parser, which misses no optional or void tag.
_REST_OF_TAG = re.compile(r"""/([a-z][a-z1-6]*+)>|\w=(?:"[^"<>]*"|'[^'<>]*') ?/?>""")
_LISTS = {"ul", "ol", "select", "dl"}
_ITEMS = {"li", "option", "dt", "dd"}


@validator
def html_well_formed(output: Output, *, document: bool = False) -> Iterator[Failure]:
    """Valid HTML syntax as written; with `document`, a whole page from doctype to </html>."""
    text = output.text
    if failure := _wrapping(text) or first_error(text):
        yield failure
    yield from islice(_unknown_names(output), _MOST_FAILURES)
    yield from islice(_stray_text(text), _MOST_FAILURES)
    if document and not has_doctype(text):
        yield Failure("missing_doctype", "the page does not begin with <!DOCTYPE html>")
    if not _ends_with(text, "html") and (document or _is_cut_off(output)):
        yield Failure("unclosed_page", "the page does not end with </html>", len(text))


@validator
def html_css(output: Output) -> Iterator[Failure]:
    """Every rule and declaration in <style> and in style attributes is valid CSS."""
    failures = (
        code.placed(failure, output.text)
        for code in styles(output.dom)
        for failure in css_failures(code.source, declarations=bool(code.attribute))
    )
    return islice(failures, _MOST_FAILURES)


@validator
def html_javascript(output: Output) -> Iterator[Failure]:
    """Every script and event handler parses, and so does every block of JSON."""
    return islice(_script_failures(output), _MOST_FAILURES)


def _script_failures(output: Output) -> Iterator[Failure]:
    for code in scripts(output.dom):
        if failure := parsed(code.source).first_error():
            yield code.placed(failure, output.text)
    for code in json_blocks(output.dom):
        try:
            parse_strict(code.source)
        except Rejection as rejection:
            yield code.placed(rejection.failure, output.text)


def _wrapping(text: str) -> Failure | None:
    """What the parser would take for the text of a fragment."""
    written = tags(text)
    first = next(written, None)
    if first is None:
        return Failure("not_html", "there is no HTML element")
    if "```" in text:
        for start, end in [(0, first.start), ([first, *written][-1].end, len(text))]:
            if (at := text.find("```", start, end)) >= 0:
                return Failure("code_fence", "a Markdown fence is not HTML", at)
    return None


def _unknown_names(output: Output) -> Iterator[Failure]:
    for element in elements(output.dom):
        name = element.name
        if name in known.HTML_ELEMENTS or _is_known_foreign(element):
            for attribute, value in element.attrs.items():
                # SVG and MathML have names of their own, but none that stands without a value.
                if not (_is_attribute(attribute) or (value and _is_foreign(element))):
                    message = f"{quote(attribute)} is not an attribute of <{name}>"
                    yield Failure("unknown_attribute", message, position_of(output.text, element))
        elif not _CUSTOM_ELEMENT.fullmatch(name):
            message = f"{quote(name)} is not an HTML element"
            yield Failure("unknown_element", message, position_of(output.text, element))


def _stray_text(page: str) -> Iterator[Failure]:
    for before, after in pairwise(tags(page)):
        text = page[before.end : after.start]
        if not text.strip() or "<" in text or (before.name in RAW_TEXT and not before.closes):
            continue  # "<" is a comment here, or an error that the parser reports
        if (at := _rest_of_tag(text, before)) is not None:
            message = f"{quote(text[at:], 30)} is part of a broken tag"
            yield Failure("stray_text", message, before.end + at)
        elif before.closes and before.name in _ITEMS and any(map(str.isalnum, unescape(text))):
            message = f"{quote(text.strip(), 30)} stands between the items of a list"
            yield Failure("stray_text", message, before.end)


def _rest_of_tag(text: str, before: WrittenTag) -> int | None:
    if before.closes and text.rstrip() == ">":
        return 0
    if before.name in _LISTS and text.lstrip().partition(">")[0] in _ITEMS:
        return 0
    # Markup that a page shows needs only its "<" escaped.
    if ">" not in text or "<" in unescape(text):
        return None
    rests = _REST_OF_TAG.finditer(text)
    return next((r.start() for r in rests if not r[1] or r[1] in known.OPTIONAL_END), None)


def _is_attribute(name: str) -> bool:
    return name in known.ATTRIBUTES or bool(_OPEN_ENDED_ATTRIBUTE.fullmatch(name))


def _is_foreign(element: Tag) -> bool:
    return any(part.name in ("svg", "math") for part in (element, *element.parents))


def _is_known_foreign(element: Tag) -> bool:
    # Drawing programs leave elements of their own namespaces in SVG.
    return (element.name in known.ELEMENTS or ":" in element.name) and _is_foreign(element)


def _ends_with(text: str, name: str) -> bool:
    if text.rstrip().lower().endswith(f"</{name}>"):
        return True
    return [(tag.name, tag.closes) for tag in tags(text)][-1:] == [(name, True)]


def _is_cut_off(output: Output) -> bool:
    """HTML lets a page leave out </body> and </html>, which only its style tells from a cut."""
    text, body = output.text, output.dom.body
    written = [*tags(text)]
    opened = {tag.name for tag in written if not tag.closes}
    if not (has_doctype(text) or opened & {"html", "body"}) or _ends_with(text, "body"):
        return False
    if not (body and body.contents):
        return True
    closes_what_it_need_not = any(tag.closes and tag.name in known.OPTIONAL_END for tag in written)
    return "body" in opened and (closes_what_it_need_not or text.rstrip()[-1].isalnum())
