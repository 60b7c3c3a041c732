"""What campaigns count on in the built-in suite."""

import json
import re
from pathlib import Path

import pytest

from laneproof.definitions.suite import BUILT_IN, Suite, validators_in
from laneproof.definitions.task_file import load_task
from laneproof.grammar.match import subschemas
from laneproof.runner.prompts import prompt_of

SUITE = Suite((BUILT_IN,))
TASKS = {name: load_task(SUITE, name) for name in SUITE.names("task")}
PROBES = [task for task in TASKS.values() if "probe" in task.tags]
DOCS = Path(__file__).parents[3] / "docs"


def prompts(task):
    return [prompt_of(task, case, "LP-000000-0000").text() for case in task.every_case()]


def test_probes_are_unconstrained_and_have_validators():
    assert [task.name for task in PROBES if task.grammar or not task.validators] == []


def test_probes_are_varied_enough_for_a_campaign_without_the_short_ones():
    free = [task for task in PROBES if "short" not in task.tags]
    assert len(free) >= 12
    assert len({prompt for task in free for prompt in prompts(task)}) > 128


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_prompt_and_budget_fit_a_context_of_4096(task):
    template = 100
    longest = max(len(prompt.encode()) for prompt in prompts(task)) + len(task.prefill)
    assert (task.pad_to_tokens or longest // 2 + template) + task.max_tokens <= 4096


@pytest.mark.parametrize("name", ["alpha_names", "number_facts", "b70_status"])
def test_a_schema_is_bounded_and_does_not_spell_out_the_answer(name):
    bounds = {
        "object": "additionalProperties",
        "array": "maxItems",
        "integer": "maximum",
        "string": "pattern",
        "boolean": "type",
    }
    for part in subschemas(json.loads(TASKS[name].grammar.text)):
        assert bounds[part["type"]] in part
        assert not {"const", "enum"} & part.keys()
        assert not re.search(r"[*+]|,}", part.get("pattern", ""))


def test_the_known_answers_are_right():
    for case in TASKS["short_sum"].cases:
        assert case.values["a"] + case.values["b"] == case.values["sum"]
    for case in TASKS["short_sort"].cases:
        assert sorted(case.values["words"].split(", ")) == case.values["sorted"].split(", ")


def test_the_docs_explain_every_tag():
    section = (DOCS / "tasks.md").read_text().partition("## The built-in suite")[2]
    tags = {tag for task in TASKS.values() for tag in task.tags}
    assert sorted(tag for tag in tags if f"`{tag}`" not in section) == []


def test_the_docs_name_every_validator():
    reference = (DOCS / "checks.md").read_text()
    functions = [entry.function for entry in validators_in(SUITE.files("validator"))]
    assert [name for name in functions if f"`{name}`" not in reference] == []
