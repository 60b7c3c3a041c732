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


def changed(name, changes):
    page = SAMPLES[name]["good"][0]
    for old, new in changes.items():
        assert old in page
        page = page.replace(old, new)
    return page


def test_a_label_need_not_be_tied_to_its_field(failures):
    page = changed("pricing_calculator", {"<label>": "", "</label>": ""})
    assert failures("pricing_calculator", page) == []


def test_a_tracker_may_save_a_moment_later(failures):
    save = 'localStorage.setItem("tasks", JSON.stringify(tasks))'
    late = f"clearTimeout(window.soon); window.soon = setTimeout(() => {save}, 500)"
    assert failures("task_tracker", changed("task_tracker", {save: late})) == []


def test_a_stated_price_is_no_starting_total(failures):
    ones = {'value="5"': 'value="1"', 'value="12"': 'value="1"', "<body>": "<body>$12 a month"}
    assert failures("pricing_calculator", changed("pricing_calculator", ones)) == []
    late = changed("pricing_calculator", ones | {"\nshow();": ""})
    (failure,) = failures("pricing_calculator", late)
    assert failure.message.startswith("reading the starting total")


def test_a_field_that_takes_fractions_must_price_them(failures):
    name, halves = "simple_gpu_calculator", {'value="10"': 'step="0.5"'}
    assert failures(name, changed(name, halves)) == []
    (failure,) = failures(name, changed(name, halves | {"parseFloat": "parseInt"}))
    assert "expected a total of 32.50" in failure.message


def test_a_changed_token_fails_just_where_it_breaks_the_page(failures, browser):
    """A slice of benchmarks/pages.py."""
    effects = set()
    for mutant in mutants(8, seed=0):
        effect, cause = oracle(browser, mutant.task, mutant.style, mutant.text)
        found = failures(mutant.task, mutant.text)
        assert bool(found) == (effect != "works"), (mutant.change, cause, found)
        effects.add(effect)
    assert {"works", "wrong"} <= effects
