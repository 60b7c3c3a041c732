"""Faults that only load or length brings out, and what a verdict says that it covers."""

import re
import tomllib
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import laneproof
from laneproof.bisect.driver import bisect
from laneproof.bisect.lanes import BisectRequest
from laneproof.definitions.request import RunRequest
from laneproof.promotion.driver import run_promotions
from laneproof.promotion.plan import prepare_again
from laneproof.reports.ledger import status_report
from laneproof.reports.promotion import promotion_report
from support.busy import CAPTURED, SLOTS
from support.played import codes, said, status

FEW = {"repeat": 2, "probes": {"requests": 10, "long": []}}


def promote(stage, **scenarios):
    return stage.promote(policy=FEW | {"scenarios": scenarios})


def replayed(stage, done):
    _, _, lane, reference, _, file, *_ = done.replay.command
    return laneproof.compare(lane, reference, probes=[], scenarios=file, context=stage.context)


def test_a_healthy_lane_is_promoted_with_proof_that_each_feature_ran(stage):
    done = stage.promote()

    assert (done.decision, done.launches) == ("promoted", 4)
    seen = done.fidelity.coverage.conditions
    assert (seen.unseen, seen.in_flight, seen.longest_answer) == ({}, SLOTS, 1100)
    assert 4000 < done.fidelity.coverage.longest_context < 4096
    for part in ["(of 4,096)", "12 requests at once", "greedy and sampled", "prefix cache"]:
        assert part in done.coverage
    assert done.coverage in str(promotion_report(done))
    assert done.coverage in str(status_report(status()))
    assert status(verifying=True).passed


@pytest.mark.parametrize(
    ("fault", "scenario", "in_common", "most_requests"),
    [
        ("a batch", "overlap", "overlapped", 2),
        ("a batch past the graphs", "overlap", "overlapped", max(CAPTURED) + 1),
        ("a grammar in a batch", "overlap", "had a grammar", 12),
        ("greedy beside sampled", "overlap", "overlapped", 12),
        ("a prefix that ends on an edge", "prefix_cache", "prefix_cache", 2),
        ("a conversation's second turn", "prefix_cache", "continued a conversation", 2),
        ("a second chunk", "chunked_prefill", "prompt of 641 tokens", 1),
        ("a long context", "long_context", "had a prompt of", 1),
        ("accepted drafts", "speculation", "drafts accepted", 1),
        ("preemption", "kv_pressure", "overlapped", 8),
        ("a long answer", "long_answer", "until token 1,000", 1),
        ("a cancelled request", "cancellation", "cancelled request", 2),
    ],
)
def test_a_fault_is_refused_in_the_scenario_that_it_needs(
    stage, fault, scenario, in_common, most_requests
):
    stage.lane("fast", fault=fault)

    done = stage.promote(policy=FEW)

    assert (done.decision, done.fidelity.scenario) == ("refused", scenario)
    assert f"scenario {scenario}" in done.reasons[0].message
    assert in_common in said(done.notes, "in_common")
    assert done.replay.requests <= most_requests
    assert replayed(stage, done).fidelity == "corrupted"


def test_a_replay_passes_once_the_fault_is_mended_and_keeps_the_lanes_flags(stage):
    stage.quirks["fast"] = {"fault": "a batch"}
    done = stage.promote(policy=FEW, lane_changes={"options": {"block_size": 32}})

    written = tomllib.loads((stage.workspace.folder / done.replay.command[2]).read_text())
    assert (written["options"], done.replay.is_confirmed) == ({"block_size": 32}, True)
    assert not replayed(stage, done)
    stage.quirks["fast"] = {}
    assert replayed(stage, done)


def test_a_fault_of_ordinary_requests_names_no_scenario_and_costs_no_launch(stage):
    stage.lane("fast", slips_every=[7, 3])
    stage.quirks["fast"] = {"in_launch": {0: {"slips_every": [0, 0]}}}
    done = promote(stage)
    assert (done.decision, done.replay, len(stage.launches)) == ("refused", None, 4)
    assert "scenario" not in done.reasons[0].message


def test_a_crash_is_put_down_to_its_scenario(stage):
    stage.lane("fast", crashes_in_a_batch=True)
    done = promote(stage)
    assert "in the scenario overlap" in said(done.reasons, "engine_crash")
    assert (done.replay.scenario, done.replay.is_confirmed) == ("overlap", True)
    assert done.replay.requests == 2


@pytest.mark.parametrize("fault", ["a batch", "a long context", "a conversation's second turn"])
def test_settings_that_cannot_be_read_are_probed(stage, fault):
    stage.quirks["fast"] = {"secretive": True, "context": 10_000}
    stage.quirks["plain"] = {"context": 10_000}
    assert promote(stage)
    stage.lane("fast", fault=fault)
    assert codes(promote(stage).reasons) == ["corrupted"]


def test_a_hidden_context_is_found_by_the_servers_refusal(stage):
    stage.quirks["fast"] = {"secretive": True, "context": 3000}
    stage.quirks["plain"] = {"context": 40_000}
    done = promote(stage)
    assert done.decision == "promoted"
    assert 2000 < done.fidelity.coverage.longest_context < 3000


@pytest.mark.parametrize(
    ("ours", "theirs", "policy", "feature"),
    [
        ({"idle": True}, {"drafts": False}, {}, "speculation"),
        ({"really": 1}, {"slots": 1}, {}, "batching"),
        ({"no_counters": True}, {"slots": 1}, {}, "batching"),
        ({}, {"slots": 1}, {"max_in_flight": 1}, "batching"),
        ({}, {"drafts": False}, {"skip": ["speculation"]}, "speculation"),
        ({"chunk": 2000}, {}, {"max_context": 1024}, "chunked prefill"),
    ],
)
def test_a_feature_that_never_ran_is_not_covered_and_decides_nothing_if_it_is_under_test(
    stage, ours, theirs, policy, feature
):
    stage.quirks["fast"], stage.quirks["plain"] = ours, ours
    done = promote(stage, **policy)
    assert (done.decision, feature in done.fidelity.coverage.conditions.unseen) == (
        "promoted",
        True,
    )
    assert feature not in done.coverage

    stage.quirks["plain"] = theirs
    assert f"differ in {feature}" in said(promote(stage, **policy).reasons, "not_exercised")


def test_a_context_that_the_reference_cannot_score_is_no_pass(stage):
    stage.quirks["plain"] = {"context": 2048}
    assert "scenarios.max_context = 2048" in said(promote(stage).reasons, "not_exercised")

    done = promote(stage, max_context=2048)

    assert done.decision == "promoted"
    assert "scenarios.max_context 2048" in said(done.notes, "weak_policy")


def test_rounding_that_a_batch_brings_to_both_lanes_fails_neither(stage):
    stage.quirks["fast"] = stage.quirks["plain"] = {"batch_noise": 0.05}
    assert promote(stage).decision == "promoted"


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"batch_noise": 0.05}, {}),
        ({"batch_noise": 0.5}, {"batch_noise": 0.5}),
        ({"far_noise": 0.1}, {}),
    ],
)
def test_a_shift_in_one_scenario_is_neither_diluted_nor_excused_by_a_gross_one(stage, ours, theirs):
    stage.quirks["fast"], stage.quirks["plain"] = ours, theirs
    done = stage.promote()
    assert done.decision != "promoted"
    assert "(scenario " in done.reasons[0].message


def test_a_drift_under_load_is_refused_by_its_replay_too(stage):
    stage.quirks["fast"] = {"batch_noise": 0.5}
    done = stage.promote(policy=FEW, sampling={"seed": 7})
    assert (done.fidelity.fidelity, replayed(stage, done).fidelity) == ("drifted", "drifted")
    assert done.replay.command[-2:] == ["--seed", "7"]


def test_a_reference_that_shares_the_fault_of_a_batch_does_not_excuse_it(stage):
    stage.quirks["fast"] = stage.quirks["plain"] = {"fault": "a batch"}
    assert promote(stage).decision == "refused"


def test_a_narrow_grant_is_tried_under_load_with_its_own_task_alone(stage):
    narrow = {"narrow": {"min_free_tokens": 256}}
    stage.lane("fast", slips_free=True)
    assert stage.promote(policy=narrow).fidelity.coverage.conditions.in_flight == SLOTS
    stage.lane("fast", fault="a batch")
    assert stage.promote(policy=narrow).decision == "refused"


def test_a_campaign_that_is_interrupted_in_a_scenario_runs_them_all_when_resumed(stage):
    stage.lane("fast", fault="a cancelled request")
    stage.quirks["fast"] = {"in_launch": {1: {"interrupted_at": 70}}}
    with pytest.raises(KeyboardInterrupt):
        stage.promote(policy=FEW, run_dir="campaign")

    (done,) = run_promotions(
        [prepare_again(stage.workspace.folder / "campaign", {})], stage.context
    )

    assert done.fidelity.scenario == "cancellation"


def test_compare_runs_a_short_form_unless_it_is_told_what_to_ask(stage):
    def compare(**more):
        return laneproof.compare("fast", "plain", context=stage.context, **more)

    assert compare().fidelity == "identical"
    stage.lane("fast", fault="a batch")
    assert compare().scenario == "overlap"
    assert compare(scenarios="none").coverage.conditions.unseen["batching"] == "not tried"
    stage.lane("fast", fault="a long answer")
    assert compare()
    assert compare(scenarios="long_answer").scenario == "long_answer"


def test_bisect_repeats_a_scenario(stage):
    stage.lane("fast", 'mode = "eager"', fault="a batch", block_size=32)
    run = RunRequest(scenarios=["overlap"])
    asked = BisectRequest(good="plain", bad="fast", run=run, probes=["fidelity_short"])

    found = bisect(asked, None, stage.context)

    assert [cause.settings for cause in found.causes] == [["options.fault"]]


def test_the_report_shows_where_along_the_context_a_fault_lies(stage):
    stage.lane("fast", fault="a long context")
    page = BeautifulSoup(Path(promote(stage).run_dir, "report.html").read_text(), "lxml")
    (wrong,) = page.select(".plot i.bad")
    assert float(re.search(r"left:([\d.]+)%", wrong["style"])[1]) > 95
    assert len(page.select(".plot i.plain")) > 20
