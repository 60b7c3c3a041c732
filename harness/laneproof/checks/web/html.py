"""An HTML page: its parse errors, its tree, the code within it, and its tags as written.

The parser is html5ever, which reports the errors of tree building as well as of tokenizing.
"""

import bisect
import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import markupever

from laneproof.checks.web.words import OPTIONAL_END, VOID_ELEMENTS
from laneproof.printable import quote
from laneproof.records.validation import Failure, Rejection

if TYPE_CHECKING:
    from bs4 import BeautifulSoup, Tag

_DOCTYPE = re.compile(r"\ufeff?\s*(?:<!--(?:(?!-->).)*-->\s*)*<!doctype", re.IGNORECASE | re.DOTALL)
_OLD_DOCTYPE = re.compile(r'(?<=<!doctype html)\s+public\s+"-//W3C//[^<>]*(?=>)', re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_TABLE_PARTS = {"caption", "colgroup", "thead", "tbody", "tfoot", "tr", "td", "th"}

# html5ever's messages, less its internals.
_WORDING = [
    (r"Bad character.*|Saw .* in state .*", "a character is out of place"),
    (r"(?:Saw|Unexpected) EOF.*|Unexpected token EOF.*", "the page ends inside a tag or element"),
    (r"Unexpected open tag .*:(\S+) at end of body", r"<\1> is never closed"),
    (r"Unexpected open element.*", "an element inside this one is still open"),
    (r"Found special tag while closing.*", "this end tag matches no open element"),
    (r"Unacknowledged self-closing tag", "only a void element can close itself"),
    (r"Unexpected token .*Characters.*|Non-space table text", "text is not allowed here"),
    (r"Unexpected (?:token|characters).*", "this is not allowed here"),
]

_JAVASCRIPT_TYPES = {"", "module", "text/javascript", "application/javascript", "text/ecmascript"}
_JSON_TYPES = {"importmap", "speculationrules", "application/json", "application/ld+json"}

MAX_DEPTH = 200
RAW_TEXT = ("script", "style", "textarea", "title", "xmp")

# Every closing mark is optional, so that a page without it is still read once only.
_TAG = re.compile(
    r"""<!--.*?(?:-->|\Z)"""
    r"""|<(/?)([a-zA-Z][^\s/>]*)(?:[^>=]+|=\s*(?:"[^"]*"?|'[^']*'?)?)*>?""",
    re.DOTALL,
)
_END_OF_RAW_TEXT = {name: re.compile(rf"</{name}|\Z", re.IGNORECASE) for name in RAW_TEXT}
# These need no end tag either, but they do nest where their parent is missing.
_ENDS_WITH_PARENT = {"rb", "rp", "rt", "rtc", "optgroup"}
_THEIR_PARENTS = {"ruby", "select"}
_NEVER_NESTED = VOID_ELEMENTS | (OPTIONAL_END - _ENDS_WITH_PARENT)


class WrittenTag(NamedTuple):
    """A tag as it was written, with its position, which no parser's tree keeps."""

    name: str
    closes: bool
    start: int
    end: int


def has_doctype(text: str) -> bool:
    return bool(_DOCTYPE.match(text))


def _repaired(text: str) -> str:
    """The page as a browser would build it, with every tag written out."""
    _refuse_deep(text)
    before, after = _context(text)
    return _parse(before + text + after).into_dom().serialize()


def first_error(text: str) -> Failure | None:
    """Only the first, since the rest mostly follow from it."""
    _refuse_deep(text)
    before, after = _context(text)
    page = _OLD_DOCTYPE.sub(lambda found: " " * len(found[0]), text, count=1)
    errors = _parse(before + page + after).errors()
    if not errors:
        return None

    # An error comes without a position: find the shortest start of the page that has it.
    def has_it(end: int) -> bool:
        return _parse(f"{before}{page[:end]}").errors()[:1] == errors[:1]

    if re.search("EOF|at end of body", errors[0]):
        at = len(text)  # a start of the page has such errors for being one
    else:
        ends = [*(tag.end for tag in tags(page)), len(page)]
        index = min(bisect.bisect_left(ends, True, key=has_it), len(ends) - 1)
        at = ends[index - 1] if index else 0
    wording = next(
        (
            found.expand(new)
            for old, new in _WORDING
            if (found := re.fullmatch(old, errors[0], re.S))
        ),
        errors[0][0].lower() + errors[0][1:],
    )
    place = f", in {quote(text[at:].lstrip(), 40)}" if text[at:].strip() else ""
    return Failure("malformed_html", wording + place, at)


def _context(text: str) -> tuple[str, str]:
    """What a fragment needs around it to be a page."""
    if has_doctype(text):
        return "", ""
    first = next(tags(text), None)
    if first and first.name in _TABLE_PARTS:
        row = "<tr>" if first.name in ("td", "th") else ""
        return f"<!doctype html><table>{row}", "</table>"
    return "<!doctype html>", ""


def _parse(page: str) -> markupever.Parser:
    parser = markupever.Parser(markupever.HtmlOptions(exact_errors=True))
    return parser.process(_SURROGATE.sub("\0", page)).finish()


def parse_dom(text: str) -> "BeautifulSoup":
    from bs4 import BeautifulSoup

    # By itself lxml predates HTML5: it leaves a <p> open across <section>, and <main> in <head>.
    return BeautifulSoup(_repaired(text), "lxml")


def outline(dom: "BeautifulSoup") -> list[object]:
    """Equal for pages that differ only in quoting, attribute order, comments or indentation."""
    from bs4.element import NavigableString, PreformattedString, Tag

    nodes: list[object] = []
    depths = {id(dom): 0}
    for node in dom.descendants:
        depth = depths[id(node.parent)] + 1
        if isinstance(node, Tag):
            depths[id(node)] = depth
            nodes.append([depth, node.name, node.attrs])
        elif isinstance(node, NavigableString) and not isinstance(node, PreformattedString):
            exact = node.parent is not None and node.parent.name in ("pre", "textarea", "script")
            if text := str(node) if exact else " ".join(node.split()):
                nodes.append([depth, text])
    return nodes


def elements(dom: "BeautifulSoup") -> list["Tag"]:
    """Every element in order, several times as fast as `find_all`."""
    from bs4 import Tag

    return [node for node in dom.descendants if isinstance(node, Tag)]


def position_of(text: str, element: "Tag", *, inside: bool = False) -> int:
    """Where an element's start tag begins, or its content; 0 if the tag is only implied."""
    earlier = sum(node.name == element.name for node in element.find_all_previous(True))
    written = (tag for tag in tags(text) if tag.name == element.name and not tag.closes)
    return next((tag.end if inside else tag.start for tag in islice(written, earlier, None)), 0)


@dataclass(frozen=True)
class EmbeddedCode:
    """CSS, a script or JSON within a page."""

    source: str
    element: "Tag"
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


def styles(dom: "BeautifulSoup") -> Iterator[EmbeddedCode]:
    for element in elements(dom):
        if element.name == "style" and _type(element) in ("", "text/css"):
            yield EmbeddedCode(_content(element), element)
        if "style" in element.attrs:
            yield EmbeddedCode(str(element["style"]), element, "style")


def scripts(dom: "BeautifulSoup") -> Iterator[EmbeddedCode]:
    for element in elements(dom):
        if element.name == "script" and _type(element) in _JAVASCRIPT_TYPES:
            yield EmbeddedCode(_content(element), element)
        for name, value in element.attrs.items():
            if name.startswith("on") and name.isalpha():
                yield EmbeddedCode(str(value), element, name)


def json_blocks(dom: "BeautifulSoup") -> Iterator[EmbeddedCode]:
    for element in elements(dom):
        if (
            element.name == "script"
            and _type(element) in _JSON_TYPES
            and "src" not in element.attrs
        ):
            yield EmbeddedCode(_content(element), element)


def _type(element: "Tag") -> str:
    return str(element.get("type", "")).partition(";")[0].strip().lower()


def _content(element: "Tag") -> str:
    source = str(element.string or "")
    # Within SVG the content is ordinary text, whose entities lxml leaves as they are.
    return html.unescape(source) if any(p.name == "svg" for p in element.parents) else source


def tags(text: str) -> Iterator[WrittenTag]:
    position = 0
    while found := _TAG.search(text, position):
        position = found.end()
        if found[2]:
            tag = WrittenTag(found[2].lower(), bool(found[1]), found.start(), position)
            yield tag
            if tag.name in _END_OF_RAW_TEXT and not (tag.closes or found[0].endswith("/>")):
                end = _END_OF_RAW_TEXT[tag.name].search(text, position)
                position = end.start() if end else position


def _refuse_deep(text: str) -> None:
    """HTML5 parsing takes time in the square of the depth, so this comes before it."""
    if text.count("<") <= MAX_DEPTH:
        return
    unclosed: list[str] = []
    for name, closes, start, end in tags(text):
        if closes:
            while unclosed and unclosed[-1] in _ENDS_WITH_PARENT and name in _THEIR_PARENTS:
                unclosed.pop()
            if name in unclosed:
                del unclosed[-1 - unclosed[::-1].index(name)]
        elif name not in _NEVER_NESTED and not (
            text[end - 2] == "/" and {"svg", "math"} & {name, *unclosed}
        ):
            unclosed.append(name)
        if len(unclosed) > MAX_DEPTH:
            message = f"elements are nested deeper than the limit of {MAX_DEPTH}"
            raise Rejection(Failure("too_deep", message, start))
