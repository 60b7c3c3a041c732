"""Headless Chromium, and a server that notices whatever a page sends its way."""

import socketserver
import threading
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import Page, sync_playwright

from laneproof.checks.web.browser import find_browser


class _Tripwire(socketserver.TCPServer):
    connections = 0

    def verify_request(self, request, client_address):
        self.connections += 1
        return False

    @property
    def origin(self):
        return f"http://127.0.0.1:{self.server_address[1]}"


@dataclass
class Visit:
    page: Page
    complaints: list = field(default_factory=list)
    requests: list = field(default_factory=list)


@pytest.fixture(scope="session")
def tripwire():
    with _Tripwire(("127.0.0.1", 0), socketserver.BaseRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_browser())


@pytest.fixture
def visit(browser, tripwire):
    """Opens a file on a screen as narrow as a phone's."""

    def open_(path, **settings):
        tripwire.connections = 0
        page = browser.new_page(viewport={"width": 390, "height": 800}, **settings)
        seen, own = Visit(page), path.as_uri()
        page.on("console", lambda message: seen.complaints.append(message.text))
        page.on("pageerror", lambda error: seen.complaints.append(error.message))
        page.on("request", lambda sent: sent.url == own or seen.requests.append(sent.url))
        page.goto(own)
        return seen

    yield open_
    for context in browser.contexts:
        context.close()
