"""What a report says of a stored folder."""

import json
import shutil

import pytest
from bs4 import BeautifulSoup

from laneproof.errors import DefinitionError
from laneproof.records.attempt import Problem
from laneproof.records.validation import Failure
from laneproof.reports.folders import rendered, report_of
from support.evidence import TEXT, Run
from support.stored import store_audit, store_comparison, store_run

SOUND, WRONG = Run(), Run(margins={12: 9.0, 30: 0.2, 40: 0.01}, rival="sleeps")
REJECT = Run(text="la " * 10, failures=[Failure("loop", "it goes round", 3)])


@pytest.fixture
def run(tmp_path):
    return store_run(tmp_path / "run", [SOUND])


def page_of(folder):
    return BeautifulSoup(rendered(report_of(folder), "html"), "lxml")


def texts(page, selector):
    return [element.get_text() for element in page.select(selector)]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_verdict_comes_first_and_the_command_last(tmp_path):
    command = ["laneproof", "run", "--run-dir", "x", "--out=y", "--system-prompt", "it's $HOME"]
    page = page_of(store_run(tmp_path / "run", [SOUND, REJECT, SOUND], command=command))

    assert texts(page, "header .verdict") == ["failed"]
    assert "task: loop: it goes round" in texts(page, "header .reasons li")
    assert [mark["class"] for mark in page.select(".strip i")] == [
        ["accepted"],
        ["rejected"],
        ["accepted"],
    ]
    assert texts(page, "h2")[-2:] == ["What ran", "Repeat it"]
    assert texts(page, ".command") == ["laneproof run --system-prompt 'it'\"'\"'s $HOME'"]


@pytest.mark.parametrize(("class_", "shown"), [("behaviour", False), ("engine", True)])
def test_only_the_engine_can_fail_the_pass_for_log_probabilities(tmp_path, class_, shown):
    output = Run(failures=[Failure("odd", "it is odd", 3, class_)])
    page = page_of(store_run(tmp_path / "run", [output], phase="logprobs"))
    assert ("Rejects" in texts(page, "h2"), bool(page.select(".strip i"))) == (shown, shown)


def test_effective_speed_pays_for_rejects_and_raw_speed_does_not(tmp_path):
    page = page_of(store_run(tmp_path / "run", [Run(text="x" * 90), REJECT]))
    assert texts(page, ".speed") == ["45.0 effective, 60.0 raw tok/s"]


def test_a_variant_is_shown_by_how_it_differs_from_the_commonest(tmp_path):
    variant = Run(text=TEXT.replace("boats", "goats", 1))
    page = page_of(store_run(tmp_path / "run", [variant, SOUND, SOUND, Run("Hi", prompt="Else.")]))

    assert (texts(page, ".removed"), texts(page, ".added")) == (["boats"], ["goats"])
    assert f"they part at token {TEXT.index('boats')}" in texts(page, "article p")


def test_a_suspect_token_is_shaded_by_margin_beside_what_was_expected(tmp_path):
    page = page_of(store_comparison(tmp_path / "both", [WRONG], [Run(text=TEXT.upper())]))

    assert texts(page, ".verdict") == ["corrupted"]
    shades = [texts(page, f"pre .{shade}") for shade in ("strong", "clear", "faint")]
    assert shades == [[TEXT[12]], [TEXT[30]], [TEXT[40]]]
    assert page.select_one(".strong + .expected").get_text() == "sleeps"
    assert TEXT.upper() in "".join(texts(page, "pre"))
    assert texts(page, ".bars .badge") == ["corrupted", "reference"]


def test_stored_verdicts_and_booleans_count_for_nothing(tmp_path):
    both = store_comparison(tmp_path / "both", [WRONG], [Run(text=TEXT.upper())])
    edit(both / "fidelity.json", fidelity="identical", passed=True, reasons=[])
    run = store_run(tmp_path / "run", [REJECT])
    (run / "result.json").write_text('{"passed": true, "status": "passed"}')
    attempts = run / "attempts.jsonl"
    attempts.write_text(attempts.read_text().replace('"rejected"', '"accepted"'))

    assert [report_of(each).verdict.word for each in (both, run)] == ["corrupted", "failed"]


def test_the_stored_strictness_still_applies(tmp_path):
    outputs = [Run(text=TEXT.upper())], [SOUND]
    lenient = report_of(store_comparison(tmp_path / "lenient", *outputs))
    exact = report_of(store_comparison(tmp_path / "exact", *outputs, exact=True))
    assert (lenient.verdict.word, lenient.passed) == ("faithful", True)
    assert (exact.verdict.word, exact.passed) == ("not identical", False)


@pytest.mark.parametrize(
    ("audits", "verdict"),
    [
        ([], "passed"),
        ([SOUND], "passed"),
        ([WRONG], "corrupted"),
        ([WRONG, SOUND], "corrupted"),
        ([SOUND, Run(scored=False)], "inconclusive"),
        ([Run(scored=False), SOUND], "passed"),
    ],
)
def test_a_run_answers_to_its_latest_audit_and_to_any_that_found_corruption(run, audits, verdict):
    for number, scored in enumerate(audits):
        store_audit(run, [scored], str(number))
    page = page_of(run)
    assert texts(page, ".verdict") == [verdict]
    assert bool(page.select(".strong")) == bool(page.select(".suspect")) == (WRONG in audits)


def test_the_candidate_of_a_comparison_answers_to_it(tmp_path):
    both = store_comparison(tmp_path / "both", [WRONG], [Run(text=TEXT.upper())])
    assert report_of(both / "candidate").verdict.word == "corrupted"


def test_an_audit_that_never_ended_is_no_pass(run):
    audit = store_audit(run, [SOUND])
    assert (report_of(audit).kind, report_of(audit).passed) == ("audit", True)
    (audit / "fidelity.json").unlink()
    assert {report_of(each).verdict.word for each in (run, audit)} == {"inconclusive"}


def test_an_audit_kept_elsewhere_finds_its_run_after_both_have_moved(tmp_path):
    run = store_run(tmp_path / "here/run", [SOUND])
    store_audit(run, [WRONG], folder=tmp_path / "here/audit")
    (tmp_path / "here").rename(tmp_path / "there")
    assert report_of(tmp_path / "there/audit").verdict.word == "corrupted"

    shutil.rmtree(tmp_path / "there/run")
    with pytest.raises(DefinitionError, match=r"here/run, which is no longer there"):
        report_of(tmp_path / "there/audit")


def test_a_run_that_never_started_says_why(tmp_path):
    problem = Problem(source="engine", code="out_of_memory", message="no room", log=["OOM at 3"])
    launch = {"engine": None, "error": problem, "ending": "failed"}
    page = page_of(store_run(tmp_path / "run", [], launch=launch))
    assert texts(page, ".verdict") == ["incomplete"]
    assert texts(page, ".reasons li")[0] == "out_of_memory: no room"
    assert "OOM at 3" in texts(page, "pre")[0]


def test_neither_many_attempts_nor_long_ones_swell_the_page_or_hide_a_reject(tmp_path):
    long = [Run(text=f"{n} " + "word " * 4000, difference=None) for n in range(8)]
    outputs = [*long, *[Run(text="ok")] * 900, REJECT, *[Run(text="ok")] * 91]
    page = page_of(store_run(tmp_path / "run", outputs))

    assert len(str(page)) < 60_000
    assert len(page.select(".strip .rejected")) == 1
    assert "marked: request 909" in texts(page, "figcaption")[0]


def test_a_folder_that_holds_nothing_known_or_a_newer_format_is_explained(tmp_path, run):
    with pytest.raises(DefinitionError, match="is not the folder of a run"):
        report_of(tmp_path)
    edit(store_audit(run, [SOUND]) / "fidelity.json", format_version=99)
    with pytest.raises(DefinitionError, match=r"fidelity\.json: format 99 is newer"):
        report_of(run)
