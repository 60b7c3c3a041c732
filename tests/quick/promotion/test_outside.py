"""What the ledger learns from compare, audit, sweep and revoke."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import laneproof
from laneproof.cli.main import cli
from laneproof.promotion.driver import run_promotions
from laneproof.promotion.plan import prepare_again
from laneproof.reports.folders import report_of
from support.played import codes, said, status

BRIEF = {"repeat": 2, "probes": {"requests": 4, "long": []}, "scenarios": False}
SLIPS = {"slips_every": [2, 0]}
COMPARE = "compare fast plain --task status --probe free"
SWEEP = """
lane = "fast"
reference = "plain"
tasks = ["status"]
probes = ["free"]
repeat = 2
"""


@pytest.fixture
def command(stage):
    """Gives the exit status, and what was printed with its line breaks undone."""
    stage.workspace.write("tasks/free.toml", 'prompt = "Describe the harbour."\nmax_tokens = 40')
    stage.workspace.write("sweep.toml", SWEEP)

    def run(line, *more):
        words = [*line.split(), *more]
        done = CliRunner().invoke(
            cli, words, obj=stage.context, standalone_mode=False, catch_exceptions=False
        )
        return done.return_value, " ".join(done.stdout.split())

    return run


def compare(stage, lane="fast", reference="plain", **more):
    return laneproof.compare(
        lane, reference, "status", probes="free", context=stage.context, **more
    )


def promoted():
    return [grant.lane for grant in status().promoted]


@pytest.mark.parametrize(
    "line",
    [COMPARE, "audit run --reference plain", "compare run sound", "sweep sweep.toml"],
)
def test_corruption_withdraws_a_promotion_and_bars_the_next(stage, command, line):
    assert stage.promote(policy=BRIEF, run_dir="campaign")
    stage.quirks["fast"] = SLIPS
    command("run --lane fast --task status --repeat 2 --run-dir run")
    command("run --lane plain --task status --repeat 2 --run-dir sound")

    exit_status, printed = command(line)

    assert (exit_status, promoted()) == (1, [])
    assert "withdraws the promotion of fast for status" in printed
    assert report_of(Path("campaign")).verdict.word == "withdrawn"
    stage.quirks.clear()
    for folder in ("run", "runs"):
        shutil.rmtree(folder, ignore_errors=True)
    found = status(verifying=True)
    assert (found.problems, found.notes) == ([], [])
    assert (found.history[1].found_by, found.history[1].stands) == (line.split()[0], True)
    assert f"by {line.split()[0]}" in said(stage.promote(policy=BRIEF).reasons, "refusal_stands")


@pytest.mark.usefixtures("command")
def test_a_ledger_is_made_only_where_one_is_named(stage, monkeypatch):
    stage.quirks["fast"] = SLIPS
    assert (compare(stage).fidelity, Path("ledger").exists()) == ("corrupted", False)
    assert compare(stage, ledger="named").ledger.code == "recorded"
    monkeypatch.setenv("LANEPROOF_LEDGER", "by-variable")
    compare(stage)
    assert [len(status(name).history) for name in ("named", "by-variable")] == [1, 1]


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize(
    ("ours", "theirs", "more", "excuse"),
    [
        (SLIPS, {"doubt": 0.01}, {"strictness": {"limits": {"margin": 0}}}, "default limits"),
        ({}, {"weights": "other", "says": "Nothing of the kind was seen."}, {}, "other weights"),
    ],
)
def test_a_comparison_that_was_set_up_amiss_brands_nothing(stage, ours, theirs, more, excuse):
    assert stage.promote(policy=BRIEF)
    stage.quirks.update(fast=ours, plain=theirs)
    found = compare(stage, **more)
    assert (found.fidelity, promoted()) == ("corrupted", ["fast"])
    assert excuse in found.ledger.message


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize(
    ("theirs", "more"),
    [({"weights": "other"}, {}), ({}, {"strictness": {"limits": {"margin": 0}}})],
)
def test_limits_and_other_weights_do_not_excuse_a_plain_fault(stage, theirs, more):
    assert stage.promote(policy=BRIEF)
    stage.quirks.update(fast={"slips_every": [100, 2]}, plain=theirs)
    assert (compare(stage, **more).ledger.code == "withdrawn", promoted()) == (True, [])


@pytest.mark.usefixtures("command")
def test_a_refused_reference_convicts_only_of_what_needs_no_reference(stage):
    stage.lane("wrong", says="All curds are ready.")
    assert stage.promote(policy=BRIEF)
    assert compare(stage, "wrong").ledger.code == "recorded"
    assert "itself been refused" in compare(stage, "fast", "wrong").ledger.message
    stage.quirks["fast"] = {"nul_at": 2}
    assert compare(stage, "fast", "wrong").ledger.code == "withdrawn"


@pytest.mark.usefixtures("command")
def test_a_narrow_grant_falls_only_for_its_own_grammar(stage):
    assert stage.promote(policy={"narrow": {"min_free_tokens": 1}, "scenarios": False})
    stage.quirks["fast"] = {"slips_free": True}
    assert (compare(stage).ledger.code == "recorded", promoted()) == (True, ["fast"])
    stage.quirks["fast"] = SLIPS
    shutil.copy("tasks/status.toml", "tasks/renamed.toml")
    laneproof.compare("fast", "plain", "renamed", probes="free", context=stage.context)
    assert promoted() == []


def test_auditing_old_outputs_again_does_not_undo_an_override(stage, command):
    stage.quirks["fast"] = {"in_launch": {0: SLIPS}}
    command("run --lane fast --task status --repeat 2 --run-dir run")
    command("audit run --reference plain --ledger ledger")
    assert stage.promote(policy=BRIEF, override="the card was replaced")
    assert "has this already" in command("audit run --reference plain")[1]
    assert promoted() == ["fast"]


@pytest.mark.usefixtures("command")
def test_its_evidence_is_verified_and_a_damaged_ledger_changes_no_verdict(stage):
    stage.quirks["fast"] = SLIPS
    compare(stage, ledger="ledger")
    (entry,) = Path("ledger").iterdir()
    (entry / "evidence.tar.xz").write_bytes(b"")
    assert codes(status(verifying=True).problems) == ["evidence_altered"]
    (entry / "entry.json").write_text("{")
    found = compare(stage)
    assert (found.fidelity, found.ledger.code) == ("corrupted", "not_recorded")


def test_revoking_takes_every_promotion_of_the_lane_and_bars_nothing(stage, command):
    stage.lane("older", block_size=64)
    stage.lane("twin")
    for lane in ("older", "twin", "fast"):
        assert stage.promote(lane, policy=BRIEF)
    assert stage.promote(policy=BRIEF, run_dir="campaign")
    Path("lanes/twin.toml").unlink()

    exit_status, printed = command("revoke lanes/fast.toml --json --reason", "it hangs at night")

    done = json.loads(printed)
    assert (exit_status, len(done["revoked"]), done["tasks"][0]["now"]) == (0, 3, "older")
    assert (promoted(), status(verifying=True).problems) == (["older"], [])
    assert "it hangs at night" in command("status")[1]
    assert report_of(Path("campaign")).verdict.word == "withdrawn"
    resumed = run_promotions([prepare_again(Path("campaign"), {})], stage.context)[0]
    assert (codes(resumed.reasons), promoted()) == (["withdrawn"], ["older"])
    assert "has no promoted lane" in command("revoke older --reason old")[1]
    again = stage.promote(policy=BRIEF)
    assert (again.passed, "at night" in said(again.notes, "revoked_before")) == (True, True)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["fsat", "--reason", "why"], 'did you mean "fast"'),
        (["fast", "--reason", " "], "needs its reason"),
        (["fast", "--reason", "why", "--ledger", "elsewhere"], "there is no ledger"),
    ],
)
def test_a_mistaken_revocation_changes_nothing(stage, command, words, complaint):
    assert stage.promote(policy=BRIEF)
    with pytest.raises(laneproof.LaneproofError, match=complaint):
        command("revoke", *words)
    assert (promoted(), Path("elsewhere").exists()) == (["fast"], False)


def test_a_sweep_tells_the_ledger_before_it_relaunches(stage, command):
    assert stage.promote(policy=BRIEF)
    variants = "[variants]\nsame = {}\nquick.options.tok_s = 200"
    stage.workspace.write("sweep.toml", SWEEP + variants)
    stage.quirks["fast"] = {"in_launch": {2: SLIPS, 4: {"interrupted_at": 1}}}
    seen = []
    stage.context = replace(
        stage.context,
        start_engine=lambda *given: seen.append(promoted()) or stage.start_engine(*given),
    )

    assert "withdraws the promotion" in command("sweep sweep.toml")[1]
    assert seen == [["fast"], ["fast"], ["fast"], []]
