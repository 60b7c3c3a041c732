"""Parsing by html5ever, which reports the errors of tree building as well as of tokenizing."""

import bisect
import re

import markupever

from laneproof.checks.html_tags import refuse_deep, tags
from laneproof.printable import quote
from laneproof.records.validation import Failure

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


def has_doctype(text: str) -> bool:
    return bool(_DOCTYPE.match(text))


def repaired(text: str) -> str:
    """The page as a browser would build it, with every tag written out."""
    refuse_deep(text)
    before, after = _context(text)
    return _parse(before + text + after).into_dom().serialize()


def first_error(text: str) -> Failure | None:
    """Only the first, since the rest mostly follow from it."""
    refuse_deep(text)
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
