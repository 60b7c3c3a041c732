"""The ledger: what stands, what is withdrawn, and what `status --verify` notices."""

import io
import json
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from laneproof import Failure, LaneproofError
from laneproof.promotion.driver import run_promotions
from laneproof.promotion.ledger import Ledger
from laneproof.promotion.plan import prepare_again
from laneproof.worker.provenance import weights_sha256
from support.played import GREEDY_PROBES, TASK, VALIDATOR, codes, said, status

POLICY = "repeat = 4\nscenarios = false\n[probes]\nrequests = 10\nlong = []\n"
BRIEF = {"repeat": 2, "probes": {"requests": 4, "long": []}, "scenarios": False}
UNLUCKY = {"in_launch": {0: {"slips_free": True}}}


def promoted():
    return {grant.task: grant.lane for grant in status().promoted}


def problems(**where):
    return status(verifying=True, **where).problems


def resume(stage, **more):
    prepared = prepare_again(stage.workspace.folder / "campaign", {})
    return run_promotions([prepared], stage.context, **more)[0]


@pytest.fixture
def entry(stage):
    """The folder of a promotion's entry."""
    stage.workspace.write("lanes/env.sh", "export KERNEL=new\n")
    stage.lane("fast", 'mode = "graph"\nenv_files = ["env.sh"]')
    done = stage.promote(policy=stage.workspace.write("policy.toml", POLICY), run_dir="campaign")
    assert (done.decision, problems()) == ("promoted", [])
    return stage.workspace.folder / done.ledger_entry


def test_trying_again_until_lucky_does_not_work(stage):
    stage.quirks["fast"] = UNLUCKY
    assert codes(stage.briefly().reasons) == ["corrupted"]
    stage.lane("renamed")
    asked = stage.requests

    for lane in ("fast", "renamed"):
        assert codes(stage.briefly(lane).reasons) == ["refusal_stands"]

    assert stage.requests == asked
    stage.lane("fast", 'mode = "graph"\nenv = { VLLM_LOGGING_LEVEL = "DEBUG" }')
    assert codes(stage.briefly().reasons) == ["refusal_stands"]
    stage.lane("fast", block_size=64)
    done = stage.briefly()
    assert done.decision == "promoted"
    assert said(done.notes, "changed_since_refusal").endswith("differs in options.block_size")


def test_corruption_that_ends_in_a_crash_stands_too(stage):
    stage.quirks["fast"] = {"in_launch": {0: {"slips_every": [2, 0], "crashes_at": 5}}}
    assert codes(stage.briefly().reasons) == ["engine_crash", "corrupted"]
    assert codes(stage.briefly().reasons) == ["refusal_stands"]


def test_a_lane_that_was_refused_as_corrupted_is_no_reference(stage):
    stage.lane("twin", block_size=64)
    assert stage.promote("twin", "fast", policy=BRIEF)
    stage.quirks["fast"] = {"in_launch": {2: {"slips_free": True}}}
    stage.briefly()

    assert codes(stage.promote("twin", "fast", policy=BRIEF).reasons) == ["reference_broken"]
    assert "its reference has since been refused" in status().promoted[0].doubts[0]


def test_a_campaign_that_was_set_up_amiss_does_not_brand_the_lane(stage):
    stage.quirks["plain"] = {"weights": "other", "says": "It is Paris, Tokyo, Rome, Berlin."}
    assert (codes(stage.briefly().reasons), stage.briefly().corrupted_tasks) == (["corrupted"], [])
    stage.quirks["plain"], stage.quirks["fast"] = {"doubt": 0.01}, {"slips_every": [50, 2]}
    strict = stage.briefly(probes=GREEDY_PROBES, fidelity={"limits": {"margin": 0}})
    assert codes(strict.reasons) == ["corrupted"]
    assert stage.briefly(probes=GREEDY_PROBES)


def test_flags_are_named_as_part_of_what_was_promoted(stage):
    assert stage.promote(lane_changes={"options": {"block_size": 64}}, policy=BRIEF)
    assert status().promoted[0].lane_changes == ["options.block_size=64"]


def test_an_override_is_recorded_with_its_reason_and_promotes_nothing_itself(stage):
    stage.quirks["fast"] = {"in_launch": {0: {"slips_free": True}, 1: {"slips_free": True}}}
    stage.briefly()
    assert codes(stage.briefly(override="a loose cable").reasons) == ["corrupted"]
    assert codes(stage.briefly().reasons) == ["refusal_stands"]

    done = stage.briefly(override="the card was replaced")

    assert done.decision == "promoted"
    history = [(event.kind, event.stands) for event in status().history]
    kinds = ["refused", "override", "refused", "refused", "override", "promoted"]
    assert history == [(kind, False) for kind in kinds]
    assert status().history[4].reasons[0].message == "the card was replaced"
    with pytest.raises(LaneproofError, match="needs its reason"):
        stage.briefly(override=" ")


def test_a_refusal_that_is_not_for_corruption_is_remembered_but_does_not_stand(stage):
    stage.quirks["fast"] = {"in_launch": {0: {"crashes_at": 2}}}
    assert not stage.briefly()
    done = stage.briefly()
    assert (done.decision, "the engine died" in said(done.notes, "tried_before")) == (
        "promoted",
        True,
    )


def test_corruption_found_later_withdraws_a_promotion(stage):
    stage.lane("newer", block_size=64)
    assert stage.briefly()
    assert stage.briefly("newer")
    assert promoted() == {"status": "newer"}
    stage.quirks["newer"] = {"slips_free": True}

    assert not stage.briefly("newer")

    assert promoted() == {"status": "fast"}
    assert status().history[1].withdrawn_by == status().history[2].entry


def test_corruption_in_the_task_itself_bars_a_narrow_grant(stage):
    stage.quirks["fast"] = {"in_launch": {0: {"slips_every": [1, 0]}}}
    stage.briefly()
    stage.workspace.write("tasks/renamed.toml", TASK)
    for task in ("status", "renamed"):
        done = stage.promote(
            tasks=task, policy={"narrow": {"min_free_tokens": 1}, "scenarios": False}
        )
        assert codes(done.reasons) == ["refusal_stands"]


def test_an_interrupted_campaign_is_on_the_record_and_resumes_in_a_new_launch(stage):
    stage.quirks["fast"] = {"in_launch": {1: {"interrupted_at": 9}}}
    with pytest.raises(KeyboardInterrupt):
        stage.briefly(run_dir="campaign")
    assert [event.kind for event in status().history] == ["inconclusive"]

    done = resume(stage)

    assert (done.decision, "resumed" in codes(done.notes)) == ("promoted", True)
    again = [a for a in stage.workspace.attempts("campaign/04-main") if a["phase"] == "measured"]
    assert sum(attempt["task"] == "probes@free" for attempt in again) == 10
    assert (resume(stage).ledger_entry, len(stage.launches)) == (done.ledger_entry, 5)


def test_resuming_forgets_no_fault(stage):
    stage.quirks["fast"] = {"in_launch": {1: {"slips_every": [100, 8], "interrupted_at": 9}}}
    with pytest.raises(KeyboardInterrupt):
        stage.briefly(run_dir="campaign")
    assert codes(resume(stage).reasons) == ["corrupted"]


def test_the_launch_that_showed_a_fault_cannot_be_deleted_and_made_again(stage):
    stage.quirks["fast"] = UNLUCKY
    stage.briefly(run_dir="campaign")
    shutil.rmtree("campaign/01-screen")
    with pytest.raises(LaneproofError, match=r"01-screen/manifest\.json is missing"):
        resume(stage)


def test_an_audit_that_a_refusal_is_owed_can_be_resumed(stage):
    stage.quirks["fast"] = {"in_launch": {1: {"unready_at": [3]}}}
    stage.quirks["plain"] = {"in_launch": {1: {"will_not_start": True}}}
    assert stage.briefly(run_dir="campaign").next_step == "audit"
    assert resume(stage).corrupted_tasks == ["status"]


def test_an_interruption_while_the_engine_stops_loses_nothing(stage):
    stage.quirks["fast"] = {"in_launch": {1: {"interrupted_stopping": True}}}
    with pytest.raises(KeyboardInterrupt):
        stage.briefly(run_dir="campaign")
    assert (resume(stage).decision, len(stage.launches)) == ("promoted", 4)


def test_an_output_that_broke_a_validator_cannot_be_resumed_away(stage):
    stage.workspace.write("validators/shop.py", VALIDATOR.replace("yield Failure", "yield 1 / 0, "))
    stage.quirks["fast"] = {"in_launch": {0: {"unready_at": [9]}}}
    stage.briefly(run_dir="campaign")
    assert codes(resume(stage).reasons) == ["check_error"]


def test_nothing_to_verify_is_no_pass(stage):
    assert codes(problems()) == ["ledger_empty"]


def test_a_clone_finds_files_beside_its_suite_and_says_what_it_lacks(stage, tmp_path_factory):
    vendor = tmp_path_factory.mktemp("vendor") / "setvars.sh"
    vendor.write_text("export KERNEL=new\n")
    stage.lane("fast", f'mode = "graph"\nenv_files = ["{vendor}"]')
    for folder in ("lanes", "tasks", "grammars", "validators"):
        shutil.copytree(folder, f"first/suite/{folder}")
    policy = stage.workspace.write("first/policy.toml", POLICY)
    assert stage.promote(suite="first/suite", policy=policy)
    shutil.copytree("first", "clone")
    vendor.unlink()

    found = status(suite="clone/suite", verifying=True)

    assert (found.problems, codes(found.notes)) == ([], ["not_checked"])
    stage.workspace.write("clone/policy.toml", "repeat = 5")
    assert codes(problems(suite="clone/suite")) == ["definition_changed"]


def test_a_crash_cannot_be_resumed_away(stage):
    stage.quirks["fast"] = {"in_launch": {1: {"crashes_at": 9}}}
    stage.briefly(run_dir="campaign")
    assert (codes(resume(stage).reasons), len(stage.launches)) == (["engine_crash"], 3)


def test_a_reference_that_would_not_start_can_be_tried_again(stage):
    stage.quirks["plain"] = {"in_launch": {0: {"will_not_start": True}}}
    first = stage.briefly(run_dir="campaign")
    assert (first.decision, first.next_step, first.error.code) == (
        "inconclusive",
        "screen-audit",
        "out_of_memory",
    )
    assert (resume(stage).decision, problems()) == ("promoted", [])


def test_a_campaign_resumes_only_as_it_began(stage):
    stage.quirks["fast"] = {"in_launch": {1: {"interrupted_at": 2}, 2: {"version": "2"}}}
    with pytest.raises(KeyboardInterrupt):
        stage.briefly(run_dir="campaign")
    assert "versions.played" in resume(stage).error.message
    stage.workspace.write("tasks/status.toml", TASK.replace("40", "41"))
    with pytest.raises(LaneproofError, match=r"tasks\.status\.max_tokens"):
        resume(stage)
    stage.workspace.write("tasks/status.toml", TASK)
    assert resume(stage).decision == "promoted"


def test_a_clone_verifies_without_the_runs(stage, entry, tmp_path_factory, monkeypatch):
    clone = tmp_path_factory.mktemp("elsewhere") / "clone"
    shutil.move(stage.workspace.folder, clone)
    shutil.rmtree(clone / "campaign")
    monkeypatch.chdir(clone.parent)
    assert problems(folder="clone/ledger") == []
    (clone / "policy.toml").write_text("repeat = 5\n")
    assert codes(problems(folder="clone/ledger")) == ["definition_changed"]


def test_editing_one_attempt_in_the_campaigns_folder_fails_verification(stage, entry):
    path = stage.workspace.folder / "campaign/03-main/attempts.jsonl"
    path.write_text(path.read_text().replace("All cards", "All carts", 1))
    assert "03-main/attempts.jsonl has been altered" in said(problems(), "evidence_altered")


def test_editing_one_attempt_in_the_archive_fails_verification(entry):
    with tarfile.open(entry / "evidence.tar.xz") as archive:
        members = [(member, archive.extractfile(member).read()) for member in archive]
    with tarfile.open(entry / "evidence.tar.xz", "w:xz") as archive:
        for member, content in members:
            archive.addfile(member, io.BytesIO(content.replace(b"All cards", b"All carts", 1)))
    assert "attempts.jsonl has been altered" in said(problems(), "evidence_altered")


@pytest.mark.parametrize("content", [None, b"", b"\xfd7zXZ\0 and no more"])
def test_missing_evidence_fails_verification(entry, content):
    (entry / "evidence.tar.xz").unlink()
    if content is not None:
        (entry / "evidence.tar.xz").write_bytes(content)
    assert codes(problems()) == ["evidence_altered"]


def test_a_tightened_validator_withdraws_the_promotion(stage, entry):
    stage.workspace.write("validators/shop.py", VALIDATOR.replace('"ready" not', '"warm" not'))
    found = problems()
    assert codes(found) == ["definition_changed", "withdrawn"]
    assert "not_ready" in found[1].message


def test_a_validator_whose_helpers_moved_within_laneproof_has_not_changed(stage, entry):
    moved = "from laneproof import Failure\nfrom laneproof.checks.validator import (\n validator)"
    source = VALIDATOR.replace("from laneproof import Failure, validator", moved)
    stage.workspace.write("validators/shop.py", source)
    assert problems() == []
    stage.workspace.write("validators/shop.py", f"from os import sep\n{source}")
    assert codes(problems()) == ["definition_changed"]


def test_a_stricter_corruption_check_withdraws_it_with_no_file_changed(entry, monkeypatch):
    stricter = [Failure("word_loop", "a new kind of loop")]
    monkeypatch.setattr("laneproof.checks.checker.corruption", lambda *_, **__: stricter)
    assert set(codes(problems())) == {"withdrawn"}


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("grammars/status.regex", "[A-Za-z .]+", "grammar.text"),
        ("tasks/status.toml", TASK.replace("40", "41"), "max_tokens"),
        ("policy.toml", POLICY.replace("4", "5"), "repeat"),
        ("lanes/fast.toml", 'engine = "vllm"\nmodel = "org/model"', "mode"),
        ("lanes/env.sh", "export KERNEL=newer\n", "env.sh"),
        ("tasks/status.toml", "prompt = ", "not valid TOML"),
    ],
)
def test_a_changed_definition_fails_verification(stage, entry, name, text, named):
    stage.workspace.write(name, text)
    assert named in said(problems(), "definition_changed")


def test_comments_and_descriptions_are_no_change(stage, entry):
    stage.workspace.write("tasks/status.toml", f'# A remark.\ndescription = "New"\n{TASK}')
    (entry / "entry.json").write_bytes((entry / "entry.json").read_bytes().replace(b"\n", b"\r\n"))
    assert problems() == []


@pytest.mark.parametrize("harm", ["edit", "remove"])
def test_a_refusal_cannot_be_quietly_taken_out(stage, harm):
    stage.quirks["fast"] = UNLUCKY
    refusal = stage.workspace.folder / stage.briefly().ledger_entry
    stage.briefly()
    if harm == "edit":
        path = refusal / "entry.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"corrupted_tasks": []}))
    else:
        shutil.rmtree(refusal)

    assert codes(status().problems) == ["ledger_damaged"]
    with pytest.raises(LaneproofError, match="restore the ledger"):
        stage.briefly()


def test_two_writers_lose_nothing_and_a_crash_leaves_no_half_entry(entry):
    ledger = Ledger(entry.parent)
    (ledger.folder / ".draft").mkdir()
    (ledger.folder / ".draft/entry.json").write_text('{"format_ver')
    (first,) = ledger.read().sound()

    def write(number):
        with ledger.held() as entries:
            ledger.append(first.model_copy(update={"campaign_id": str(number)}), entries)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(12)))

    entries = ledger.read().sound()
    assert [later.parents for later in entries[1:]] == [[each.sha256] for each in entries[:12]]


def test_the_ledgers_of_two_branches_merge(stage):
    stage.lane("newer", block_size=64)
    assert stage.briefly()
    shutil.copytree("ledger", "branch")
    assert stage.briefly()
    assert stage.promote("newer", ledger="branch", policy=BRIEF)

    shutil.copytree("branch", "ledger", dirs_exist_ok=True)

    assert (promoted(), problems(), len(status().history)) == ({"status": "newer"}, [], 3)


def test_no_secret_reaches_the_ledger(stage):
    stage.lane("fast", 'mode = "graph"\nenv = { HF_TOKEN = "hf_abcdef123456" }')
    entry = stage.workspace.folder / stage.briefly(run_dir="campaign").ledger_entry
    with tarfile.open(entry / "evidence.tar.xz") as archive:
        stored = [archive.extractfile(member).read() for member in archive]
    assert not any(
        b"abcdef123456" in each for each in [*stored, (entry / "entry.json").read_bytes()]
    )
    assert problems() == []


def test_a_setting_that_cannot_mend_a_fault_escapes_no_refusal(stage):
    stage.quirks["fast"] = UNLUCKY
    stage.promote(policy=BRIEF)
    stage.lane("moved", 'mode = "graph"\nenv = { CUDA_VISIBLE_DEVICES = "1" }', seed=7)
    stage.lane("newer", block_size=64)

    refusal = said(stage.promote("moved", policy=BRIEF).reasons, "refusal_stands")

    assert "options.seed, environment.CUDA_VISIBLE_DEVICES cannot mend" in refusal
    assert codes(stage.promote("newer", "moved", policy=BRIEF).reasons) == ["reference_broken"]


def test_a_promotion_that_replaces_another_gives_both_speeds(stage):
    stage.lane("slower", tok_s=50)
    assert "replaces" not in codes(stage.promote(policy=BRIEF).notes)
    note = said(stage.promote("slower", policy=BRIEF, run_dir="campaign").notes, "replaces")
    assert ("replaces fast" in note, "50.0 tok/s now, against 100.0 tok/s" in note) == (True, True)
    assert said(resume(stage).notes, "replaces") == note


def test_changed_weights_fail_verification_and_absent_ones_are_noted(stage):
    weights = stage.workspace.write("lanes/weights/model.safetensors", "one")
    stage.workspace.write("lanes/fast.toml", 'engine = "vllm"\nmodel = "weights"\nmode = "graph"')
    stage.quirks["fast"] = {"weights": weights_sha256(weights.parent)}
    assert (stage.promote(policy=BRIEF).passed, problems()) == (True, [])
    weights.write_text("two")
    assert codes(problems()) == ["weights_changed"]
    shutil.rmtree(weights.parent)
    assert (problems(), codes(status(verifying=True).notes)) == ([], ["not_checked"])


def test_status_draws_each_campaigns_speed_on_one_page(stage):
    stage.lane("fast", tok_s=150)
    stage.lane("wrong", tok_s=300, slips_free=True)
    assert stage.briefly()
    assert not stage.briefly("wrong")

    done = stage.workspace.laneproof("status", "--out", "ledger.html")

    assert done.status == 0, done.stderr
    dots = BeautifulSoup(Path("ledger.html").read_text(), "lxml").select(".plot i")
    assert [(dot["class"], dot["title"].rpartition(",")[0]) for dot in dots] == [
        (["good"], "fast, promoted: 150.0 tok/s"),
        (["bad"], "wrong, refused: 300.0 tok/s"),
    ]
