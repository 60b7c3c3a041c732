"""Each kind of report in a real browser, about output that tries to run and to fetch."""

import re
from pathlib import Path

import pytest

from laneproof.reports.folders import report_of, save
from support.evidence import Run
from support.played import Stage
from support.stored import (
    UNSEEN,
    hostile_outputs,
    hostile_page,
    store_audit,
    store_comparison,
    store_run,
    store_sweep,
)
from support.workspace import Workspace

KINDS = ["run", "audit", "comparison", "promotion", "sweep"]
PAGE = {"format": "html"}


@pytest.fixture(scope="session")
def reports(tmp_path_factory, tripwire):
    top, text = tmp_path_factory.mktemp("reports"), hostile_page(tripwire.origin)
    outputs = hostile_outputs(text)
    run = store_run(top / "run", outputs, task=PAGE, lane=text[:300], command=["laneproof", text])
    folders = {
        "run": run,
        "audit": store_audit(run, outputs),
        "comparison": store_comparison(top / "both", outputs, [Run(text=text)], task=PAGE),
    }
    with pytest.MonkeyPatch.context() as monkeypatch:
        stage = Stage(Workspace(top), monkeypatch)
        stage.workspace.write(
            "tasks/status.toml", 'prompt = "Hi."\nformat = "html"\nmax_tokens = 1500'
        )
        folders["sweep"] = store_sweep(stage, plain={}, rash={"says": text})
        stage.lane("fast", says=text)
        whole_outputs = {"requests": 10, "long": [], "max_tokens": 1500}
        folders["promotion"] = Path(stage.briefly(probes=whole_outputs).run_dir)
    for kind, folder in folders.items():
        save(report_of(folder), "html", top / f"{kind}.html")
    return top


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_runs_nothing_and_asks_for_nothing(visit, reports, tripwire, kind):
    seen = visit(reports / f"{kind}.html")
    page = seen.page
    for summary in page.locator("summary").all():
        summary.click()
    for preview in page.main_frame.child_frames[:1]:
        preview.get_by_text("link", exact=True).click()
        assert preview.url == "about:srcdoc"
    text = page.inner_text("body")

    assert (seen.complaints, seen.requests, tripwire.connections) == ([], [], 0)
    assert page.inner_text(".kind") == f"laneproof {kind}"
    assert page.title().endswith("laneproof")
    assert page.locator("script, img, a, form, iframe:not([sandbox=''])").count() == 0
    assert "<script>document.title" in text
    assert r"\x1b]0;title\x07" in text
    assert not set(UNSEEN) & set(text)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_same_output_opened_bare_would_run_and_fetch(visit, tripwire, tmp_path):
    bare = tmp_path / "bare.html"
    bare.write_text(hostile_page(tripwire.origin).replace("refresh", ""))
    seen = visit(bare)
    assert "ran" in seen.complaints
    assert f"{tripwire.origin}/url" in seen.requests
    assert tripwire.connections


def test_a_preview_keeps_the_pages_own_style(visit, reports):
    preview = visit(reports / "run.html").page.main_frame.child_frames[0]
    assert preview.locator("h1").evaluate("e => getComputedStyle(e).color") == "rgb(0, 128, 0)"


def luminance(colour):
    """As WCAG defines it."""
    channels = [int(value) / 255 for value in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_legible_in_either_theme(visit, reports, scheme):
    page = visit(reports / "run.html", color_scheme=scheme).page
    ground = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    inks = page.locator("body :not(.strong, .strong *)").evaluate_all(
        "all => all.map(e => getComputedStyle(e).color)"
    )

    assert (ground > 0.5) == (scheme == "light")
    for ink in map(luminance, set(inks)):
        assert (max(ink, ground) + 0.05) / (min(ink, ground) + 0.05) >= 4.5
