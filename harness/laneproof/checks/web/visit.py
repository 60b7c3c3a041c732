"""One validator's visit to a generated page, and whose fault it is when that goes wrong.

An uncaught error, a step that cannot be done and a page that runs away are failures of the output.
A browser that is missing or crashes is an error of the check, and says nothing of the output.
"""

import base64
import contextlib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from laneproof.checks.web.browser import BROWSER_CRASH, Watchdog, chromium
from laneproof.errors import CheckError
from laneproof.records.validation import Failure, Rejection

if TYPE_CHECKING:
    from playwright.sync_api import Dialog, Error, Page, Route

ADDRESS = "https://page.invalid/"
"""A secure origin of its own, so that storage and `crypto` work. No host can have this name."""

_HEADERS = {
    "content-type": "text/html; charset=utf-8",
    # The sandbox leaves out windows and downloads.
    "content-security-policy": "default-src 'unsafe-inline' 'unsafe-eval' data: blob:; "
    "sandbox allow-scripts allow-same-origin allow-forms allow-modals",
}
_ACTION_MS, _LOADING_MS = 5_000, 20_000
_AFTERWARDS_MS = 10_000
_SET_ALARM = "ms => { window.laneproofAlarm = new Promise(ring => setTimeout(ring, ms)) }"
_MOST_DIALOGS = 20
_PLACE = re.compile(rf"{re.escape(ADDRESS)}\S*?:(\d+):(\d+)")
_OPENING = "opening the page"


class _Visit:
    """A page in a context of its own, and what it has done wrong."""

    def __init__(self, text: str) -> None:
        self._text, self._chromium = text, chromium()
        self.step = _OPENING
        self.uncaught: Failure | None = None
        self.crashed = False
        self.page: Page | None = None
        self._dialogs = 0
        self.watchdog = Watchdog(self._chromium)

    def open(self) -> "Page":
        context = self._chromium.browser.new_context(
            viewport={"width": 1024, "height": 720},
            locale="en-US",
            timezone_id="UTC",
            accept_downloads=False,
        )
        context.route("**/*", self._answer)
        self.page = page = context.new_page()
        page.set_default_timeout(_ACTION_MS)
        page.set_default_navigation_timeout(_LOADING_MS)
        page.on("pageerror", self._note_error)
        page.on("dialog", self._accept)
        page.on("crash", lambda _: setattr(self, "crashed", True))
        page.goto(ADDRESS)
        return page

    def close(self) -> str | None:
        """Gives a screenshot. Afterwards the browser is idle, or gone."""
        from playwright.sync_api import Error

        picture = None
        try:
            if page := self.page:
                with contextlib.suppress(Error):
                    picture = page.screenshot(type="jpeg", quality=50, timeout=_LOADING_MS)
                with contextlib.suppress(Error):
                    self._run_timers(page)
                self.crashed |= page.is_closed()
                page.context.close()
        except Error:
            self.crashed = True
        finally:
            self.watchdog.stop()
        self.crashed |= not (self.page and self._chromium.browser.is_connected())
        if self.crashed or self.watchdog.excess:
            self._chromium.kill()
            chromium.cache_clear()
        return base64.b64encode(picture).decode() if picture else None

    def _run_timers(self, page: "Page") -> None:
        """On a virtual clock. This has no timeout: a page that is stuck meets the watchdog."""
        page.evaluate(_SET_ALARM, _AFTERWARDS_MS)
        self.watchdog.next_step()
        self.step = f"in the {_AFTERWARDS_MS // 1000} s after the last step"
        clock = {"policy": "advance", "budget": 2 * _AFTERWARDS_MS}
        page.context.new_cdp_session(page).send("Emulation.setVirtualTimePolicy", clock)
        page.evaluate("window.laneproofAlarm")

    def _answer(self, route: "Route") -> None:
        from playwright.sync_api import Error

        with contextlib.suppress(Error):  # the page has gone meanwhile
            if route.request.url.partition("?")[0] == ADDRESS:  # a form may add a query
                route.fulfill(headers=_HEADERS, body=self._text.encode("utf-8", "replace"))
            else:
                route.abort()

    def _accept(self, dialog: "Dialog") -> None:
        from playwright.sync_api import Error

        self._dialogs += 1
        if self._dialogs > _MOST_DIALOGS:
            self.watchdog.kill(f"opened over {_MOST_DIALOGS} dialogs")
        with contextlib.suppress(Error):
            dialog.accept(dialog.default_value)

    def _note_error(self, error: "Error") -> None:
        if self.uncaught:
            return
        at = 0
        if place := _PLACE.search(error.stack or ""):
            lines = self._text.split("\n")[: int(place[1]) - 1]
            at = min(sum(len(line) + 1 for line in lines) + int(place[2]) - 1, len(self._text))
        thrown = ": ".join(filter(None, [error.name, error.message]))
        self.uncaught = Failure("page_error", f"{self.step}: uncaught {thrown}", at)

    def begin(self, step: str) -> None:
        if self.uncaught:
            raise Rejection(self.uncaught)
        self.step, self._dialogs = step, 0
        self.watchdog.next_step()


class Visits:
    """Of one output. Each validator that asks for the page gets a fresh one."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._visit: _Visit | None = None
        self._pictures: dict[bool, str | None] = {}

    @property
    def screenshot(self) -> str | None:
        """A JPEG in base64: where the first visit to fail ended, or else the first of all."""
        return self._pictures.get(True, self._pictures.get(False))

    def page(self) -> "Page":
        self._visit = self._visit or _Visit(self._text)
        return self._visit.page or self._visit.open()

    def step(self, name: str) -> None:
        self.page()
        assert self._visit
        self._visit.begin(name)

    def run(self, check: Callable[[], Iterable[Failure]], *, again: bool = True) -> list[Failure]:
        """The failures of `check`, and of the page if it opens that.

        After a crash or a timeout it is run once more, since the machine may have been at fault.
        """
        failures: list[Failure] = []
        stopped_by = None
        try:
            for failure in check():
                failures.append(self._in_its_step(failure))
        except Exception as error:
            if not (self._visit and _is_from_playwright(error)):
                raise
            stopped_by = error
            failures.append(self._in_its_step(Failure("step_failed", _brief(error))))
        finally:
            visit, self._visit = self._visit, None
            picture = visit.close() if visit else None
        if visit is None:
            return failures
        if excess := visit.watchdog.excess:
            failures = [Failure("page_runaway", f"{visit.step}: the page {excess}")]
        elif visit.uncaught:
            failures = [visit.uncaught]  # whatever else went wrong most likely follows from it
        elif again and (visit.crashed or _is_timeout(stopped_by)):
            return self.run(check, again=False)
        elif visit.crashed:
            raise CheckError("the browser crashed twice in a row", code=BROWSER_CRASH)
        self._pictures.setdefault(bool(failures), picture)
        return failures

    def _in_its_step(self, failure: Failure) -> Failure:
        if self._visit is None or self._visit.step == _OPENING:
            return failure
        return replace(failure, message=f"{self._visit.step}: {failure.message}")


def _is_from_playwright(error: Exception) -> bool:
    """Its `expect` raises a plain AssertionError."""
    from playwright.sync_api import Error

    return isinstance(error, Error | AssertionError)


def _is_timeout(error: Exception | None) -> bool:
    from playwright.sync_api import TimeoutError

    return isinstance(error, TimeoutError | AssertionError)


def _brief(error: Exception) -> str:
    """What went wrong, and what was waited for, without the rest of Playwright's log."""
    said, _, log = str(error).partition("Call log:")
    awaited = re.search(r"waiting for .*", log)
    return " ".join(f"{said} {awaited[0] if awaited else ''}".split()) or "an assertion failed"
