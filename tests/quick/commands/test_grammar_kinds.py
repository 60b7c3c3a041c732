"""Each kind of grammar file, as a task names it and as the commands take it."""

import pytest

MODELS = """
from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict

print("loading")


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Tide(Closed):
    turn: Turn


class Turn(Closed):
    to: Literal["ebb", "flood"]
"""
KINDS = {
    "tide.gbnf": ('root ::= "ebb" | "flood"\r\n', "ebb", "slack"),
    "tide.lark": ('\ufeffstart: "ebb"\n  | "flood"', "ebb", "slack"),
    "tide.choices": ("ebb (1.5 m) \r\n\r\nflood\r\n", "ebb (1.5 m)", "ebb (105 m)"),
    "tide.py:Tide": (MODELS, '{"turn": {"to": "ebb"}}', '{"turn": {"to": "slack"}}'),
}


@pytest.mark.parametrize("reference", KINDS)
def test_each_kind_is_linted_tested_and_run(workspace, reference):
    source, good, bad = KINDS[reference]
    file, _, model = reference.partition(":")
    workspace.write(f"tasks/{file}", source)
    workspace.write(
        f"tasks/{model or 'tide'}.examples.toml", f"accept=['{good}']\nreject=['{bad}']"
    )
    workspace.write("tasks/turn.toml", f'prompt = "Which way?"\ngrammar = "{reference}"')
    assert workspace.laneproof("grammar", "lint", "--task", "turn", "--json").json["passed"]
    assert workspace.laneproof("grammar", "test", f"tasks/{reference}").status == 0

    workspace.script(text=good, at={"2": {"text": bad}})
    workspace.run("--repeat", 2, "--warmup-runs", 0, task="turn")
    first, second = workspace.attempts()[:2]
    assert first["validation"]["failures"] == []
    assert [failure["code"] for failure in second["validation"]["failures"]] == ["outside_grammar"]


@pytest.mark.parametrize(("answer", "status"), [("a|b", 0), ("two\nlines", 0), ("a", 1)])
def test_a_task_may_list_its_choices(workspace, answer, status):
    workspace.write("tasks/pick.toml", 'prompt = "Pick."\ngrammar = ["a|b", "two\\nlines"]')
    done = workspace.laneproof("check", workspace.write("answer.txt", answer), "--task", "pick")
    assert done.status == status


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("tide.py:Tid", 'there is no "Tid" there (did you mean "Tide"?)'),
        ("tides.py:Tide", 'did you mean "tide.py"?'),
        ("broken.py:Tide", "gives no schema: ZeroDivisionError"),
        ("no.such.module:Tide", "gives no schema: ModuleNotFoundError"),
        ("empty.choices", "cannot be empty"),
    ],
)
def test_a_reference_that_gives_no_grammar_is_explained(workspace, reference, message):
    for name, text in {"tide.py": MODELS, "broken.py": "1 / 0", "empty.choices": "\n"}.items():
        workspace.write(name, text)
    done = workspace.laneproof("grammar", "lint", reference)
    assert (done.status, message in done.stderr) == (2, True)
