"""Using a page as a person does: reading what is in sight, and finding controls by their names.

None of these waits out a timeout where the answer is already known, as a bare locator would.
"""

import re
import time
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Literal

from laneproof.records.validation import Failure, Rejection

if TYPE_CHECKING:
    from playwright.sync_api import Locator, Page

PATIENCE_S = 1.5
"""For a page that debounces its input, or animates a change."""

_POLL_MS = 60
_PRESSED: tuple[Literal["button", "link", "tab"], ...] = ("button", "link", "tab")
_VISIBLE_TEXTS = """() => {
    for (const animation of document.getAnimations())
        if (animation instanceof CSSTransition) animation.finish();
    const inSight = element =>
        element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
    const texts = [];
    const walker = document.createTreeWalker(document, NodeFilter.SHOW_TEXT);
    while (walker.nextNode())
        if (inSight(walker.currentNode.parentElement)) texts.push(walker.currentNode.data);
    for (const field of document.querySelectorAll("input:is([readonly], [disabled])"))
        if (inSight(field)) texts.push(field.value);
    return texts.map(text => text.trim().replace(/\\s+/g, " ")).filter(Boolean);
}"""


def visible_texts(page: "Page") -> list[str]:
    """Each run of text that can be seen, and what stands in read-only fields."""
    texts: list[str] = page.evaluate(_VISIBLE_TEXTS)
    return texts


def require(page: "Page", complaint: Callable[[], str | None], code: str = "wrong_result") -> None:
    """Waits until there is no complaint. If one stays, it rejects the output."""
    from playwright.sync_api import Error

    deadline = time.monotonic() + PATIENCE_S
    while True:
        # Read the clock first, so that the last look is one taken after the deadline.
        is_last = time.monotonic() > deadline
        try:
            wrong = complaint()
        except Error as error:
            if "navigat" not in error.message:
                raise
            wrong = "the page keeps reloading"
        if not wrong:
            return
        if is_last:
            raise Rejection(Failure(code, wrong))
        page.wait_for_timeout(_POLL_MS)


def find(what: str, *ways: "Locator") -> "Locator":
    """The first match of the first way that has one. With none, it rejects the output."""
    found: list[Locator] = []

    def missing() -> str | None:
        found.extend(next(([way.first] for way in ways if way.count()), []))
        return None if found else f"the page has no {what}"

    require(ways[0].page, missing, "missing_control")
    return found[0]


def pressable(page: "Page", name: re.Pattern[str]) -> "Locator":
    """What can be clicked under this name: a button, a link, a tab, or the label of a field."""
    labels = page.locator("label").filter(has_text=name, visible=True)
    by_role = (page.get_by_role(role, name=name) for role in _PRESSED)
    return reduce(lambda either, other: either.or_(other), by_role, labels)


def nearest(anchor: "Locator", wanted: "Locator") -> "Locator":
    """Those of `wanted` in the smallest part of the page that also holds `anchor`."""
    return anchor.locator("xpath=ancestor-or-self::*").filter(has=wanted).last.locator(wanted)
