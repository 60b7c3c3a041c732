"""`report` and `export`, and the report that other commands leave."""

import pytest

from laneproof.errors import DefinitionError
from laneproof.reports.folders import report_of, save
from support.evidence import Run
from support.stored import ESCAPES, store_run

GOOD = "All systems are operational, and every card is warm."


@pytest.fixture
def run(tmp_path):
    return store_run(tmp_path / "run", [Run()], plan={"repeat": 2})


def test_report_succeeds_whatever_the_verdict_and_says_it_in_json(workspace, run):
    done = workspace.laneproof("report", "run", "--json")
    assert (done.status, done.json["verdict"], done.json["passed"]) == (0, "incomplete", False)
    assert done.json["report"] == str(run / "report.html")
    assert (run / "report.html").read_text().startswith("<!DOCTYPE html>")


def test_export_prints_or_takes_its_format_from_the_suffix(workspace, run):
    printed = workspace.laneproof("export", "run", "--format", "junit")
    assert workspace.laneproof("export", "run", "--out", "new/junit.XML").status == 0
    assert printed.stdout == (workspace.folder / "new/junit.XML").read_text()
    assert "<error" in printed.stdout

    unsaid = workspace.laneproof("export", "run", "--out", "note.txt")
    assert (unsaid.status, "give --format" in unsaid.stderr) == (2, True)


@pytest.mark.parametrize("format_", ["html", "markdown", "junit", "csv"])
def test_an_earlier_report_is_replaced(tmp_path, run, format_):
    save(report_of(run), format_, tmp_path / "out")
    save(report_of(run), "markdown", tmp_path / "out")
    assert "## INCOMPLETE" in (tmp_path / "out").read_text()


@pytest.mark.parametrize(
    "out",
    [
        "run/attempts.jsonl",
        "run/scores.jsonl",
        "run/outputs/new.html",
        "link.html",
        "mine.md",
        "run",
    ],
)
def test_nothing_else_is_written_over(workspace, run, out):
    def files():
        return {path: path.read_bytes() for path in workspace.folder.rglob("*") if path.is_file()}

    workspace.write("mine.md", "My notes")
    (workspace.folder / "link.html").symlink_to(run / "manifest.json")
    before = files()
    with pytest.raises(DefinitionError, match="name another file"):
        save(report_of(run), "html", workspace.folder / out)
    assert files() == before


def test_a_run_leaves_a_report_that_its_audit_corrects_and_neither_obeys_an_escape(workspace):
    workspace.write("tasks/free.toml", 'prompt = "Report."\nmax_tokens = 90')
    workspace.script_lane("fast", "fast", text=GOOD, at={"1": {"text": ESCAPES + GOOD}})
    workspace.script_lane("plain", "plain", text=GOOD)
    page = workspace.folder / "run/report.html"

    ran = workspace.run(
        "--repeat", 2, "--warmup-runs", 0, "--retry-until-pass", 2, task="free", lane="fast"
    )
    assert ran.stdout.endswith("  report      run/report.html\n")
    assert "it was not audited" in ran.stdout.splitlines()[1]
    assert "<title>PASSED" in page.read_text()

    audited = workspace.laneproof("audit", "run", "--reference", "plain")
    assert "<title>CORRUPTED" in page.read_text()
    assert "<title>CORRUPTED" in (workspace.folder / audited.stdout.split()[-1]).read_text()
    assert r"\x1b" in audited.stdout
    assert not {"\x1b", "\x07"} & {*ran.stdout, *ran.stderr, *audited.stdout, *audited.stderr}


def test_a_report_that_cannot_be_written_changes_no_verdict(workspace):
    workspace.script()
    (workspace.folder / "run/report.html").mkdir(parents=True)
    done = workspace.run("--repeat", 1, "--json")
    assert (done.status, done.json["passed"]) == (0, True)
    assert "warning: no report was written" in done.stderr
