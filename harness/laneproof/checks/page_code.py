"""The CSS and the scripts within a page."""

import html
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bs4 import BeautifulSoup, Tag

from laneproof.checks.markup import elements, position_of
from laneproof.records.validation import Failure

_JAVASCRIPT_TYPES = {"", "module", "text/javascript", "application/javascript", "text/ecmascript"}
_JSON_TYPES = {"importmap", "speculationrules", "application/json", "application/ld+json"}


@dataclass(frozen=True)
class Code:
    source: str
    element: Tag
    attribute: str | None = None
    """The attribute that holds it, where the element's content does not."""

    def placed(self, failure: Failure, page: str) -> Failure:
        """A failure of this code, with its position in the page."""
        start = position_of(page, self.element, inside=not self.attribute)
        if self.attribute:
            message = f"{self.attribute} of <{self.element.name}>: {failure.message}"
            return replace(failure, message=message, position=start)
        position = start + failure.position
        if page.startswith(self.source.replace("\n", "\r\n"), start):  # the parser dropped the CRs
            position += self.source.count("\n", 0, failure.position)
        return replace(failure, position=min(position, len(page)))


def styles(dom: BeautifulSoup) -> Iterator[Code]:
    for element in elements(dom):
        if element.name == "style" and _type(element) in ("", "text/css"):
            yield Code(_content(element), element)
        if "style" in element.attrs:
            yield Code(str(element["style"]), element, "style")


def scripts(dom: BeautifulSoup) -> Iterator[Code]:
    for element in elements(dom):
        if element.name == "script" and _type(element) in _JAVASCRIPT_TYPES:
            yield Code(_content(element), element)
        for name, value in element.attrs.items():
            if name.startswith("on") and name.isalpha():
                yield Code(str(value), element, name)


def json_blocks(dom: BeautifulSoup) -> Iterator[Code]:
    for element in elements(dom):
        if (
            element.name == "script"
            and _type(element) in _JSON_TYPES
            and "src" not in element.attrs
        ):
            yield Code(_content(element), element)


def _type(element: Tag) -> str:
    return str(element.get("type", "")).partition(";")[0].strip().lower()


def _content(element: Tag) -> str:
    source = str(element.string or "")
    # Within SVG the content is ordinary text, whose entities lxml leaves as they are.
    return html.unescape(source) if any(p.name == "svg" for p in element.parents) else source
