"""Validators of what a page shows in a browser."""

import re
from collections.abc import Iterator

from laneproof import Failure, Output, validator
from laneproof.web import find, pressable, require

_THEME = re.compile(r"theme|\b(?:dark|light|mode)\b|☀|🌙|🌞|🌓", re.IGNORECASE)

_COLOURS = """() => {
    for (const animation of document.getAnimations())
        if (animation instanceof CSSTransition) animation.finish();
    const parts = document.querySelectorAll("html, body, body > div, main, .card, table");
    return [...parts].map(part => {
        const style = getComputedStyle(part);
        return [style.color, style.backgroundColor, style.backgroundImage, style.filter];
    });
}"""

# Two bars make three changes of colour along some line. Text and axes are too thin to count.
_HAS_BARS = """() => [...document.querySelectorAll("canvas")].some(canvas => {
    const { width, height } = canvas, THICK = 5;
    if (!(width && height && canvas.offsetWidth && canvas.offsetHeight)) return false;
    const pen = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    pen.drawImage(canvas, 0, 0);
    const { data } = pen.getImageData(0, 0, width, height);
    const differ = (a, b) =>
        [0, 1, 2, 3].some(c => Math.abs(data[4 * a + c] - data[4 * b + c]) > 24);
    const crossesBars = (start, length, along, across) => {
        let changes = 0, last = null;
        for (let n = 0; n < length - THICK; n += 2) {
            const at = start + n * along;
            let solid = true;
            for (let d = 1; d < THICK && solid; d++)
                solid = ![along, across, along + across].some(way => differ(at, at + d * way));
            if (!solid) continue;
            changes += last !== null && differ(last, at);
            last = at;
        }
        return changes >= 3;
    };
    for (let y = height - THICK; y >= 0; y -= 4)
        if (crossesBars(y * width, width, 1, width)) return true;
    for (let x = 0; x < width - THICK; x += 4)
        if (crossesBars(x, height, width, 1)) return true;
    return false;
})"""


@validator
def page_loads(output: Output) -> Iterator[Failure]:
    """The page opens in a browser, with no uncaught error."""
    output.page.wait_for_load_state()
    yield from ()


@validator
def page_switches_theme(output: Output, *, bar_chart: bool = False) -> Iterator[Failure]:
    """A switch changes the page's colours, and back. A `bar_chart` is drawn in both themes."""
    page = output.page

    def no_chart() -> str | None:
        return None if not bar_chart or page.evaluate(_HAS_BARS) else "no canvas shows a bar chart"

    def colours(*, as_at_first: bool) -> str | None:
        if (page.evaluate(_COLOURS) == first) == as_at_first:
            return None
        return f"the page's colours did not {'come back' if as_at_first else 'change'}"

    require(page, no_chart)
    first = page.evaluate(_COLOURS)
    output.step("switching the theme")
    named, buttons = pressable(page, _THEME), page.get_by_role("button")
    ticks = page.get_by_role("switch").or_(page.get_by_role("checkbox"))
    ways = named.and_(buttons), named.and_(page.locator("label")), ticks, buttons, named
    find("button labelled Theme", *ways).click()
    require(page, lambda: colours(as_at_first=False) or no_chart())
    output.step("switching the theme back")
    find("button labelled Theme", *ways).click()
    require(page, lambda: colours(as_at_first=True) or no_chart())
    yield from ()
