"""What a task that opens its page does on a machine with no browser."""

import sys

import pytest

from laneproof.checks.checker import Checker
from laneproof.checks.web.browser import SETTING, find_browser
from laneproof.definitions.task_file import load_task
from laneproof.errors import CheckError
from laneproof.promotion.status import status
from laneproof.runner.context import Context
from support.played import Stage
from support.samples import SAMPLES, SCRIPTED, SUITE, sample_of

TASK = "--task task_tracker"


@pytest.fixture
def bare(workspace):
    workspace.script()
    workspace.script_lane("other", ".")
    workspace.write("page.html", SAMPLES["task_tracker"]["good"][0])
    workspace.env["PATH"] = str(workspace.folder)
    return workspace


@pytest.mark.parametrize(
    "command",
    [
        f"run --lane scripted {TASK}",
        f"promote scripted --reference other {TASK}",
        f"check page.html {TASK}",
    ],
)
def test_it_is_inconclusive_before_any_engine_starts(bare, command):
    done = bare.laneproof(*command.split(), "--json")

    assert (done.status, done.json["error"]["code"]) == (3, "no_browser")
    assert "apt install chromium-headless-shell" in done.stderr
    assert bare.read_lines("pids") == []
    assert [*bare.folder.glob("runs/*"), *bare.folder.glob("ledger/*/*")] == []


def test_a_program_that_is_no_browser_is_named(bare):
    bare.env[SETTING] = "/bin/false"
    done = bare.laneproof("check", "page.html", *TASK.split())
    assert done.status == 3
    assert "/bin/false would not start" in done.stderr


def test_all_that_is_missing_is_said_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "playwright", None)
    monkeypatch.setenv(SETTING, "/no/such/chromium")
    with pytest.raises(CheckError, match=r'pip install "\.\[browser\]".*/no/such/chromium is not'):
        find_browser()


def test_a_page_reached_through_a_helper_is_an_error_at_the_first_output(workspace, monkeypatch):
    source = (
        "from laneproof import validator\n"
        "def title(any): return any.page.title()\n"
        "@validator\n"
        "def titled(output): return [] if title(output) else []\n"
    )
    workspace.write("own.py", source)
    path = workspace.write("own.toml", 'prompt = "Hi."\nvalidators = [{ use = "own.py:titled" }]')
    task = load_task(SUITE, str(path))
    monkeypatch.setenv(SETTING, "/no/such/chromium")
    with pytest.raises(CheckError) as raised:
        Checker(task).check(sample_of(task, "<title>Hi</title>"))
    assert raised.value.code == "no_browser"


def test_it_says_nothing_against_a_promotion(workspace, monkeypatch):
    def without_a_browser(tasks, model):
        raise CheckError("it needs a browser", code="no_browser")

    assert Stage(workspace, monkeypatch).briefly()
    with pytest.raises(CheckError, match="it needs a browser"):
        status(verifying=True, context=Context(start_checker=without_a_browser))


def test_only_the_tagged_tasks_need_one():
    tasks = [load_task(SUITE, name) for name in SUITE.names("task")]
    needing = {task.name for task in tasks if Checker(task).pages_opened}
    assert needing == {task.name for task in tasks if "browser" in task.tags} == {*SCRIPTED}
