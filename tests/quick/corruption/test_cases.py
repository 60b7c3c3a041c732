import json
from pathlib import Path

import pytest

from laneproof.checks.checker import Checker
from laneproof.definitions.suite import Suite
from laneproof.definitions.task_file import load_task
from laneproof.records.attempt import Prompt, Sample

CASES = json.loads((Path(__file__).parents[2] / "cases/outputs.json").read_text(encoding="utf-8"))
PAGE = (
    '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8"><title>Lab</title>'
    "<style>main { background-color: #f5f7fa; font-size: 14px }</style></head><body><main>"
    '<p>All is well</p><input type="number" min="0"><section><ul><li>Model</li></ul></section>'
    "<table><tr><td>1</td></tr></table></main></body></html>"
)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def verdict_on(case, folder):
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
    (folder / "case.toml").write_text("\n".join(lines))
    task = load_task(Suite.at(folder), str(folder / "case.toml"))
    sample = Sample(
        task=task.name,
        prompt=Prompt(user=prompt),
        text=case["input"],
        finish_reason=context.get("finish_reason", "stop"),
    )
    return Checker(task).check(sample)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_every_labelled_output_gets_its_verdict(tmp_path, case):
    verdict = verdict_on(case, tmp_path)
    assert verdict.passed == (case["expect"] == "accept"), verdict.failures


@pytest.mark.parametrize(
    ("healthy", "corrupt"),
    [
        ("Model</li>", "Model</</li>"),
        ("1</td>", "1 </</td>"),
        ("<main>", "<main586 kelompoklarge>"),
        ("main {", "main586 kelompoklarge {"),
        ("</ul></section>", "</ulsection>"),
        ("background-color", ":  background-color"),
        ("font-size: 14px", "14px"),
        ("14px", "14px kelompok"),
        ("; font-size", "; luas font-size"),
        ("14px", "14पर"),
        ("14px", "河14px"),
        ('min="0"', 'min="\0"'),
        ("All is well", "All whiskey whiskey whiskey"),
        ("All is well", "A........ 0-------- 0,,,,,,,,"),
    ],
)
def test_what_graph_mode_did_to_real_pages_is_rejected(tmp_path, healthy, corrupt):
    assert verdict_on({"format": "html", "input": PAGE}, tmp_path).passed
    damaged = PAGE.replace(healthy, corrupt)
    assert not verdict_on({"format": "html", "input": damaged}, tmp_path).passed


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
