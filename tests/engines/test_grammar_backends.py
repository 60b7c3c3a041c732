"""Lint on the real grammar back ends, and with a real tokenizer."""

import pytest

from laneproof.grammar.lint.findings import Backends
from support.engines import EMBEDDED_PYTHON, SMALL_MODEL, VLLM_PYTHON
from support.grammars import CASES, closed, flaws, linted

# xgrammar takes seconds to import, so it gets one case of each sort.
FOR_XGRAMMAR = {
    "re-inline-flag": ["backend_refuses"],
    "schema-pattern-plus-maxlength": ["backend_ignores at $.code"],
    # Labelled unsupported, which 0.2.8 has mended. It still fails lint, for admitting NUL.
    "re-negated-non-ascii": [],
}
PAIRS = [
    (name, backend)
    for name, case in CASES.items()
    for backend in case["context"].get("backends", ())
    if backend in ("llguidance", "outlines") and name != "re-malformed"
]


@pytest.mark.parametrize(("name", "backend"), PAIRS)
def test_a_back_end_refuses_or_ignores_what_its_case_says(name, backend):
    found = flaws(CASES[name]["input"], Backends([backend], str(EMBEDDED_PYTHON)))
    assert {"backend_refuses", "backend_ignores"} & {finding.code for finding in found.values()}


@pytest.mark.parametrize(("name", "expected"), FOR_XGRAMMAR.items())
def test_xgrammar_is_really_tried(name, expected):
    found = flaws(CASES[name]["input"], Backends(["xgrammar"], str(VLLM_PYTHON)))
    assert [key for key, f in found.items() if f.backend] == expected


@pytest.mark.parametrize(
    "source",
    [
        "[ぁ-ん]{2,8}",
        "[a-z]{1,4}(?: [a-z]{2})?",
        closed(a={"type": "boolean"}, b={"enum": [1, "x"]}),
    ],
)
def test_a_plain_grammar_raises_no_alarm(source):
    backends = Backends(["llguidance", "outlines"], str(EMBEDDED_PYTHON))
    assert linted(source, backends).status == "passed"


def test_outlines_core_hangs_on_regex2_and_lint_does_not(workspace):
    flags = ["--backend", "all", "--python", EMBEDDED_PYTHON, "--backend-deadline", 3, "--json"]
    done = workspace.laneproof("grammar", "lint", "regex2", *flags)
    assert {f["backend"]: f["code"] for f in done.json["findings"] if f["backend"]} == {
        "llguidance": "backend_agrees",
        "outlines-core": "backend_hangs",
        "xgrammar": "unchecked",
        "llama.cpp": "backend_agrees",
    }


@pytest.mark.parametrize(("grammar", "status"), [("regex2", 1), ("regex3", 0)])
def test_only_regex3_fits_the_budget_of_the_skeleton_in_real_tokens(workspace, grammar, status):
    flags = ["--task", "skeleton_status_html", "--tokenizer", SMALL_MODEL, "--json"]
    done = workspace.laneproof("grammar", "lint", grammar, *flags)
    codes = {finding["code"] for finding in done.json["findings"]}
    assert (done.status, "over_budget" in codes) == (status, bool(status))
    assert "cannot_finish" not in codes
