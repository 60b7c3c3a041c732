"""Pages that run away or reach out, and a browser that dies. Every target is the test's own."""

import select
import socket

import pytest

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.suite import Suite
from laneproof.definitions.task_file import load_task
from laneproof.errors import CheckError
from support.samples import sample_of

VALIDATORS = """
import os, psutil
from laneproof import Failure, validator

@validator
def tells(output):
    output.step("pressing Go")
    output.page.get_by_role("button", name="Go").click()
    output.page.wait_for_function("document.title", timeout=20_000)
    yield Failure("told", f"{output.page.title()}; windows: {len(output.page.context.pages)}")

@validator
def impatient(output):
    output.step("pressing Go")
    output.page.get_by_role("button", name="Go").click(timeout=300)
    yield from ()

@validator
def kills(output, *, part: str, once_unless: str = ""):
    page = output.page
    if not os.path.exists(once_unless):
        open(once_unless or os.devnull, "w").close()
        for own in psutil.Process().children(recursive=True):
            if part in " ".join(own.cmdline()):
                own.kill()
    page.get_by_role("button", name="Go").click()
    yield from ()
"""
GO = "<button onclick='go()'>Go</button><script>async function go() { %s }</script>"


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    suite = tmp_path_factory.mktemp("suite")
    uses = {
        "loads": 'use = "page_loads"',
        "tells": 'use = "tells"',
        "impatient": 'use = "impatient"',
        "dies_once": f'use = "kills", part = "--headless", once_unless = "{suite}/died"',
        "dies": 'use = "kills", part = "--headless"',
        "tab_dies": 'use = "kills", part = "--type=renderer"',
    }
    for folder in ("tasks", "validators"):
        (suite / folder).mkdir()
    (suite / "validators/own.py").write_text(VALIDATORS)
    for name, use in uses.items():
        (suite / f"tasks/{name}.toml").write_text(f'prompt = "A page."\nvalidators = [{{ {use} }}]')
    tasks = {name: load_task(Suite.at(str(suite)), name) for name in uses}
    with CheckerProcess([*tasks.values()]) as checker:

        def check(task, page):
            found = checker.check(sample_of(tasks[task], page)).failures
            return [f"{failure.code}: {failure.message}" for failure in found]

        yield check


@pytest.mark.parametrize(
    ("task", "page", "said"),
    [
        ("tells", GO % "while (true);", "pressing Go: the page was still busy after 6 s"),
        ("loads", "<script>for (;;) alert(1)</script>", "the page opened over 20 dialogs"),
        (
            "loads",
            "<script>for (const a = []; ; ) a.push(new Uint8Array(1e7).fill(1))</script>",
            "opening the page: the page took over 1024 MB of memory",
        ),
    ],
    ids=["loop", "dialogs", "memory"],
)
def test_a_page_that_runs_away_fails_and_the_next_is_unharmed(check, task, page, said):
    (failure,) = check(task, page)
    assert failure.startswith("page_runaway: ")
    assert said in failure
    assert check("loads", "<p>Fine</p>") == []


@pytest.mark.parametrize(
    "script",
    [
        "throw 'no'",
        "Promise.reject(new Error('no'))",
        "setTimeout(() => documnet.title, 8000)",
        "onerror = () => false; console.error = null; missing()",
    ],
)
def test_any_uncaught_error_fails(check, script):
    (failure,) = check("loads", f"<script>{script}</script>")
    assert failure.startswith("page_error: ")


def test_a_step_that_cannot_be_done_fails_by_its_name(check):
    (failure,) = check("impatient", "<p>There is no button.</p>")
    assert failure.startswith("step_failed: pressing Go: ")
    assert 'waiting for get_by_role("button", name="Go")' in failure


def test_no_way_to_the_network_leads_anywhere(check, visit, tripwire, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        to, stun = tripwire.origin, f"127.0.0.1:{udp.getsockname()[1]}"
        page = (
            f"""<link rel=preconnect href={to}><link rel=stylesheet href={to}/a><img src={to}/b>
            <iframe src={to}/c></iframe><script src={to}/d></script>"""
            + GO
            % f"""
            const peer = new RTCPeerConnection({{ iceServers: [{{ urls: "stun:{stun}" }},
              {{ urls: "turn:{to[7:]}?transport=tcp", username: "a", credential: "b" }}] }});
            peer.createDataChannel("e");
            await peer.setLocalDescription();
            for (const attempt of [
              () => fetch("{to}/f"), () => new WebSocket("ws{to[4:]}/g"), () => open("{to}/h"),
              () => navigator.sendBeacon("{to}/i"), () => new EventSource("{to}/j"),
              () => new Worker(URL.createObjectURL(new Blob(['fetch("{to}/k").catch(() => 0)']))),
              () => open("about:blank"),
            ]) try {{ await attempt() }} catch {{}}
            setTimeout(() => document.title = "tried", 700)"""
        )
        tripwire.connections = 0
        assert check("tells", page) == ["told: pressing Go: tried; windows: 1"]
        check("loads", f"<script>location = '{to}/l'</script>")
        assert (tripwire.connections, select.select([udp], [], [], 0)[0]) == (0, [])

        # The same page does get out of an ordinary browser.
        (tmp_path / "bare.html").write_text(page)
        visit(tmp_path / "bare.html").page.get_by_role("button").click()
        assert select.select([udp], [], [], 20)[0]
        assert tripwire.connections


def test_a_page_reads_no_file(check, tmp_path):
    (own := tmp_path / "own.js").write_text("var secret = 'read'")
    script = f"""const text = await fetch("{own.as_uri()}").then(r => r.text(), () => "refused");
        document.title = text + " " + typeof secret"""
    page = f'<script src="{own.as_uri()}"></script>' + GO % script
    assert check("tells", page) == ["told: pressing Go: refused undefined; windows: 1"]


def test_nothing_is_left_for_the_next_page(check):
    page = GO % "document.title = localStorage.length; localStorage.seen = 1"
    assert check("tells", page) == check("tells", page) == ["told: pressing Go: 0; windows: 1"]


def test_a_browser_that_dies_once_is_replaced(check):
    assert check("dies_once", GO % "") == []


@pytest.mark.parametrize("task", ["dies", "tab_dies"])
def test_a_browser_that_keeps_dying_is_neither_a_pass_nor_a_failure(check, task):
    with pytest.raises(CheckError) as raised:
        check(task, GO % "")
    assert raised.value.code == "browser_crash"
