"""The answers in tests/samples, and how to check one.

`good` lists answers to a task's first case. Each of `broken` turns `old` into `new` in the first of
them, and names the failure that must follow.
"""

import tomllib
from pathlib import Path

from laneproof.checks.validator import Validator
from laneproof.definitions.filling import MARKER, uses
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.markers import marker_for
from laneproof.records.attempt import GrammarUse, Sample
from laneproof.runner.prompts import prompt_of

SUITE = Suite((BUILT_IN,))
SAMPLES = {
    path.stem: tomllib.loads(path.read_text(encoding="utf-8"))
    for path in sorted((Path(__file__).parents[1] / "samples").glob("*.toml"))
}
SCRIPTED = ["simple_gpu_calculator", "pricing_calculator", "task_tracker", "benchmark_dashboard"]
BROWSER_CODES = {"page_error", "wrong_result", "missing_control"}


def broken(name, change):
    return SAMPLES[name]["good"][0].replace(change["old"], change["new"])


def without_browser(task):
    kept = [use for use in task.validators if not Validator(use).opens_page]
    return task.model_copy(update={"validators": kept})


def sample_of(task, text, *, grammar=False):
    case = task.case_for(0)
    marker = marker_for(task.name, 0) if uses(task, MARKER) else None
    return Sample(
        task=task.name,
        case=case and case.id,
        marker=marker,
        prompt=prompt_of(task, case, marker),
        grammar=GrammarUse(name="own", sha256="", backend=None) if grammar else None,
        text=text.replace("{{marker}}", marker or ""),
        finish_reason="stop",
    )
