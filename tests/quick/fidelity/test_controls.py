"""Noise as controls measure it: which of them count, what is launched, and what a verdict says."""

import pytest

import laneproof
from laneproof.definitions.task import Sampling
from laneproof.errors import DefinitionError
from support.evidence import TEXT, Run, judged, requests
from support.played import codes, status
from support.toy import ToyStage

BFLOAT16 = {"dtype": "bfloat16"}
HEALTHY, TWICE = 0.045, 0.04
"""A control's level, and the difference at each token that is about twice as much."""


def left_out(found):
    return {c.name: c.left_out for c in found.noise_floor.controls if c.left_out}


@pytest.mark.parametrize(("level", "verdict"), [(0.02, "drifted"), (0.1, "identical")])
def test_one_lane_is_healthy_on_a_noisy_model_and_not_on_a_quiet_one(level, verdict):
    lane = requests(settings=BFLOAT16, difference=TWICE)
    assert judged(lane, controls={"a": level, "b": level}).fidelity == verdict


@pytest.mark.parametrize(
    ("loud", "said"),
    [
        (0.2, "times as noisy as the next"),
        (3, "too far from the reference"),
        ((0.085, {"changes": {"settings.dtype": "bfloat16"}}), "cannot vouch for itself"),
        ((0.085, {"changes": {"model": "another"}}), "other weights"),
        ((0.085, {"precision": "8bit"}), "more coarsely"),
    ],
)
def test_a_control_that_cannot_be_trusted_excuses_nothing(loud, said):
    lane = requests(settings=BFLOAT16, difference=TWICE)
    found = judged(lane, controls={"a": HEALTHY, "b": HEALTHY, "loud": loud})
    assert (found.fidelity, [*left_out(found)]) == ("drifted", ["loud"])
    assert said in left_out(found)["loud"]


@pytest.mark.parametrize("spike", [6, 9999])
def test_a_control_with_spikes_of_its_own_excuses_none(spike):
    lane = requests(settings=BFLOAT16, difference=None, margins={9: 5})
    found = judged(lane, controls={"a": HEALTHY, "spiky": (HEALTHY, {"spike": spike})})
    assert (found.fidelity, [*left_out(found)]) == ("corrupted", ["spiky"])


def test_two_controls_that_disagree_neither_clear_nor_convict():
    found = judged(requests(settings=BFLOAT16, difference=TWICE), controls={"a": 0.02, "b": 0.2})
    assert (found.fidelity, found.noise_floor.wants_controls) == ("inconclusive", True)


@pytest.mark.parametrize("idle", [0, (1e-5, {"precision": "float32"})])
def test_a_control_that_shows_nothing_of_the_lanes_rounding_cannot_convict(idle):
    found = judged(requests(settings=BFLOAT16, difference=0.016), controls={"a": idle})
    assert (found.fidelity, found.reasons[0].code) == ("inconclusive", "no_control")
    assert "--control LANE" in found.reasons[0].message


@pytest.mark.parametrize(("unchanged", "passes"), [(5, True), (7, False)])
def test_what_the_reference_repeats_to_the_bit_is_no_noise_unless_it_is_most(unchanged, passes):
    reference = requests(settings=BFLOAT16, difference=0.03)
    for run in reference[:unchanged]:
        run.difference = 0
    lane = requests(settings=BFLOAT16, difference=0.031, text=TEXT.upper())
    assert judged(lane, reference, controls={}).passed is passes


@pytest.mark.parametrize(
    ("own", "unchanged", "lane", "verdict"),
    [
        (0.02, 0, 0.04, "inconclusive"),
        (0.02, 0, 0.12, "drifted"),
        (0.1, 7, 0.12, "inconclusive"),
        (0.002, 0, 0.02, "inconclusive"),
    ],
)
def test_with_no_control_only_a_shift_far_past_coarse_rounding_convicts(
    own, unchanged, lane, verdict
):
    reference = requests(settings=BFLOAT16, difference=own)
    for run in reference[:unchanged]:
        run.difference = 0
    ours = requests(settings=BFLOAT16, difference=lane, text=TEXT.upper())
    assert judged(ours, reference, controls={}).fidelity == verdict


def test_one_token_convicts_only_where_no_healthy_lane_could_give_it():
    lane = requests(settings=BFLOAT16, difference=None)
    lane[0].margins = {9: 4}
    verdicts = [judged(lane, controls={"a": n, "b": n}).fidelity for n in (0.04, 0.5)]
    assert verdicts == ["corrupted", "faithful"]


def test_spikes_that_each_could_be_noise_convict_together_but_not_within_one_request():
    noisy, (first, *rest) = {"a": 0.5, "b": 0.5}, requests(settings=BFLOAT16, difference=None)
    first.margins = dict.fromkeys(range(12), 4.5)
    assert judged([first, *rest], controls=noisy).fidelity in ("faithful", "inconclusive")
    every = requests(settings=BFLOAT16, difference=None, margins={9: 4.5})
    assert judged(every, controls=noisy).fidelity == "corrupted"


def test_an_uneven_fault_does_not_excuse_itself_by_its_spread():
    lane = requests(settings=BFLOAT16, difference=0.016)
    for run in lane[:3]:
        run.difference = 0.2
    assert not judged(lane).passed


def test_more_evidence_gives_more_power():
    few, many = (judged(requests(n, settings=BFLOAT16, difference=0.016)).power for n in (1, 40))
    assert 1.3 < many.smallest_shift < few.smallest_shift
    assert (many.false_refusal <= 0.01, many.stray_token > 0.99) == (True, True)
    sampled = requests(settings=BFLOAT16, sampling=Sampling(temperature=1), difference=0.016)
    loud = judged(sampled)
    assert loud.power.stray_token < many.stray_token


def test_lanes_that_share_their_arithmetic_show_a_fault_far_below_the_noise():
    def lane(after_the_fifth):
        moved = {index: 0.016 + after_the_fifth * (index > 5) for index in range(300)}
        return requests(settings=BFLOAT16, difference=moved)

    reference = [*lane(0), Run(prompt="Long.", settings=BFLOAT16, difference=0.016)]
    assert judged(lane(0), reference).power.bit_identical
    damaged = [*lane(1e-4), reference[-1]]
    assert codes(judged(damaged, reference).reasons) == ["parts_midway"]
    assert judged(requests(settings=BFLOAT16, difference=0.0161), reference).passed


@pytest.fixture
def stage(workspace, monkeypatch):
    stage = ToyStage(workspace, monkeypatch)
    stage.noise = 0.05
    return stage


def compare(stage, **more):
    return laneproof.compare(
        "fast", "plain", probes="fidelity_short", context=stage.context, **more
    )


def test_a_control_that_needs_no_launch_comes_first(stage):
    found = compare(stage)
    assert (found.passed, stage.launches) == (True, ["fast", "plain"])
    assert [control.name for control in found.noise_floor.controls] == ["a longer pass"]


def test_an_engine_that_ignores_a_passs_shape_is_launched_again_until_two_controls_agree(stage):
    stage.shape = lambda _: 0
    found = compare(stage)
    assert (found.passed, len(stage.launches)) == (True, 4)
    assert "did not change the arithmetic" in left_out(found)["a longer pass"]


def test_a_subtle_fault_is_refused_only_once_every_control_has_been_heard(stage):
    stage.quirks["fast"] = {"decodes_noisier": 3}
    found = compare(stage)
    assert (found.fidelity, len(stage.launches)) == ("drifted", 4)


def test_a_gross_fault_needs_no_control(stage):
    stage.quirks["fast"] = {"bans": lambda text, _: [] if text else range(100, 155)}
    found = compare(stage)
    assert (found.fidelity, len(stage.launches)) == ("corrupted", 2)


def test_a_fault_that_the_reference_shares_is_seen(stage):
    stage.quirks["fast"] = stage.quirks["plain"] = {"decodes_noisier": 5}
    assert codes(compare(stage).reasons)[0] == "reference_broken"


def test_a_running_reference_has_only_the_controls_that_requests_or_its_user_give(stage):
    stage.shape = lambda _: 0
    server = 'engine = "llama-server"\nbase_url = "http://127.0.0.1:{}"\noptions.port = {}'
    for port, name in enumerate(["fast", "plain", "variant"], 1):
        stage.workspace.write(f"lanes/{name}.toml", server.format(port, port))
    assert codes(compare(stage).reasons)[0] == "no_control"
    assert compare(stage, reference_changes={"controls": ["variant"]}).passed
    assert stage.launches[2:] == ["fast", "plain", "variant"]


def test_a_server_neither_scores_itself_for_its_baseline_nor_is_its_own_reference(stage):
    for name in ("fast", "plain"):
        stage.workspace.write(f"lanes/{name}.toml", 'engine = "llama-server"')
    there = {"lane_changes": {"base_url": "http://127.0.0.1:1"}, "context": stage.context}
    with pytest.raises(DefinitionError, match="the same server"):
        laneproof.compare("fast", "plain", reference_changes=there["lane_changes"], **there)
    policy = {"scenarios": False}
    assert laneproof.baseline("plain", "base", stage.task("Say: Hi."), policy=policy, **there)
    stage.launches.clear()

    found = laneproof.compare("fast", "base", **there)

    assert (found.fidelity, stage.launches) == ("inconclusive", ["fast"])


def test_a_promotion_keeps_its_controls_scores_and_verifies(stage, monkeypatch):
    stage.shape = lambda _: 0
    policy = {"repeat": 4, "probes": {"requests": 16, "long": [], "sampled": []}}
    policy["scenarios"] = False
    done = stage.promote(tasks=stage.task("Say: All is well."), policy=policy)
    assert (done.decision, done.fidelity.noise_floor.controlled) == ("promoted", True)
    assert status(verifying=True).passed

    monkeypatch.setattr("laneproof.fidelity.noise._by_control", lambda *_: {})  # as version 1 has
    assert codes(status(verifying=True).problems) == ["unconfirmed"]


def test_precision_is_refused_with_the_way_on(stage):
    with pytest.raises(DefinitionError, match="noise is now measured"):
        compare(stage, strictness={"precision": "8bit"})
    with pytest.raises(DefinitionError, match="noise is now measured"):
        stage.promote(policy={"fidelity": {"precision": "8bit"}})
