"""`promote A B C`: a campaign each, and one start of the reference for all."""

from dataclasses import replace
from pathlib import Path

import pytest

from laneproof import LaneproofError
from laneproof.errors import EngineError
from laneproof.promotion.driver import run_promotions
from laneproof.promotion.plan import prepare_again
from support.played import PlayedEngine, codes, status

LANES = ["a", "b", "c"]


@pytest.fixture(autouse=True)
def three_lanes(stage):
    for number, name in enumerate(LANES, 1):
        stage.lane(name, block_size=16 * number)


def promote(stage, lanes, **more):
    return stage.briefly(lanes, repeat=1, probes={"requests": 3, "long": [], "sampled": []}, **more)


def test_each_gets_an_entry_that_verifies_from_one_start_of_the_reference(stage):
    done = promote(stage, LANES, run_dir="all")

    assert done
    assert stage.launches == ["a", "a", "b", "b", "c", "c", "plain"]
    assert sum(each.launches for each in done) == len(stage.launches)
    assert [Path(each.run_dir).name for each in done] == LANES
    assert len({each.ledger_entry for each in done}) == 3
    assert status(verifying=True).problems == []


def test_one_corrupted_lane_fails_the_whole_and_none_of_the_others(stage):
    stage.quirks["b"] = {"slips_free": True}

    done = promote(stage, LANES)

    assert not done
    assert [each.decision for each in done] == ["promoted", "refused", "promoted"]
    assert stage.launches.count("plain") == 1


def test_no_two_engines_are_ever_up_at_once(stage, monkeypatch):
    closed, start = [], stage.start_engine
    monkeypatch.setattr(PlayedEngine, "close", lambda engine: closed.append(engine))

    def alone(*arguments):
        assert len(closed) == len(stage.launches)
        return start(*arguments)

    stage.context = replace(stage.context, start_engine=alone)
    assert promote(stage, LANES[:2], speed={"floor": 1, "launches": 2, "requests": 1})
    assert (len(closed), stage.launches.count("plain")) == (len(stage.launches), 2)


def test_a_reference_that_dies_for_one_lane_is_started_again_for_the_next(stage, monkeypatch):
    score = PlayedEngine.score

    def dying(engine, *arguments):
        if engine.launch == 0 and Path("all/b/03-screen-audit").exists():
            raise EngineError("the engine died")
        return score(engine, *arguments)

    monkeypatch.setattr(PlayedEngine, "score", dying)
    done = promote(stage, LANES, run_dir="all")

    assert [each.decision for each in done] == ["promoted", "inconclusive", "promoted"]
    assert codes(done[1].reasons) == ["reference_broken"]
    assert stage.launches.count("plain") == 2


def test_the_reference_shares_no_lanes_compile_cache(stage):
    stage.lane("a", 'mode = "graph"\ncache_root = "own"')

    assert promote(stage, LANES, run_dir="all")

    audit = stage.workspace.read_json("all/a/04-audit/manifest.json")["launches"][0]
    assert audit["environment"]["VLLM_CACHE_ROOT"].endswith("b/compile-caches/reference")


def test_each_can_be_resumed_by_itself_after_ctrl_c(stage):
    stage.quirks["b"] = {"in_launch": {1: {"interrupted_at": 3}}}
    with pytest.raises(KeyboardInterrupt):
        promote(stage, LANES, run_dir="all")
    assert "c" not in stage.launches

    for name in LANES:
        assert run_promotions([prepare_again(Path("all", name), {})], stage.context)[0].passed


@pytest.mark.parametrize(
    ("lanes", "policy", "said"),
    [
        (["a", "lanes/a.toml"], {}, 'two of the lanes are named "a"'),
        (["a", "nowhere"], {}, 'unknown lane "nowhere"'),
        ([], {}, "name a lane"),
        (LANES, {"speed": {"speedup": 1.05}}, "one at a time"),
    ],
)
def test_a_mistake_is_said_before_any_lane_starts(stage, lanes, policy, said):
    with pytest.raises(LaneproofError, match=said):
        promote(stage, lanes, **policy)
    assert stage.launches == []
