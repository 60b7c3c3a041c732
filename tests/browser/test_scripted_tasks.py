"""The tasks with scripts, against working pages, broken ones and seeded one-token changes."""

import pytest

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.task_file import load_task
from support.mutants import mutants, oracle
from support.samples import BROWSER_CODES, SAMPLES, SCRIPTED, SUITE, broken, sample_of

TASKS = {name: load_task(SUITE, name) for name in SCRIPTED}


@pytest.fixture(scope="module")
def failures():
    with CheckerProcess([*TASKS.values()]) as checker:
        yield lambda name, text: checker.check(sample_of(TASKS[name], text)).failures


@pytest.mark.parametrize("style", range(4))
@pytest.mark.parametrize("name", SCRIPTED)
def test_working_pages_of_different_styles_pass(failures, name, style):
    assert failures(name, SAMPLES[name]["good"][style]) == []


@pytest.mark.parametrize(
    ("name", "change"),
    [
        pytest.param(name, change, id=f"{name}-{number}-{change['code']}")
        for name in SCRIPTED
        for number, change in enumerate(SAMPLES[name]["broken"], 1)
        if change["code"] in BROWSER_CODES
    ],
)
def test_broken_pages_fail_for_their_reason(failures, name, change):
    assert [failure.code for failure in failures(name, broken(name, change))] == [change["code"]]


def test_a_changed_token_fails_just_where_it_breaks_the_page(failures, browser):
    """A slice of benchmarks/pages.py."""
    effects = set()
    for mutant in mutants(8, seed=0):
        effect, cause = oracle(browser, mutant.task, mutant.style, mutant.text)
        found = failures(mutant.task, mutant.text)
        assert bool(found) == (effect != "works"), (mutant.change, cause, found)
        effects.add(effect)
    assert {"works", "wrong"} <= effects
