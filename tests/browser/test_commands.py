"""The manual's own test of a page, through a run, its report and a recheck."""

import re

import pytest

from laneproof.checks.web.browser import SETTING
from laneproof.definitions.suite import BUILT_IN
from support.workspace import Workspace

MANUAL = (BUILT_IN / "docs/checks.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"(?s)## Pages in a browser\n.*?```python\n(.*?)```", MANUAL)[1]
TASK = 'prompt = "A counter."\nformat = "html"\nvalidators = [{ use = "counts_clicks" }]'
PAGE = '<button onclick="count.value++">Add</button><output id="count">0</output>'


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.write("validators/counter.py", EXAMPLE)
    workspace.write("tasks/counter.toml", TASK)
    return workspace


def test_a_report_shows_the_step_that_failed_and_a_screenshot(workspace, visit):
    workspace.script(text=PAGE, at={"2": {"text": PAGE.replace("++", "--")}})

    done = workspace.run("--repeat", 2, "--warmup-runs", 0, task="counter")

    assert done.status == 1
    assert [attempt["outcome"] for attempt in workspace.attempts()] == ["accepted", "rejected"]
    assert "pressing Add twice: the counter reads -2" in done.stdout
    seen = visit(workspace.folder / "run/report.html")
    reject = seen.page.locator("article", has_text="pressing Add twice: the counter reads -2")
    assert reject.locator("img").evaluate("picture => picture.naturalWidth") == 1024
    assert (seen.complaints, seen.requests) == ([], [])

    assert workspace.laneproof("recheck", "run", "--json").json["changes"]["attempts"] == []
    workspace.env[SETTING] = "/no/such/chromium"
    assert workspace.laneproof("recheck", "run").status == 3


def test_the_browsers_time_is_not_charged_to_the_lane(workspace):
    slow = "<script>for (const end = Date.now() + 1000; Date.now() < end; );</script>"
    workspace.script(text=PAGE + slow)

    done = workspace.run("--repeat", 2, "--warmup-runs", 0, "--json", task="counter")

    first, second = workspace.attempts()
    assert second["started_at"] - first["ended_at"] >= 1
    charged = first["elapsed_s"] + second["elapsed_s"]
    rate = done.json["metrics"]["effective_wall_accepted_output_tok_s"]
    assert rate == pytest.approx((first["generated_tokens"] + second["generated_tokens"]) / charged)
