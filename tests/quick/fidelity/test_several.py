"""`audit` of several runs, on an engine played in the test's own process."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import laneproof
from laneproof.cli.main import cli
from laneproof.errors import DefinitionError
from laneproof.records.scores import output_key
from laneproof.records.store import StoredRun
from laneproof.reports.folders import report_of
from support.played import PlayedEngine, Stage


@pytest.fixture
def stage(workspace, monkeypatch):
    """With the healthy runs `a` and `b`, and `bad`, each of a task that is named alike."""
    stage = Stage(workspace, monkeypatch)
    stage.lane("slipping", slips_free=True)
    for run, lane in (("a", "fast"), ("b", "fast"), ("bad", "slipping")):
        workspace.write(
            "tasks/free.toml", f'max_tokens = 40\nprompt = "Tell of {run}, {{{{marker}}}}."'
        )
        laneproof.run(lane, "free", repeat=3, run_dir=run, context=stage.context)
    stage.launches.clear()
    return stage


def audit(stage, *words):
    words = ["audit", *words, "--reference", "plain"]
    return CliRunner().invoke(
        cli, words, obj=stage.context, catch_exceptions=False, standalone_mode=False
    )


def verdicts(done):
    return [found["fidelity"] for found in json.loads(done.stdout)["audits"]]


def test_each_run_gets_its_own_verdict_from_one_launch(stage):
    done = audit(stage, "a", "bad", "b", "--json", "--ledger", "book")

    assert (done.return_value, verdicts(done)) == (1, ["identical", "corrupted", "identical"])
    assert (json.loads(done.stdout)["passed"], stage.launches) == (False, ["plain"])
    (entry,) = Path("book").glob("*/entry.json")
    assert json.loads(entry.read_text())["lane"]["name"] == "slipping"


def test_each_audit_opens_without_the_other_runs_and_holds_no_scores_that_it_does_not_need(stage):
    audit(stage, "a", "bad")
    theirs = {output_key(attempt) for attempt in StoredRun(Path("a")).attempts()}
    shutil.rmtree("a")
    (own,) = Path("bad").rename("moved").glob("audits/*")

    assert report_of(Path("moved")).verdict.word == "corrupted"
    scores = [*StoredRun(own).scores()]
    for_noise = {scored.control.of for scored in scores if scored.control}
    assert theirs & {scored.key for scored in scores} == theirs & for_noise


def test_all_must_pass_and_one_run_prints_its_verdict_alone(stage):
    done = audit(stage, "a", "b", "--run-dir", "out")

    assert (done.return_value, done.stdout.count("IDENTICAL")) == (0, 2)
    assert sorted(path.parent.name for path in Path("out").glob("*/report.html")) == ["1-a", "2-b"]
    assert json.loads(audit(stage, "a", "--json").stdout)["fidelity"] == "identical"


def test_a_run_with_another_template_stops_no_other_and_borrows_no_scores(stage):
    shutil.copytree("a", "other")
    lines = Path("a/attempts.jsonl").read_text()
    Path("other/attempts.jsonl").write_text(
        lines.replace('prompt_token_ids":[', 'prompt_token_ids":[7,')
    )

    done = audit(stage, "a", "other", "b", "--json")

    assert (done.return_value, verdicts(done)) == (2, ["identical", "inconclusive", "identical"])
    assert json.loads(done.stdout)["audits"][1]["error"]["code"] == "prompts_differ"
    assert not report_of(Path("other")).passed


def test_ctrl_c_passes_no_run_and_keeps_what_was_found(stage):
    class Interrupted(PlayedEngine):
        def score(self, prompt_ids, token_ids, top_k):
            if "Tell of b," in "".join(map(chr, prompt_ids)):
                raise KeyboardInterrupt
            return super().score(prompt_ids, token_ids, top_k)

    stage.context = replace(stage.context, start_engine=lambda lane, *_: Interrupted(lane, stage))

    done = audit(stage, "bad", "a", "b", "--json")

    assert (done.return_value, verdicts(done)) == (
        130,
        ["corrupted", "inconclusive", "inconclusive"],
    )


@pytest.mark.parametrize(
    ("last", "said"), [("nowhere", "not a run"), ("b/../a", "named twice"), ("b", "damaged")]
)
def test_a_mistake_in_any_run_is_said_before_the_reference_starts(stage, last, said):
    Path("b/attempts.jsonl").write_text("{}\n")
    with pytest.raises(DefinitionError, match=said):
        audit(stage, "a", last)
    assert (stage.launches, Path("a/audits").exists()) == ([], False)
