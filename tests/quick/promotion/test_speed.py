"""Speed, against the noise between launches."""

import math
import random

import pytest

from laneproof.metrics.statistics import speedup
from laneproof.promotion.policy import Speed
from support.played import codes

TRIALS = 4000
RACE = {"speedup": 1.0, "launches": 3, "requests": 1}


def share_called(gain, verdicts):
    pick, launches = random.Random(0), Speed(speedup=1).launches

    def rates(mean):
        return [mean * math.exp(pick.gauss(0, 0.04)) for _ in range(launches)]

    calls = (speedup(rates(90 * gain), rates(90)).at_least(1) for _ in range(TRIALS))
    return sum(call in verdicts for call in calls) / TRIALS


def test_equal_lanes_are_seldom_called_different():
    assert share_called(1.0, ("proven", "failed")) <= 0.05


def test_a_gain_of_a_tenth_is_usually_found():
    assert share_called(1.1, ("proven",)) >= 0.8


def test_lanes_take_turns_on_cold_varied_prompts(stage):
    stage.lane("fast", tok_s=150)

    done = stage.briefly(speed=RACE | {"requests": 3}, run_dir="campaign")

    assert (done.decision, done.speed.over[0].lane) == ("promoted", "plain")
    assert done.speed.over[0].ratio.value == pytest.approx(1.5)
    assert stage.launches[4:] == ["fast", "plain", "plain", "fast", "fast", "plain", "plain"]
    timed = stage.workspace.attempts("campaign/05-speed-1-candidate")
    assert all(attempt["cold"] for attempt in timed)
    assert len({attempt["prompt"]["user"] for attempt in timed}) == len(timed)


def test_the_rival_is_the_lane_now_promoted(stage):
    stage.lane("fast", tok_s=150)
    stage.lane("newer", tok_s=120)
    assert stage.briefly()

    done = stage.briefly("newer", speed=RACE)

    assert (codes(done.reasons), done.speed.over[0].lane) == (["too_slow"], "fast")
    stage.quirks["fast"] = {"version": "2"}
    assert "rival_changed" in codes(stage.briefly("newer", speed=RACE).notes)


def test_a_reject_while_the_reference_races_does_not_unfit_it(stage):
    stage.lane("fast", tok_s=200)
    stage.quirks["plain"] = {"in_launch": {n: {"unready_at": [2]} for n in (2, 3, 4)}}
    assert stage.briefly(speed=RACE | {"requests": 2})


def test_a_gain_inside_the_noise_is_inconclusive(stage):
    stage.quirks["fast"] = {"in_launch": {2: {"tok_s": 110}, 3: {"tok_s": 98}, 4: {"tok_s": 104}}}
    done = stage.briefly(speed=RACE)
    assert (done.decision, codes(done.reasons)) == ("inconclusive", ["speed_within_noise"])


def test_a_floor_needs_no_rival_and_no_warm_cache(stage):
    floor = {"launches": 2, "requests": 1}
    assert stage.briefly(speed=floor | {"floor": 95})
    assert codes(stage.briefly(speed=floor | {"floor": 105}).reasons) == ["too_slow"]
    stage.quirks["fast"] = {"always_warm": True}
    assert codes(stage.briefly(speed=floor | {"floor": 95}).reasons) == ["speed_unknown"]


def test_what_is_written_while_racing_is_audited_too(stage):
    stage.quirks["fast"] = {"tok_s": 200, "in_launch": {3: {"slips_free": True}}}
    assert codes(stage.briefly(speed=RACE).reasons) == ["corrupted"]
