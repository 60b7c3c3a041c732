"""The paired test's error rates, summed exactly over all outcomes that are not negligible."""

from collections import Counter

import pytest
from scipy.stats import binom

from laneproof.definitions.request import RunRequest
from laneproof.definitions.traffic import SAMPLE
from laneproof.fidelity.pass_rates import PassRates
from laneproof.promotion.plan import PromotionRequest, prepare
from laneproof.promotion.policy import Paired
from support.played import codes


def chances(only_ours, only_theirs):
    """Of each verdict, under the default policy, given those of each kind of disagreement."""
    policy, found, either = Paired(), Counter(), only_ours + only_theirs
    trials = SAMPLE
    for differing, chance in enumerate(binom.pmf(range(trials + 1), trials, either)):
        splits = binom.pmf(range(differing + 1), differing, only_ours / either) * chance
        for gained, own in enumerate(splits if chance > 1e-5 else ()):
            if own > 1e-6:
                rates = PassRates(trials - differing, gained, differing - gained, 0)
                found[rates.within(policy.margin)] += own
    assert found.total() > 0.999
    return found


@pytest.mark.parametrize("apart", [0.85 * 0.15, 0.03])
def test_equal_lanes_that_miss_15_percent_are_promoted(apart):
    assert chances(apart, apart)["proven"] >= 0.98


@pytest.mark.parametrize("gained", [0.7 * 0.15, 0])
def test_a_drop_from_85_to_70_percent_is_refused(gained):
    assert chances(gained, gained + 0.15)["failed"] >= 0.99


@pytest.mark.parametrize("gained", [0.75 * 0.15, 0])
def test_a_drop_of_the_whole_margin_passes_about_one_time_in_twenty_at_most(gained):
    assert chances(gained, gained + 0.1)["proven"] <= 0.055


def test_with_no_disagreement_the_bound_is_wilsons():
    assert PassRates(20, 0, 0, 5).interval() == pytest.approx((-0.0977, 0.0977), abs=1e-4)


def test_a_sampled_task_is_paired_and_a_greedy_one_is_not(desk):
    says = {"Case 1": "", "Case": "It is a fine day."}
    desk.lane("mine", says=says), desk.lane("plain", says=says)
    task = 'prompt = "Case {{n}}"\ncases = [{ n = 0 }, { n = 1 }, { n = 2 }]\n'
    desk.workspace.write("tasks/warm.toml", task + "sampling = { temperature = 0.5 }\n")
    desk.workspace.write("tasks/cold.toml", task)
    assert desk.promote("warm", repeat=9)
    assert codes(desk.promote("cold").reasons) == ["not_delivered"]
    lanes = {
        "candidate": RunRequest(lane="mine", tasks=["warm"]),
        "reference": RunRequest(lane="plain"),
    }
    steps = {
        step.name: step.plan.repeats_of
        for step in prepare(PromotionRequest(**lanes)).campaign.steps
    }
    assert (steps["main"]["warm"], steps["audit"]["warm@paired"]) == (SAMPLE, SAMPLE)
