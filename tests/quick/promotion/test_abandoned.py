"""A campaign that died before it could record anything is recorded by the next."""

import shutil
import subprocess
from pathlib import Path

import pytest

from laneproof.metrics.rows import step_in_words
from laneproof.promotion.driver import run_promotions
from laneproof.promotion.plan import prepare_again
from laneproof.records import disk
from laneproof.runner.context import Observer
from support.played import codes, said, status

BRIEF = {"repeat": 4, "probes": {"requests": 10, "long": []}, "scenarios": False}


class Killed(BaseException):
    pass


class Listener(Observer):
    def __init__(self, dies_at=None):
        self.dies_at, self.news = dies_at, []

    def say(self, message):
        self.news += [message] * ("never ended" in message)
        if self.dies_at and message.endswith(f": {step_in_words(self.dies_at)}"):
            raise Killed


def history():
    return [event.kind for event in status().history]


@pytest.fixture
def kill(stage, monkeypatch):
    def die(*_, **__):
        raise Killed

    def campaign(before=None):
        """Before that launch, or else before its decision is recorded."""
        with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
            patch.setattr("laneproof.promotion.driver.record_decision", die)
            stage.promote(policy=BRIEF, run_dir="campaign", observer=Listener(before))
        assert history() == []

    return campaign


def another(stage, **more):
    listener = Listener()
    done = stage.promote(policy=BRIEF, observer=listener, **more)
    return done, listener.news


def test_corruption_that_it_found_stands(stage, kill):
    stage.quirks["fast"] = {"in_launch": {0: {"slips_free": True}}}
    kill()

    done, news = another(stage)

    assert codes(done.reasons) == ["refusal_stands"]
    assert news == ["The campaign in campaign never ended, and is now recorded as refused."]
    assert (another(stage)[1], status(verifying=True).problems) == ([], [])


def test_what_it_left_unscored_refuses_the_next_and_it_can_still_be_resumed(stage, kill):
    stage.quirks["fast"] = {"in_launch": {1: {"slips_every": [100, 8]}}}
    kill(before="audit")

    done, _ = another(stage)

    assert "unfinished" in said(done.notes, "tried_before")
    assert (codes(done.reasons), done.corrupted_tasks) == (["corrupted"], ["free text"])
    resumed = run_promotions([prepare_again(Path("campaign"), {})], stage.context)[0]
    assert "corrupted" in codes(resumed.reasons)
    assert (history(), status().promoted) == (["inconclusive", "refused", "refused"], [])


def test_resuming_it_records_it_once(stage, kill):
    kill(before="main")
    assert run_promotions([prepare_again(Path("campaign"), {})], stage.context)[0].passed
    assert (another(stage)[1], history()) == ([], ["promoted", "promoted"])


def test_no_lane_is_promoted_behind_its_owners_back(stage, kill):
    kill()
    assert "has nothing against its lane" in another(stage)[1][0]
    assert history() == ["promoted"]


def test_one_that_is_still_running_is_left_alone(stage, kill):
    kill(before="main")
    with disk.locked(Path("campaign")):
        assert (another(stage)[1], history()) == ([], ["promoted"])
    assert "recorded as inconclusive" in another(stage)[1][0]


@pytest.mark.parametrize(
    "harm", [shutil.rmtree, lambda folder: (folder / "01-screen/manifest.json").write_text("{")]
)
def test_one_that_cannot_be_read_is_named_once_and_stops_nothing(stage, kill, harm):
    kill(before="main")
    harm(Path("campaign"))
    done, (news,) = another(stage)
    assert (done.passed, "cannot be recorded: campaign" in news, another(stage)[1]) == (
        True,
        True,
        [],
    )


def test_git_is_not_shown_the_marker(kill):
    kill(before="main")
    subprocess.run(["git", "init", "--quiet"], check=True)
    assert subprocess.check_output(["git", "status", "--short", "ledger"]) == b""
