"""Output under GBNF and Lark is audited like any other."""

from pathlib import Path

import pytest

import laneproof
from laneproof.definitions.request import RunRequest
from laneproof.fidelity.audit import audit
from laneproof.fidelity.records import Strictness
from support.toy import ID, ToyStage

RULES = {
    "nest.gbnf": 'root ::= "Note:" list\nlist ::= word+ ("." | "(" list ")")\nword ::= " " [a-z]+',
    "nest.lark": 'start: "Note:" list\nlist: WORD+ ("." | "(" list ")")\nWORD: / [a-z]+/',
}
SAID = "Say: Note: hara fere( lani orcho.)"


@pytest.fixture(params=RULES)
def audited(request, workspace, monkeypatch):
    stage = ToyStage(workspace, monkeypatch)
    workspace.write(f"grammars/{request.param}", RULES[request.param])

    def run_and_audit(prompt, quirks, **sampling):
        stage.quirks["fast"] = quirks
        task = stage.task(prompt, top='grammar = "nest"\nmax_tokens = 60', **sampling)
        run = Path(laneproof.run("fast", task, repeat=4, context=stage.context).run_dir)
        return task, audit(run, RunRequest(lane="plain"), Strictness(), None, stage.context)

    return run_and_audit


def test_a_healthy_lane_passes_with_every_token_judged_or_forced(audited):
    task, found = audited("Write. {{marker}}", {})
    assert found.passed, found.reasons
    assert found.coverage.tasks[task].keys() == {"free", "forced"}


def test_a_healthy_sampler_passes(audited):
    task, found = audited("Write.", {}, temperature=1)
    assert found.passed, found.reasons
    assert found.coverage.tasks[task]["sampled"] > 30


@pytest.mark.parametrize("token", [" fere", "(", "."])
def test_a_stray_token_that_the_rules_allow_is_refused(audited, token):
    def bans(text, _):
        return [ID[token]] * (len(text) < 30)

    _, found = audited(SAID, {"only_under_grammars": True, "bans": bans})
    assert found.fidelity == "corrupted"
    assert token in [worst.expected for worst in found.worst_tokens]
