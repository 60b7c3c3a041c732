import json
from pathlib import Path

import pytest

from laneproof.checks.judge import Judge
from laneproof.definitions.suite import Suite
from laneproof.definitions.task_file import load_task
from laneproof.records.attempt import Prompt, Sample

CASES = json.loads((Path(__file__).parents[2] / "cases/outputs.json").read_text(encoding="utf-8"))


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_every_labelled_output_gets_its_verdict(tmp_path, case):
    context = case.get("context", {})
    prompt = context.get("prompt", "Answer in English.")
    settings = {
        "prompt": prompt,
        "format": case["format"],
        "checks": {"allow_scripts": context.get("allowed_scripts", [])},
    }
    lines = [f"{key} = {toml(value)}" for key, value in settings.items()]
    if "expected" in context:
        lines += ["[[validators]]", 'use = "json_equals"', f"value = {toml(context['expected'])}"]
    (tmp_path / "case.toml").write_text("\n".join(lines))
    task = load_task(Suite.at(tmp_path), str(tmp_path / "case.toml"))
    sample = Sample(
        task=task.name,
        prompt=Prompt(user=prompt),
        text=case["input"],
        finish_reason=context.get("finish_reason", "stop"),
    )

    verdict = Judge(task).judge(sample)

    assert verdict.passed == (case["expect"] == "accept"), verdict.failures


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ("bad-apostrophe-loop", "punctuation_filler"),
        ("bad-json-whitespace-runaway", "whitespace_runaway"),
        ("bad-json-array-loop", "phrase_loop"),
        ("bad-unused-token-html", "special_token"),
        ("bad-stray-cjk-css", "foreign_script"),
        ("bad-prefill-doubled", "doubled_prefill"),
    ],
)
def test_corruption_is_named_where_a_validator_would_only_see_bad_syntax(codes, case, code):
    [found] = [each for each in CASES if each["id"] == case]
    assert codes(found["input"], found["format"]) == {code}
