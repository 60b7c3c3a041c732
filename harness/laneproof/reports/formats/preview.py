"""A generated page, rewritten to hold only what draws text and boxes.

The frame's sandbox and the report's policy forbid scripts and requests. This goes further, for no
policy covers a link that is followed or a host that is looked up ahead of time.
"""

import re
from html import escape
from html.parser import HTMLParser

from laneproof.reports.formats.text import spelled

_TAGS = re.compile(
    r"html|body|main|section|article|aside|header|footer|nav|div|p|h[1-6]|hr|br|pre|blockquote|"
    r"address|figure|figcaption|details|summary|[uod]l|li|d[td]|table|caption|thead|tbody|tfoot|"
    r"t[rhd]|a|span|[biusq]|em|strong|small|su[bp]|code|kbd|samp|mark|abbr|cite|time|del|ins|"
    r"form|fieldset|legend|label|input|button|select|option|textarea|output|progress|meter|canvas"
)
_ATTRIBUTES = re.compile(
    r"class|id|lang|dir|style|colspan|rowspan|width|height|type|value|placeholder|max|min|"
    r"checked|selected|disabled|open|hidden"
)
_NEVER_DRAWN = ("script", "title", "template", "iframe", "noembed", "noframes")
# An escape could spell any of these names, so only those of characters past U+0FFF are kept.
_FETCHES = re.compile(
    r"\\(?![1-9a-f][0-9a-f]{3})|(?:url|src|image|image-set)(?=\()|@import", re.IGNORECASE
)


def inert_page(page: str) -> str:
    rewriter = _Rewriter()
    rewriter.feed(page.replace("<![", "<!-["))  # the parser raises on an unknown marked section
    rewriter.close()
    return "<!DOCTYPE html>" + "".join(rewriter.written)


def _inert_css(css: str) -> str:
    return _FETCHES.sub("-off-", css).replace("<", " ")


def _shown(text: str) -> str:
    return spelled(re.sub(r"[\t\r\xa0]", " ", text))


def _attribute(name: str, value: str) -> str:
    return f' {name}="{escape(_inert_css(_shown(value)) if name == "style" else _shown(value))}"'


class _Rewriter(HTMLParser):
    """Nothing is copied: every tag is written afresh, and all else is escaped."""

    def __init__(self) -> None:
        super().__init__()
        self.written: list[str] = []
        self._within: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "style" or tag in _NEVER_DRAWN:
            self._within = tag
        elif _TAGS.fullmatch(tag):
            kept = (_attribute(n, value or "") for n, value in attrs if _ATTRIBUTES.fullmatch(n))
            self.written.append(f"<{tag}{''.join(kept)}>")

    def handle_endtag(self, tag: str) -> None:
        if tag == self._within:
            self._within = None
        elif _TAGS.fullmatch(tag):
            self.written.append(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        if self._within == "style":
            self.written.append(f"<style>{_inert_css(_shown(data))}</style>")
        elif self._within is None:
            self.written.append(escape(_shown(data)))
