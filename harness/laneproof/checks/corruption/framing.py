"""Checks of how an output begins and ends: empty, cut off, started over, or still thinking.

One closed thinking block before the answer is in order; any other thinking tag is not.
"""

import re
from collections.abc import Iterator

from laneproof.checks.corruption.scan import Hit, Scan
from laneproof.definitions.task import THINKING_TAG
from laneproof.printable import quote

_SOMETHING_VISIBLE = re.compile(r"[^\s\u00ad\u200b-\u200f\u2060-\u2064\u2800\u3164\ufeff]")
_PAGE_PARTS = re.compile(
    # What may quote a page is matched whole, and so passed over.
    r"<(?:!--.*?(?:-->|\Z)|(script|textarea|pre|code|template)\b.*?(?:</\1|\Z)"
    r"""|iframe\b(?:[^>"']++|"[^"]*+"|'[^']*+')*+|(?P<once>!doctype|html|head|body)(?=[\s>]))""",
    re.IGNORECASE | re.DOTALL,
)
# A repeat after a comma or a full stop is rhetoric. One that starts over in mid-sentence is not.
_FALSE_START = re.compile(r"\s*+([^\W\d_][^\n]{10,300}?[\w:]) ?\1")
_FALSE_START_OF_JSON = re.compile(r'\s*+([{\[]\s*+".{1,300}?)\1', re.DOTALL)
# What is left of a tag that a reasoning parser cut in the wrong place.
_PIECE_OF_TAG = re.compile(
    r"\A\s*+(?:(?:(?:(?:/?t)?h)?i)?n)?k(?:ing)?>|\A\s*+/?(?:reasoning|thought)>"
    r"|/(?<![<\w]/)think(?:ing)?>"
    r"|</think(?:ing)?(?![\w>:-])|</th(?:in?)?\s*+\Z|\A\s*+<think(?=\n)"
)


def empty_output(scan: Scan) -> Iterator[Hit]:
    """There is no visible answer and no tool call."""
    start = max(len(scan.prefill), _answer_start(scan.text))
    is_thinking = bool(scan.output.reasoning) and _may_end_in_thought(scan)
    if not (is_thinking or scan.output.tool_calls or _SOMETHING_VISIBLE.search(scan.text, start)):
        yield Hit(0, 0, "no answer was generated")


def truncated(scan: Scan) -> Iterator[Hit]:
    """The token budget ran out before the answer ended."""
    if scan.output.finish_reason == "length":
        yield Hit(len(scan.text), len(scan.text), "the token budget ran out")


def doubled_prefill(scan: Scan) -> Iterator[Hit]:
    """The output repeats its prefill or starts over."""
    at = _echo(scan) or _second_page(scan) or _false_start(scan.text)
    if at:
        yield Hit(at, at, f"the output starts over: {quote(scan.after(at))}")


def _echo(scan: Scan) -> int | None:
    text, prefill = scan.text, scan.prefill.strip()
    continuation = text[len(scan.prefill) :].lstrip()
    if not prefill or not continuation.startswith(prefill):
        return None
    if _depth(prefill) > 0:  # "[" may well go on with "[", if both are closed
        nested = _depth(text) == 0
    elif tag := re.fullmatch(r"<(\w+)[^<>]*>", prefill):
        nested = text.count(f"<{tag[1]}") == text.count(f"</{tag[1]}")
    else:
        nested = len(prefill) < 3  # "1" may go on with "1"
    return None if nested else len(text) - len(continuation)


def _depth(text: str) -> int:
    return sum(map(text.count, "[{")) - sum(map(text.count, "]}"))


def _second_page(scan: Scan) -> int | None:
    raw = scan.output.text  # where a page that is quoted with &lt; is no page
    if scan.output.format != "html" and not raw.lstrip().startswith("<"):
        return None
    seen = set()
    for part in _PAGE_PARTS.finditer(raw):
        if name := (part["once"] or "").lower():
            if name in seen:
                return scan.source.place_of(part.start())
            seen.add(name)
    return None


def _false_start(text: str) -> int | None:
    found = _FALSE_START.match(text)
    if found and len(set(found[1].lower().split())) >= 3:
        return found.end() - len(found[1])
    found = _FALSE_START_OF_JSON.match(text)
    return found.end(1) if found and _depth(text) > 0 else None


def _answer_start(text: str) -> int:
    """Past the thinking block that the text begins with, if it has a closed one."""
    opening = _opening(text)
    if not opening:
        return 0
    closing = f"{opening[0][0]}/{opening[0][1:]}"
    at = text.find(closing)
    return at + len(closing) if at >= 0 else 0


def _may_end_in_thought(scan: Scan) -> bool:
    """A task that expects to be cut off, as a probe does, may be so before its answer."""
    return scan.output.finish_reason == "length" and "truncated" in scan.settings.off


def unclosed_thinking(scan: Scan) -> Iterator[Hit]:
    """A thinking block never closes."""
    if _may_end_in_thought(scan):
        return
    if scan.output.thinking_open:
        yield Hit(0, 0, "the prompt opened a thinking block, and the model never closed it")
    elif (opening := _opening(scan.text)) and not _answer_start(scan.text):
        yield Hit(opening.start(), opening.start(), f"{quote(opening[0])} is never closed")


def stray_thinking_tag(scan: Scan) -> Iterator[Hit]:
    """A thinking tag stands outside one closed block before the answer."""
    opening = _opening(scan.text)
    start = max(len(scan.prefill), opening.end() if opening else 0, _answer_start(scan.text))
    tags = list(THINKING_TAG.finditer(scan.text, start))
    # A prompt that names one tag of a pair invites the other.
    named = {tag.replace("/", "") for tag in THINKING_TAG.findall(scan.given) if tags}
    named -= {tag.replace("/", "") for tag in THINKING_TAG.findall(scan.prefill)}
    for tag in tags:
        if tag[0].replace("/", "") not in named and not scan.is_quoted(*tag.span()):
            yield Hit(tag.start(), tag.start(), f"a stray {quote(tag[0])} in the answer")
    for piece in _PIECE_OF_TAG.finditer(scan.prose, len(scan.prefill)):
        yield Hit(*piece.span(), f"{quote(piece[0].strip())} is a piece of a thinking tag")


def _opening(text: str) -> re.Match[str] | None:
    tag = THINKING_TAG.match(text, len(text) - len(text.lstrip()))
    return tag if tag and "/" not in tag[0] else None
