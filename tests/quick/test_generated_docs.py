"""The manual's lists of codes and flags are what the code gives today."""

import runpy

import pytest

from laneproof.checks.corruption import framing
from laneproof.definitions.suite import BUILT_IN

TABLES = runpy.run_path(str(BUILT_IN / "docs/tables.py"))


@pytest.mark.parametrize("name", ["checks.md", "cli.md"])
def test_a_page_is_up_to_date(name):
    page = BUILT_IN / "docs" / name
    assert page.read_text(encoding="utf-8") == TABLES["generated"]()[page], "run make docs"


def test_a_code_without_a_meaning_is_refused(monkeypatch):
    monkeypatch.setattr(framing.truncated, "__doc__", None)
    with pytest.raises(ValueError, match="truncated has no meaning"):
        TABLES["codes"]()
