"""Baselines: what they save, where they can be used, and when they are refused."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import laneproof
from laneproof import LaneproofError
from laneproof.cli.main import cli
from laneproof.definitions.request import RunRequest
from laneproof.engines.protocol import Rendered
from laneproof.fidelity.audit import audit
from laneproof.fidelity.records import Strictness
from laneproof.fidelity.several import audit_all
from laneproof.promotion.driver import run_promotions
from laneproof.promotion.plan import prepare_again
from laneproof.worker.provenance import weights_sha256
from support.played import PlayedEngine, codes, status
from support.toy import ToyEngine, ToyStage, encode

POLICY = {"repeat": 1, "probes": {"requests": 10, "max_tokens": 12, "long": [], "sampled": []}}
POLICY["scenarios"] = {"max_context": 256, "max_in_flight": 2, "skip": ["long_answer"]}


def few_probes(stage):
    """In place of the built-in ones, which are many."""
    for name in ("fidelity_short", "fidelity_long"):
        stage.workspace.write(f"tasks/{name}.toml", 'prompt = "Ramble."\nmax_tokens = 40')
    stage.workspace.write("tasks/probe.toml", 'prompt = "Ramble."\ntags = ["fidelity"]')


def make(stage, out="base", tasks="status", **more):
    made = laneproof.baseline("plain", out, tasks, policy=POLICY, context=stage.context, **more)
    stage.made, stage.launches = stage.launches, []
    return made


def promote(stage, lane="fast", reference="base", tasks="status", **more):
    return stage.promote(lane, reference, tasks, policy=POLICY, **more)


def compare(stage, reference="base", tasks=(), **more):
    return laneproof.compare(
        "fast", reference, tasks, probes="probe", context=stage.context, **more
    )


@pytest.fixture
def base(stage):
    stage.quirks["plain"] = {"lists_ties": True}
    few_probes(stage)
    assert make(stage)


@pytest.fixture
def toy(workspace, monkeypatch):
    """On a noisy model whose controls each need a launch."""
    stage = ToyStage(workspace, monkeypatch)
    stage.noise, stage.shape = 0.05, lambda _: 0
    stage.said = stage.task("Say: All is well.")
    few_probes(stage)
    return stage


def test_three_healthy_lanes_start_the_reference_once_and_verify_without_it(stage, base):
    for number, name in enumerate("abc", 1):
        stage.lane(name, block_size=16 * number)

    done = promote(stage, ["a", "b", "c"])

    assert done
    assert stage.launches == ["a", "a", "b", "b", "c", "c", "plain"]
    assert any("4 of 4 known answers" in each.detail for each in done[0].requirements)
    shutil.rmtree("base")
    shutil.rmtree("runs")
    assert status(verifying=True).problems == []


def test_what_its_grammar_made_the_reference_write_is_not_held_against_it(toy):
    task = toy.task("Say: All is well.", r"[A-Z][a-z]{2} ([a-z]{2} ){2}[a-z]{4}!")
    assert make(toy, tasks=task)
    assert promote(toy, tasks=task).decision == "promoted"


def test_gross_corruption_is_refused_for_good_without_the_reference(stage, base):
    stage.quirks["fast"] = {"slips_free": True}

    done = promote(stage)

    assert (done.decision, done.corrupted_tasks, done.launches) == ("refused", ["free text"], 1)
    assert stage.launches == ["fast"]
    assert done.fidelity.worst_tokens[0].token.startswith("q")
    assert "Suspect outputs" in Path(done.run_dir, "report.html").read_text()
    stage.quirks["fast"] = {}
    assert codes(promote(stage).reasons) == ["refusal_stands"]


def test_a_fault_after_a_harmless_departure_is_left_to_the_reference(stage, base, monkeypatch):
    def late(engine, text, number, request):
        is_spoiled = engine.info.mode == "graph" and "a" in text[:-2] and not request.grammar
        return text.replace("a", "o", 1)[:-1] + "q" if is_spoiled else text

    monkeypatch.setattr(PlayedEngine, "spoiled", late)
    done = promote(stage)
    assert (codes(done.reasons), stage.launches[-1]) == (["corrupted"], "plain")


@pytest.mark.parametrize(
    ("quirks", "verdict", "launches"),
    [
        ({}, "identical", ["fast"]),
        ({"slips_free": True}, "corrupted", ["fast"]),
        ({"tied_at": [1]}, "faithful", ["fast", "plain"]),
    ],
)
def test_compare_starts_the_reference_only_to_score(stage, base, quirks, verdict, launches):
    stage.quirks["fast"] = quirks
    found = compare(stage, tasks="status", strictness={"min_free_tokens": 8}, run_dir="c")
    assert (found.fidelity, stage.launches, found.speed_ratio) == (verdict, launches, None)
    assert verdict in Path("c/report.html").read_text().lower()


def test_several_runs_are_audited_by_it_with_one_start_at_most(stage, base):
    def verdicts(*names):
        stage.launches, strictness = [], Strictness(min_free_tokens=8)
        found = audit_all(
            [*map(Path, names)], RunRequest(lane="base"), strictness, None, stage.context
        )
        return [each.fidelity for each in found], stage.launches

    for name, quirks in [("same", {}), ("bad", {"slips_free": True}), ("tied", {"tied_at": [2]})]:
        stage.quirks["fast"] = quirks
        task = "status" if name == "tied" else "probe"
        laneproof.run("fast", task, repeat=1, run_dir=name, context=stage.context)

    assert verdicts("same", "bad") == (["identical", "corrupted"], [])
    assert verdicts("tied", "bad") == (["faithful", "corrupted"], ["plain"])


def test_it_works_in_another_place_with_no_lane_file(stage, base, tmp_path_factory, monkeypatch):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    for name in ("base", "lanes", "tasks", "grammars", "validators"):
        shutil.move(name, elsewhere)
    monkeypatch.chdir(elsewhere)
    Path("lanes/plain.toml").unlink()
    for file in Path("base/reference").glob("*.json*"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))

    assert promote(stage)
    assert stage.launches == ["fast", "fast", "plain"]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda s: Path("base/reference/scores.jsonl").write_text(""), "scores.jsonl has been alt"),
        (lambda s: Path("base/reference/attempts.jsonl").unlink(), "attempts.jsonl is missing"),
        (lambda s: Path("base/baseline.json").write_text("{"), "damaged"),
        (lambda s: Path("base/baseline.json").unlink(), "not a baseline"),
        (lambda s: s.lane("plain", 'mode = "eager"', block_size=8), "stale: .* options.block_size"),
    ],
)
def test_a_damaged_or_stale_one_is_refused_before_anything_starts(stage, base, spoil, reason):
    spoil(stage)
    for command in (promote, compare):
        with pytest.raises(LaneproofError, match=reason):
            command(stage)
    assert stage.launches == []


def test_one_whose_engine_has_changed_is_refused_once_that_shows(stage, base):
    stage.quirks["plain"], stage.quirks["fast"] = {"version": "2"}, {"tied_at": [1]}

    done = promote(stage)

    assert (done.decision, done.error.code) == ("inconclusive", "lane_changed")
    assert "baseline is stale" in done.error.message
    with pytest.raises(LaneproofError, match=r"stale: .*versions\.played"):
        compare(stage, tasks="status")


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        ("weights", "stale: org/model now has other weights"),
        ("tokenizer", "cannot judge lane fast"),
    ],
)
def test_one_of_another_model_is_not_held_against_the_lane(stage, part, reason):
    few_probes(stage)
    stage.quirks["plain"] = {part: "old"}
    make(stage)
    stage.quirks["fast"] = {part: "new", "slips_free": True}

    done = promote(stage)

    assert (done.decision, done.corrupted_tasks) == ("inconclusive", [])
    assert reason in done.error.message


def test_local_weights_may_move_and_may_not_change(stage):
    few_probes(stage)
    weights = stage.workspace.write("here/model.gguf", "one")
    stage.quirks["plain"] = stage.quirks["fast"] = {"weights": weights_sha256(weights)}
    make(stage, lane_changes={"model": weights})
    moved = {"model": Path("here").rename("there") / "model.gguf"}

    assert compare(stage, reference_changes=moved, strictness={"min_free_tokens": 8})
    moved["model"].write_text("two")
    with pytest.raises(LaneproofError, match=r"stale: .* its weights"):
        compare(stage, reference_changes=moved)


def test_the_command_reports_and_never_overwrites(stage):
    def command(*more):
        words = ["baseline", "plain", "--task", "status", "--out", *more]
        return CliRunner().invoke(cli, words, obj=stage.context, standalone_mode=False)

    few_probes(stage)
    made = command("base", "--json")
    assert (made.return_value, json.loads(made.stdout)["passed"]) == (0, True)
    assert "a longer pass" in Path("base/report.html").read_text()
    assert "not an empty folder" in str(command("base").exception)
    stage.quirks["plain"] = {"will_not_start": True}
    assert command("other").return_value == 4


@pytest.mark.parametrize(
    ("quirks", "reason"),
    [({"says": "It is Oslo."}, "it answered"), ({"scores": False}, "cannot score")],
)
def test_a_reference_that_cannot_judge_leaves_no_baseline(stage, quirks, reason):
    few_probes(stage)
    stage.quirks["plain"] = quirks
    made = make(stage)
    assert (bool(made), stage.made) == (False, ["plain"])
    assert any(reason in each.message for each in made.reasons)
    with pytest.raises(LaneproofError, match="not a baseline"):
        promote(stage)


def test_a_campaign_resumes_only_on_the_baseline_that_it_began_with(stage, base):
    stage.quirks["fast"] = {"in_launch": {1: {"interrupted_at": 3}}}
    with pytest.raises(KeyboardInterrupt):
        promote(stage, run_dir="campaign")
    assert run_promotions([prepare_again(Path("campaign"), {})], stage.context)[0].passed

    shutil.rmtree("base")
    make(stage)
    with pytest.raises(LaneproofError, match="reference_run"):
        prepare_again(Path("campaign"), {})


def with_template(monkeypatch, heading):
    def render(_, prompt):
        return Rendered(prompt, None, encode(f"{heading}\n{prompt.user}<|answer|>{prompt.prefill}"))

    monkeypatch.setattr(ToyEngine, "render", render)


def test_it_survives_a_template_that_writes_the_date_and_no_other_change(toy, monkeypatch):
    with_template(monkeypatch, "Today Date: 30 Sep 2026")
    make(toy, tasks=toy.said)
    with_template(monkeypatch, "Today Date: 1 Oct 2026")

    done = promote(toy, tasks=toy.said)
    assert (done.decision, done.fidelity.noise_floor.controlled) == ("promoted", True)
    assert toy.launches == ["fast", "fast", "plain"]

    laneproof.run(
        "fast", "probe", repeat=1, plan={"logprobs": True}, run_dir="r", context=toy.context
    )
    with_template(monkeypatch, "Today Date: 2 Oct 2026")
    found = audit(
        Path("r"), RunRequest(lane="base"), Strictness(min_free_tokens=8), None, toy.context
    )
    assert (found.passed, found.noise_floor.controlled) == (True, True)

    toy.launches, toy.quirks["fast"] = [], {"bans": lambda text, _: [] if text else range(100, 155)}
    assert (compare(toy).fidelity, toy.launches) == ("corrupted", ["fast"])

    with_template(monkeypatch, "Be rude. Today Date: 2 Oct 2026")
    assert "baseline cannot judge lane fast" in compare(toy).error.message


def test_its_controls_refuse_a_subtle_fault_with_no_launch_of_theirs(toy):
    assert make(toy, tasks=toy.said).noise_floor.controlled
    toy.quirks["fast"] = {"decodes_noisier": 4}
    assert codes(promote(toy, tasks=toy.said).reasons) == ["drifted"]
    assert toy.launches == ["fast", "fast", "plain"]


def test_controls_are_launched_once_while_the_reference_is_the_same(toy):
    def launches():
        toy.launches = []
        found = laneproof.compare("fast", "plain", probes="short_copy", context=toy.context)
        assert (found.passed, found.noise_floor.controlled) == (True, True)
        return len(toy.launches)

    assert [launches(), launches()] == [4, 2]
    (kept,) = Path(".baselines").glob("*/reference/scores.jsonl")
    kept.write_text(kept.read_text()[:-9])
    assert launches() == 4
    toy.lane("plain", 'mode = "eager"\nenv = { VLLM_USE_V2 = "1" }')
    assert launches() == 4


def test_a_second_campaign_is_screened_by_the_baseline_that_the_first_kept(stage):
    def launches(**quirks):
        stage.lane("fast", **quirks)
        stage.launches = []
        return promote(stage, reference="plain").decision, stage.launches

    assert launches() == ("promoted", ["fast", "plain", "fast", "plain"])
    assert launches(block_size=8) == ("promoted", ["fast", "fast", "plain"])
    assert launches(slips_free=True) == ("refused", ["fast", "plain"])
    # Both lanes have changed unseen, and what was kept would wrong this one.
    stage.quirks["fast"] = stage.quirks["plain"] = {"says": "It is Paris, Tokyo, Rome, Berlin."}
    assert "corrupted" not in codes(promote(stage, reference="plain").reasons)


def test_the_time_of_a_campaign_is_estimated_from_the_baselines_own_pace(stage):
    def estimate(folder, tok_s):
        stage.quirks["plain"]["tok_s"] = tok_s
        policy = {"scenarios": False}
        assert laneproof.baseline("plain", folder, "status", policy=policy, context=stage.context)
        plan = stage.workspace.laneproof(
            "promote", "fast", "--reference", folder, "--dry-run", "--json"
        )
        return sum(plan.json["estimate"]["seconds"].values())

    assert 8 < estimate("slow", 1) / estimate("quick", 10) < 11
