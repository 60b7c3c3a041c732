"""Headless Chromium for untrusted pages: finding it, starting it cut off, and limiting it.

A process has one browser, which only the thread that started it can use.
"""

import atexit
import contextlib
import importlib.util
import os
import shutil
import threading
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import psutil

from laneproof.errors import CheckError

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Playwright

SETTING = "LANEPROOF_BROWSER"
NO_BROWSER, BROWSER_CRASH = "no_browser", "browser_crash"

MOST_CPU_S = 6
"""For one step. Time on the clock would fail a good page on a busy machine."""
MOST_MEMORY_MB = 1024

# The headless shell opens a page in a third of the time that the whole browser takes.
_PROGRAMS = (
    "chromium-headless-shell",
    "chrome-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
)
_FLAGS = (
    # No host resolves, not even one given as an address. That leaves WebRTC's own UDP.
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-gpu",
)
# Playwright passes these unless it is told not to.
_UNSAFE_FLAGS = (
    "--disable-ipc-flooding-protection",
    "--disable-popup-blocking",
)
_POLL_S = 0.2


def find_browser() -> str:
    """The program's path. What is missing is an error that says how to install it."""
    named = os.environ.get(SETTING)
    program = next(filter(None, map(shutil.which, [named] if named else _PROGRAMS)), None)
    missing = []
    if importlib.util.find_spec("playwright") is None:
        missing.append('install Playwright, with pip install ".[browser]" in laneproof\'s clone')
    if named and not program:
        missing.append(f"correct {SETTING}, because {named} is not a program")
    elif not program:
        missing.append(
            f"install Chromium, as with apt install chromium-headless-shell, or set {SETTING}"
        )
    if missing or not program:
        raise CheckError(f"it needs a browser: {'; and '.join(missing)}", code=NO_BROWSER)
    return program


@cache
def _playwright() -> "Playwright":
    from playwright.sync_api import sync_playwright

    started = sync_playwright().start()
    atexit.register(started.stop)
    return started


class Chromium:
    """A running browser, and the processes that it consists of."""

    def __init__(self) -> None:
        program = find_browser()
        from playwright.sync_api import Error

        launcher, others = _playwright().chromium, _descendants(psutil.Process())
        try:
            self.browser: Browser = launcher.launch(
                executable_path=program,
                args=_FLAGS,
                ignore_default_args=_UNSAFE_FLAGS,
                chromium_sandbox=os.geteuid() != 0,  # as root it refuses to start with one
            )
        except Error as error:
            raise _would_not_start(program, error.message) from None
        new = _descendants(psutil.Process()) - others
        self._roots = [process for process in new if _parent(process) not in new]
        self.driver = set(filter(None, map(_parent, self._roots)))
        """Playwright's own process, which holds whatever a page logs."""

    def processes(self) -> set[psutil.Process]:
        return {*self._roots}.union(*map(_descendants, self._roots))

    def kill(self) -> None:
        """Any thread may call this. A call that is waiting on the browser then raises."""
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()


chromium = cache(Chromium)
"""The browser of this process. After `chromium.cache_clear()`, another is started."""


def _would_not_start(program: str, log: str) -> CheckError:
    said = [line.partition("[err] ")[2] for line in log.splitlines() if "[err] " in line]
    cause = said[-1] if said else log.splitlines()[0]
    way_out = f"name another Chromium in {SETTING}"
    if "sandbox" in log.replace("--no-sandbox", ""):
        cause = "it cannot make its sandbox"
        way_out = f"allow user namespaces, install chromium-sandbox, or {way_out}"
    return CheckError(f"{program} would not start ({cause}): {way_out}", code=NO_BROWSER)


def _descendants(process: psutil.Process) -> set[psutil.Process]:
    try:
        return set(process.children(recursive=True))
    except psutil.Error:
        return set()


def _parent(process: psutil.Process) -> psutil.Process | None:
    try:
        return process.parent()
    except psutil.Error:
        return None


class Watchdog:
    """Kills the browser once a page has taken too much, which no call into that page could do."""

    def __init__(self, watched: Chromium) -> None:
        self.excess: str | None = None
        """What the page did, if the browser was killed for it."""
        self._watched, self._done = watched, threading.Event()
        usage = [*self._usage()]
        self._cpu_s = {pid: cpu_s for pid, cpu_s, _ in usage}
        self._memory_before = sum(memory for *_, memory in usage)
        self._step_cpu_s = 0.0
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def next_step(self) -> None:
        self._step_cpu_s = 0

    def kill(self, excess: str) -> None:
        self.excess = self.excess or excess
        self._watched.kill()

    def stop(self) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not (self._done.wait(_POLL_S) or self.excess):
            added = -self._memory_before
            for pid, cpu_s, memory in self._usage():
                self._step_cpu_s += cpu_s - self._cpu_s.get(pid, 0)
                self._cpu_s[pid] = cpu_s
                added += memory
            if added > MOST_MEMORY_MB << 20:
                self.kill(f"took over {MOST_MEMORY_MB} MB of memory")
            elif self._step_cpu_s > MOST_CPU_S:
                self.kill(f"was still busy after {MOST_CPU_S} s of processor time")

    def _usage(self) -> Iterator[tuple[int, float, int]]:
        for process in self._watched.processes() | self._watched.driver:
            with contextlib.suppress(psutil.Error):
                times, memory = process.cpu_times(), process.memory_info()
                # Less the program's own pages, which every process maps.
                yield process.pid, times.user + times.system, memory.rss - memory.shared
