"""Thinking tags. One closed block before the answer is in order; any other tag is not."""

import re
from collections.abc import Iterator

from laneproof.checks.corruption.scan import Finding, Scan
from laneproof.definitions.task import THINKING_TAG
from laneproof.printable import quote


def answer_start(text: str) -> int:
    """Past the thinking block that the text begins with, if it has a closed one."""
    opening = _opening(text)
    if not opening:
        return 0
    closing = f"{opening[0][0]}/{opening[0][1:]}"
    at = text.find(closing)
    return at + len(closing) if at >= 0 else 0


def unclosed_thinking(scan: Scan) -> Iterator[Finding]:
    if scan.output.thinking_open:
        yield Finding(0, 0, "the prompt opened a thinking block, and the model never closed it")
    elif (opening := _opening(scan.text)) and not answer_start(scan.text):
        yield Finding(opening.start(), opening.start(), f"{quote(opening[0])} is never closed")


def stray_thinking_tag(scan: Scan) -> Iterator[Finding]:
    opening = _opening(scan.text)
    start = max(len(scan.prefill), opening.end() if opening else 0, answer_start(scan.text))
    tags = list(THINKING_TAG.finditer(scan.text, start))
    # A prompt that names one tag of a pair invites the other.
    named = {tag.replace("/", "") for tag in THINKING_TAG.findall(scan.given) if tags}
    named -= {tag.replace("/", "") for tag in THINKING_TAG.findall(scan.prefill)}
    for tag in tags:
        if tag[0].replace("/", "") not in named and not scan.is_quoted(*tag.span()):
            yield Finding(tag.start(), tag.start(), f"a stray {quote(tag[0])} in the answer")


def _opening(text: str) -> re.Match[str] | None:
    tag = THINKING_TAG.match(text, len(text) - len(text.lstrip()))
    return tag if tag and "/" not in tag[0] else None
