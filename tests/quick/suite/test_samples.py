"""Every task against its file in tests/samples. What takes a browser is left to tests/browser."""

from functools import cache

import pytest

from laneproof.checks.checker import Checker
from laneproof.definitions.task_file import load_task
from support.samples import BROWSER_CODES, SAMPLES, SUITE, broken, sample_of, without_browser


@cache
def loaded(name):
    task = without_browser(load_task(SUITE, name))
    return task, Checker(task)


def failures(name, text, *, grammar=False):
    task, checker = loaded(name)
    return checker.check(sample_of(task, text, grammar=grammar)).failures


@pytest.mark.parametrize("name", SUITE.names("task"))
def test_every_task_has_good_and_broken_samples(name):
    assert SAMPLES[name]["good"]
    assert SAMPLES[name]["broken"]


@pytest.mark.parametrize("name", SAMPLES)
def test_good_samples_pass_within_the_grammar(name):
    for text in SAMPLES[name]["good"]:
        assert failures(name, text, grammar=True) == []


@pytest.mark.parametrize(
    ("name", "change"),
    [
        pytest.param(name, change, id=f"{name}-{number}-{change['code']}")
        for name, samples in SAMPLES.items()
        for number, change in enumerate(samples["broken"], 1)
        if change["code"] not in BROWSER_CODES
    ],
)
def test_broken_samples_fail_for_their_reason(name, change):
    assert change["code"] in {failure.code for failure in failures(name, broken(name, change))}
