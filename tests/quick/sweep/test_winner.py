"""The lane file that a sweep leaves, and the command that it prints, run as printed."""

import json
import shlex
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from laneproof.cli.main import cli
from laneproof.errors import DefinitionError
from support.played import Stage

HEAD = 'lane = "fast"\ntasks = ["status"]\nprobes = ["status"]\nrepeat = 2\nlaunches = 3\n'
JUDGED = HEAD + 'reference = "plain"\n'
RACE = "matrix.options.tok_s = [100, 300]\n"
BEST = Path("my runs/kv-best.toml")


@pytest.fixture
def stage(workspace, monkeypatch):
    return Stage(workspace, monkeypatch)


def laneproof(stage, *words):
    return CliRunner().invoke(
        cli, words, obj=stage.context, catch_exceptions=False, standalone_mode=False
    )


def sweep(stage, text, *flags):
    """The words of the command that it printed, after `laneproof`."""
    Path("kv.toml").write_text(text)
    said = laneproof(stage, "sweep", "kv.toml", "--run-dir", "my runs", *flags).stdout
    lines = [line for line in said.splitlines() if line.startswith("  promote ")]
    return shlex.split(lines[0])[2:] if lines else None


def result(stage):
    return stage.workspace.read_json("my runs/result.json")


def notes(stage):
    return {note["code"]: note["message"] for note in result(stage)["notes"]}


def planned(stage, command):
    """The campaign that the command begins. It gets no further, for no engine will start."""
    stage.quirks["kv-best"] = {"will_not_start": True}
    laneproof(stage, *command, "--run-dir", "campaign")
    return stage.workspace.read_json("campaign/campaign.json")


def test_the_printed_command_promotes_the_winner(stage):
    command = sweep(stage, JUDGED + RACE)

    done = json.loads(laneproof(stage, *command, "--json").stdout)

    assert command == ["promote", str(BEST), "--reference", "plain", "--task", "status"]
    assert (done["decision"], done["lane"]) == ("promoted", "kv-best")
    assert tomllib.loads(BEST.read_text())["options"] == {"tok_s": 300}
    assert result(stage)["best_lane"] == str(BEST.absolute())


def test_it_keeps_the_flags_sampling_concurrency_suite_and_ledger(stage, monkeypatch):
    text = f"{JUDGED}sampling.repetition_penalty = 1.0\nmatrix.concurrency = [2]\n{RACE}"
    suite = stage.workspace.folder
    monkeypatch.chdir(stage.workspace.write("elsewhere/a", "").parent)
    flags = ["--suite", "..", "--ledger", "book", "--max-model-len", "512", "--stall-timeout", "7"]
    command = sweep(stage, text, *flags)
    stage.workspace.folder = Path.cwd()

    campaign = planned(stage, command)

    ours, theirs = campaign["lanes"]["candidate"], campaign["lanes"]["reference"]
    assert (ours["mode"], ours["options"]) == ("graph", {"max_model_len": 512, "tok_s": 300})
    assert (theirs["mode"], theirs["options"]) == ("eager", {"max_model_len": 512})
    assert (ours["deadlines"]["stall_s"], campaign["policy"]["concurrency"]) == (7, [2])
    assert campaign["request"]["candidate"]["task_flags"]["sampling"] == {"repetition_penalty": 1}
    assert (campaign["roots"][0], campaign["ledger"]) == (str(suite), "../book")


def test_with_no_reference_the_judge_is_one_and_has_a_cache_of_its_own(stage):
    stage.lane("fast", 'cache_root = "cache"')

    lanes = planned(stage, sweep(stage, HEAD + RACE, "--control", "plain"))["lanes"]

    assert [lane["options"]["tok_s"] for lane in lanes.values()] == [300, 100]
    assert lanes["candidate"]["cache_root"] == str(Path("lanes/cache").absolute())
    assert lanes["reference"]["controls"] == [str(Path("lanes/plain.toml").absolute())]
    assert lanes["reference"]["cache_root"] != lanes["candidate"]["cache_root"]


def test_a_lane_that_needs_its_flags_is_still_extended_and_keeps_its_own_secrets(stage):
    stage.workspace.write("lanes/fast.toml", 'engine = "vllm"\nenv.HF_TOKEN = "hf_Zq81xWv0"')

    campaign = planned(stage, sweep(stage, JUDGED + RACE, "--model", "org/model"))

    assert "Zq81" not in BEST.read_text()
    assert campaign["lanes"]["candidate"]["environment"][0]["env"] == {"HF_TOKEN": "***"}


def test_a_secret_of_the_sweeps_own_must_be_filled_in_before_anything_starts(stage):
    secrets = 'matrix.env.LICENCE = ["Zq81xWv0Kp"]\nmatrix.options.vault = ["Zq81yTr5Mn"]\n'
    command = sweep(stage, JUDGED + secrets)

    assert not [f for f in BEST.parent.rglob("*") if f.is_file() and b"Zq81" in f.read_bytes()]
    assert "fill in env.LICENCE, options.vault" in notes(stage)["secrets_left_out"]
    with pytest.raises(DefinitionError, match=r"withheld value; fill in .*env\.LICENCE"):
        laneproof(stage, *command)
    BEST.write_text(BEST.read_text().replace("***", "Zq81xWv0Kp"))
    assert laneproof(stage, *command, "--dry-run").return_value == 0


def test_a_running_server_is_not_asked_for_a_second_launch(stage):
    server = 'engine = "vllm-server"\nbase_url = "http://127.0.0.1:8001"\nmodel = "org/model"'
    stage.workspace.write("lanes/fast.toml", server)
    assert planned(stage, sweep(stage, JUDGED))["policy"]["launches"] == 1


def test_a_winner_that_judged_itself_has_a_file_but_no_command(stage):
    assert sweep(stage, HEAD + "matrix.options.tok_s = [300, 100]") is None
    assert (BEST.exists(), "audited itself" in notes(stage)["no_promote_command"]) == (
        True,
        True,
    )


def test_a_grammar_that_no_command_can_carry_is_noted(stage):
    sweep(stage, JUDGED + 'matrix.grammar = ["none"]')
    assert '"none"' in notes(stage)["grammar_left_out"]


def test_a_setting_that_no_file_can_hold_leaves_the_result_whole(stage):
    assert sweep(stage, JUDGED, "--option", "seed=None") is None
    assert (result(stage)["passed"], result(stage)["best_lane"]) == (True, None)
    assert "no lane file can say" in notes(stage)["no_promote_command"]


def test_the_file_goes_when_a_better_reference_leaves_no_winner(stage):
    stage.lane("fast", says="All curds are ready.")
    sweep(stage, HEAD + RACE)
    assert BEST.exists()
    Path("kv.toml").write_text(JUDGED + RACE)

    said = laneproof(stage, "sweep", "--resume", "my runs").stdout

    assert (list(BEST.parent.glob("*.toml")), "promote" in said) == ([], False)
    assert (result(stage)["best_lane"], result(stage)["promote_command"]) == (None, [])


def test_a_baseline_audits_the_sweep_and_is_the_reference_of_the_command(stage):
    stage.workspace.write("policy.toml", "probes = { requests = 2, long = [] }")
    laneproof(
        stage, "baseline", "plain", "--out", "base", "--task", "status", "--policy", "policy.toml"
    )

    command = sweep(stage, (JUDGED + RACE).replace('"plain"', '"base"'))

    assert command[2:4] == ["--reference", "base"]
    assert {audit["fidelity"] for audit in result(stage)["audits"]} == {"identical"}
