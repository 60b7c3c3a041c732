"""Reports and exports of promotions, sweeps and bisections."""

import csv
import io
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup

import laneproof
from laneproof.definitions.suite import BUILT_IN
from laneproof.reports.folders import rendered, report_of
from support.played import Stage
from support.stored import store_sweep


@pytest.fixture
def stage(workspace, monkeypatch):
    return Stage(workspace, monkeypatch)


def reported(promotion):
    return report_of(Path(promotion.run_dir))


def outcomes(report):
    cases = ElementTree.fromstring(rendered(report, "junit").encode()).iter("testcase")
    return {case.get("name"): case[0].tag for case in cases}


def test_a_promotion_is_judged_again_from_its_rows(stage):
    stage.lane("fast", tok_s=200)
    done = stage.briefly(speed={"speedup": 1.0, "launches": 2, "requests": 1})
    report = reported(done)
    assert (report.verdict.word, report.caveat) == ("promoted", None)
    assert set(outcomes(report).values()) == {"system-out"}
    for row in ["fast | **identical** | 200.0 | 200.0 to 200.0", "plain | **to beat** | 100.0"]:
        assert row in rendered(report, "markdown")

    (attempts,) = Path(done.run_dir).glob("*-main/attempts.jsonl")
    attempts.write_text(attempts.read_text().partition("\n")[2].partition("\n")[2])
    assert reported(done).verdict.word == "inconclusive"


def test_a_refusal_shows_its_token_and_what_was_not_reached_is_no_pass(stage):
    stage.lane("fast", slips_free=True)
    report = reported(stage.briefly())
    page = BeautifulSoup(rendered(report, "html"), "lxml")

    assert (report.verdict.word, page.select_one(".strong").get_text()) == ("refused", "q")
    found = outcomes(report)
    assert (found["fidelity"], found["launches"]) == ("failure", "error")


def test_the_ledger_bars_a_later_campaign_and_withdraws_an_earlier_one(stage):
    promoted = stage.briefly()
    stage.quirks["fast"] = {"slips_free": True}
    refused, barred = stage.briefly(), stage.briefly()

    words = [reported(each).verdict.word for each in (promoted, refused, barred)]
    assert words == ["withdrawn", "refused", "refused"]
    assert [*reported(refused).reasons] == [reason.message for reason in refused.reasons]

    shutil.rmtree("ledger")
    assert (reported(promoted).verdict.word, reported(promoted).passed) == ("unrecorded", False)


def test_a_moved_promotion_still_finds_its_ledger(stage, tmp_path_factory):
    stage.briefly(run_dir="runs/first")
    stage.quirks["fast"] = {"slips_free": True}
    stage.briefly(run_dir="runs/second")
    moved = tmp_path_factory.mktemp("moved")
    for name in ("runs", "ledger"):
        shutil.move(name, moved)

    assert report_of(moved / "runs/first").verdict.word == "withdrawn"
    one_launch = report_of(moved / "runs/second/01-screen")
    assert (one_launch.passed, one_launch.caveat.endswith("its folder, ..")) == (False, True)


def test_rows_that_were_made_faster_are_not_the_ones_promoted(stage):
    done = stage.briefly()
    (attempts,) = Path(done.run_dir).glob("*-main/attempts.jsonl")
    attempts.write_text(attempts.read_text().replace('"elapsed_s":0.', '"elapsed_s":0.0'))
    assert (reported(done).verdict.word, reported(done).passed) == ("altered", False)


def test_every_format_of_a_narrow_promotion_says_what_is_not_cleared(stage):
    report = reported(stage.briefly(narrow={"min_free_tokens": 1}))
    assert report.passed
    for format_ in ("html", "markdown", "junit", "csv"):
        assert "free-form output is not cleared" in rendered(report, format_)


def test_a_sweep_puts_a_fast_corrupted_cell_below_the_clean_ones(stage):
    cells = {"plain": {}, "quick": {"tok_s": 150}, "huge": {"will_not_start": True}}
    report = report_of(store_sweep(stage, **cells, rash={"tok_s": 900, "slips_free": True}))
    page = BeautifulSoup(rendered(report, "html"), "lxml")
    rows = {row["cell"]: row for row in csv.DictReader(io.StringIO(rendered(report, "csv")))}

    badges = [badge.get_text() for badge in page.select(".bars .badge")]
    assert badges == ["better", "neutral", "corrupted"]
    assert page.select_one(".strong").get_text() == "q"
    assert float(rows["quick"]["speedup"]) == pytest.approx(1.5)
    assert rows["quick"]["setting.options.tok_s"] == "150"
    assert (rows["rash"]["rank"], rows["huge"]["blocked"]) == ("", "out_of_memory")
    assert (outcomes(report)["rash"], outcomes(report)["huge"]) == ("failure", "error")


def test_the_python_functions_leave_a_page_as_the_commands_do(stage):
    ran = laneproof.run("fast", "status", repeat=1, context=stage.context)
    compared = laneproof.compare("fast", "plain", probes="fidelity_short", context=stage.context)
    folders = [ran.run_dir, Path(compared.saved_as).parent, stage.briefly().run_dir]
    pages = [BeautifulSoup(Path(each, "report.html").read_text(), "lxml") for each in folders]
    verdicts = [page.select_one(".verdict").get_text() for page in pages]
    assert verdicts == ["passed", "identical", "promoted"]


@pytest.fixture
def bisection(tmp_path):
    return shutil.copytree(BUILT_IN / "tests/formats/v1/bisection", tmp_path / "moved")


def test_a_bisection_shows_its_setting_and_the_tokens_of_the_bad_lane(bisection):
    report = report_of(bisection)
    page = BeautifulSoup(rendered(report, "html"), "lxml")
    assert (report.reasons, report.passed) == (["the fault comes from env.FUSED_SAMPLER"], False)
    assert {token.get_text() for token in page.select(".strong")} == {"q"}
    assert "Fidelity" in [title.get_text() for title in page.select("h2")]
    assert outcomes(report) == {"verdict": "failure"}


def test_a_bisection_that_was_cut_off_is_inconclusive(bisection):
    path = bisection / "bisection.json"
    begun = {"status": "planned", "causes": [], "trials": [], "sensitivity": None}
    path.write_text(json.dumps(json.loads(path.read_text()) | begun))
    report = report_of(bisection)
    assert report.verdict.word == "inconclusive"
    assert "cut off" in rendered(report, "markdown")
