"""Every task against its file in tests/samples.

`good` lists answers to the task's first case. Each of `broken` turns `old` into `new` in the first
of them, and names the failure that must follow.
"""

import tomllib
from functools import cache
from pathlib import Path

import pytest

from laneproof.checks.checker import Checker
from laneproof.definitions.filling import MARKER, uses
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.definitions.task_file import load_task
from laneproof.markers import marker_for
from laneproof.records.attempt import GrammarUse, Sample
from laneproof.runner.prompts import prompt_of

SUITE = Suite((BUILT_IN,))
SAMPLES = {
    path.stem: tomllib.loads(path.read_text(encoding="utf-8"))
    for path in sorted((Path(__file__).parents[2] / "samples").glob("*.toml"))
}


@cache
def loaded(name):
    task = load_task(SUITE, name)
    return task, Checker(task)


def failures(name, text, *, grammar=False):
    task, judge = loaded(name)
    case = task.case_for(0)
    marker = marker_for(name, 0) if uses(task, MARKER) else None
    sample = Sample(
        task=name,
        case=case and case.id,
        marker=marker,
        prompt=prompt_of(task, case, marker),
        grammar=GrammarUse(name="own", sha256="", backend=None) if grammar else None,
        text=text.replace("{{marker}}", marker or ""),
        finish_reason="stop",
    )
    return judge.check(sample).failures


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
    ],
)
def test_broken_samples_fail_for_their_reason(name, change):
    text = SAMPLES[name]["good"][0].replace(change["old"], change["new"])
    assert change["code"] in {failure.code for failure in failures(name, text)}
