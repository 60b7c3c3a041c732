"""Whatever a model writes stays text, in every format."""

import csv
import io
import os
import re
import subprocess
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from laneproof.reports.document import (
    Badge,
    Criterion,
    Facts,
    Passage,
    Piece,
    Report,
    Section,
    Table,
    TableRow,
    badge,
)
from laneproof.reports.folders import rendered, report_of
from laneproof.reports.formats import terminal
from laneproof.reports.formats.preview import inert_page
from laneproof.reports.formats.text import shell_line
from support.evidence import Run
from support.stored import UNSEEN, hostile_outputs, hostile_page, store_audit, store_run

FORMATS = ["html", "markdown", "junit", "csv"]
FRAGMENTS = [
    *"`|\\*_~#[]()<>&!$\"'=+-@;:\n\t \ud800",
    *UNSEEN,
    *["```", "<b>", "<!--", "]]>", "@name", "#12", "www.a.example", "http://a.example", "word"],
]
ANY_TEXT = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


def saying(text, tone="bad", caveat=None):
    """A report with `text` in every place that takes any."""
    table = Table([text, text], [TableRow([text, Badge("word", tone)], [text, (text, text)])])
    blocks = [Facts([(text, text)]), table, Passage(text, [Piece(text)], [text])]
    return Report(
        kind="run",
        subject=text,
        verdict=Badge("word", tone),
        reasons=[text],
        criteria=[Criterion(text, Badge("word", tone), text)],
        notes=[text],
        summary=[Section("Title", blocks, text)],
        records=lambda: [{"text": text, "count": -3, "rate": 1.5, "unknown": None}],
        caveat=caveat,
    )


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    outputs = hostile_outputs(hostile_page())
    run = store_run(tmp_path_factory.mktemp("hostile") / "run", outputs, task={"format": "html"})
    store_audit(run, outputs)
    return report_of(run)


@pytest.mark.parametrize("format_", FORMATS)
def test_invisible_characters_are_spelled_out(hostile, format_):
    text = rendered(hostile, format_)
    assert not set(UNSEEN) & set(text)
    assert r"\x00\x1b\x07\x9b\r\u202e\u200b\u2028\u3164\ufe0f\uffff" in text


@pytest.mark.parametrize("format_", FORMATS)
def test_a_lone_surrogate_and_a_caveat_reach_every_format(format_):
    written = rendered(saying("a\ud800", caveat="only this is cleared"), format_).encode()
    assert (rb"a\ud800" in written, b"only this is cleared" in written) == (True, True)


@given(ANY_TEXT)
@settings(max_examples=60)
def test_text_adds_no_element_to_the_page(text):
    def elements(report):
        page = BeautifulSoup(rendered(report, "html"), "lxml")
        return [element.name for element in page.select(":not(.unseen)")]

    assert elements(saying(f"{text}.")) == elements(saying("plain"))


@given(ANY_TEXT)
@settings(max_examples=300)
def test_text_adds_no_markup_link_or_mention_to_markdown(text):
    def parsed(said):
        reader = MarkdownIt("commonmark").enable(["table", "strikethrough"])
        blocks = reader.parse(rendered(saying(said), "markdown"))
        inline = [token for block in blocks for token in block.children or ()]
        kinds = [t.type for t in [*blocks, *inline] if t.type not in ("text", "code_inline")]
        return kinds, "".join(token.content for token in inline if token.type == "text")

    kinds, prose = parsed(f"a {text}" if text.isspace() or not text else text)
    assert kinds == parsed("plain")[0]
    assert not any(sign in prose for sign in ("@", "#", "://", "www.", "$", "<"))


@pytest.mark.parametrize("text", ["a\nPASSED  b", "a\rb", "\x1b[2J\x9b\u202e", "[bold]a[/]"])
def test_text_adds_no_line_or_escape_to_the_terminal(capsys, text):
    def shown(said):
        terminal.show(saying(said, caveat=said))
        return capsys.readouterr().out.split("\n")

    lines = shown(text)
    assert len(lines) == len(shown("plain"))
    assert all(line.isprintable() for line in lines)
    assert ascii(text)[1:-1] in lines[0]


def test_the_terminal_leaves_details_to_the_files(capsys):
    short, long = (Section(word, [Facts([("fact", word)])]) for word in ("short", "long"))
    report = Report("run", "lane", badge("passed"), summary=[short], details=[long, short])
    terminal.show(report)
    assert capsys.readouterr().out == "PASSED  lane\n  fact        short\n"
    assert re.findall("### (.*)", rendered(report, "markdown")) == ["long", "short"]


def test_a_status_that_nobody_listed_is_no_pass():
    assert not Report("run", "lane", badge("novel")).passed


@given(ANY_TEXT)
def test_junit_is_well_formed_whatever_the_text(text):
    root = ElementTree.fromstring(rendered(saying(text), "junit").encode())
    assert len(root.findall("testsuite/testcase/failure")) == 2


@pytest.mark.parametrize(
    ("plan", "audit", "outcome"),
    [
        ({}, None, None),
        ({"repeat": 2}, None, "error"),
        ({}, Run(scored=False), "error"),
        ({}, Run(margins={5: 9.0}), "failure"),
    ],
)
def test_junit_makes_an_error_of_what_is_unknown(tmp_path, plan, audit, outcome):
    run = store_run(tmp_path / "run", [Run()], plan=plan)
    if audit:
        store_audit(run, [audit])
    root = ElementTree.fromstring(rendered(report_of(run), "junit").encode())

    verdict = root.find("testsuite/testcase[@name='verdict']")
    assert [child.tag for child in verdict] == [outcome or "system-out"]
    for counted, tag in [("failures", "failure"), ("errors", "error"), ("tests", "testcase")]:
        assert int(root.get(counted)) == len(root.findall(f".//{tag}"))


@given(ANY_TEXT, st.sampled_from(",;\t"))
@settings(max_examples=200)
def test_no_cell_is_a_formula_whatever_the_separator(text, separator):
    written = rendered(saying(text), "csv")
    cells = [cell for row in csv.reader(io.StringIO(written), delimiter=separator) for cell in row]
    assert [c for c in cells if c.strip().startswith(tuple("=+-@"))] in ([], ["-3"])
    assert written.endswith(",-3,1.5,\n")


def test_csv_has_a_row_an_attempt_and_the_audits_verdict_on_each(hostile):
    rows = [*csv.DictReader(io.StringIO(rendered(hostile, "csv")))]
    assert [(row["laneproof_verdict"], row["outcome"], row["failures"]) for row in rows] == [
        ("corrupted", "accepted", ""),
        ("corrupted", "rejected", "bad_page"),
        ("corrupted", "accepted", ""),
    ]
    assert rows[0]["text"].startswith("'=1+1;'@SUM(1)")
    assert float(rows[0]["tok_s"]) == len(hostile_page())


def test_a_command_means_the_same_to_a_shell_as_it_did():
    words = ["plain", "it's $HOME `id`", "two\nlines\\", "\x1b[2J\u202e'", "bad\udcff", ""]
    line = shell_line(["printf", r"%s\0", *words])
    assert line.isprintable()
    echoed = subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout
    assert echoed.split(b"\0")[:-1] == [*map(os.fsencode, words)]


@pytest.mark.parametrize("broken", ["<![x[", "<style>a{", "<a b='", "</", "<!DOCTYPE", "&#xD800;"])
def test_a_broken_page_is_previewed_as_far_as_it_goes(broken):
    assert inert_page(f'<p class="a" onclick="b()">Fine</p>{broken}').startswith(
        '<!DOCTYPE html><p class="a">Fine</p>'
    )
