"""Stopping a campaign before its audit is no way to try until lucky."""

import shutil
from pathlib import Path

import pytest

from laneproof.errors import DefinitionError
from support.played import TASK, PlayedEngine, codes, said, status

BRIEF = {"repeat": 2, "probes": {"requests": 4, "long": []}, "scenarios": False}
NARROW = {"narrow": {"min_free_tokens": 1}, "scenarios": False}


def interrupt(stage, **quirks):
    """In the main launch, whose requests 1 to 3 are the task's, and 4 on the probes'."""
    launch = stage.launches.count("fast") + 1
    stage.quirks["fast"] = {"in_launch": {launch: {"interrupted_at": 7, **quirks}}}
    with pytest.raises(KeyboardInterrupt):
        stage.promote(policy=BRIEF, run_dir="first")
    shutil.rmtree("first")


def statuses(done):
    return {each.name: each.status for each in done.requirements}


@pytest.mark.parametrize(
    ("lane", "reference", "task"),
    [("fast", "plain", "status"), ("moved", "another", "renamed")],
)
def test_the_next_campaign_scores_what_was_left_though_its_folder_is_gone(
    stage, lane, reference, task
):
    stage.lane("moved", 'mode = "graph"\nenv = { CUDA_VISIBLE_DEVICES = "1" }')
    stage.lane("another", 'mode = "eager"', block_size=8)
    stage.workspace.write("tasks/renamed.toml", TASK.replace("40", "41"))
    interrupt(stage, slips_every=[100, 5])

    done = stage.promote(lane, reference, task, policy=BRIEF)

    assert "in an earlier campaign" in said(done.reasons, "corrupted")
    assert (done.launches, done.corrupted_tasks) == (2, ["free text"])
    assert codes(stage.promote(policy=BRIEF).reasons) == ["refusal_stands"]
    assert status(verifying=True).problems == []
    assert stage.promote(policy=BRIEF, override="the card was replaced")


def test_sound_outputs_are_scored_once_and_cost_no_launch(stage):
    interrupt(stage)
    done = stage.promote(policy=BRIEF)
    assert (done.decision, done.launches, statuses(done)["earlier"]) == ("promoted", 4, "proven")
    assert status(verifying=True).problems == []
    assert "earlier" not in statuses(stage.promote(policy=BRIEF))


def test_a_second_interruption_or_a_broken_reference_clears_nothing(stage):
    interrupt(stage, slips_every=[100, 5])
    stage.quirks["fast"] = {"in_launch": {2: {"interrupted_at": 2}}}
    with pytest.raises(KeyboardInterrupt):
        stage.promote(policy=BRIEF)
    stage.lane("wrong", 'mode = "eager"', says="No idea.")
    assert codes(stage.promote("fast", "wrong", policy=BRIEF).reasons) == ["reference_broken"]

    assert codes(stage.promote(policy=BRIEF).reasons) == ["corrupted"]


def test_an_override_does_not_skip_outputs_that_nobody_has_looked_at(stage):
    interrupt(stage, slips_every=[100, 5])
    assert codes(stage.promote(policy=BRIEF, override="just in case").reasons) == ["corrupted"]


def test_a_mended_lane_does_not_answer_for_them(stage):
    interrupt(stage, slips_every=[100, 5])
    stage.lane("fast", block_size=64)
    assert stage.promote(policy=BRIEF)


def test_a_narrow_grant_overlooks_free_text_and_leaves_it_on_the_record(stage):
    interrupt(stage, slips_every=[100, 5])
    assert stage.promote(policy=NARROW)
    assert codes(stage.promote(policy=BRIEF).reasons) == ["corrupted"]


def test_corruption_in_free_text_does_not_hide_the_tasks_own_from_a_narrow_grant(stage):
    stage.quirks["fast"] = {"in_launch": {1: {"slips_every": [100, 2], "nan_at": 5}}}
    assert stage.promote(policy=BRIEF).corrupted_tasks == ["free text"]
    assert "status" in stage.promote(policy=NARROW).corrupted_tasks


def test_what_the_reference_cannot_score_is_no_pass(stage, monkeypatch):
    interrupt(stage, slips_every=[100, 5])
    score = PlayedEngine.score

    def choosy(self, prompt_ids, token_ids, top_k):
        if token_ids[5:6] == [ord("q")]:
            raise DefinitionError("it exceeds the context")
        return score(self, prompt_ids, token_ids, top_k)

    monkeypatch.setattr(PlayedEngine, "score", choosy)

    done = stage.promote(policy=BRIEF)

    assert (done.decision, codes(done.reasons)) == ("inconclusive", ["earlier_unscored"])
    assert done.launches == 2
    assert stage.promote(policy=BRIEF, override="no reference has the room")


def test_deleting_the_archive_does_not_clear_them(stage):
    interrupt(stage, slips_every=[100, 5])
    next(Path("ledger").glob("*/evidence.tar.xz")).unlink()
    done = stage.promote(policy=BRIEF)
    assert (done.decision, "is missing" in done.error.message) == ("inconclusive", True)


def test_status_doubts_a_promotion_until_later_outputs_are_audited(stage):
    assert stage.promote(policy=BRIEF)
    interrupt(stage, slips_every=[100, 5])
    assert "reached no decision" in status().promoted[0].doubts[0]
    assert (stage.promote(policy=BRIEF).passed, status().promoted) == (False, [])
