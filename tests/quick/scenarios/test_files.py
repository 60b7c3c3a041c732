"""Scenarios that people write, and the requests that the built-in ones come to."""

import itertools
from collections import Counter

import pytest

import laneproof
from laneproof.definitions.scenario import Scenarios
from laneproof.errors import DefinitionError
from laneproof.runner.built_in_scenarios import scenarios_for
from laneproof.runner.prompts import shared_length
from laneproof.worker.wire import Capabilities, EngineInfo, Features
from support.busy import BLOCK, CHUNK
from support.played import said

MINE = """
[[requests]]
prompt = "Begin a tale."
[[requests]]
prompt = "Go on."
continues = 1
wave = 1
[[requests]]
task = "status"
wave = 1
prompt_tokens = 300
"""


def asked(stage, scenario):
    laneproof.compare(
        "fast", "plain", probes=[], scenarios=scenario, run_dir="both", context=stage.context
    )
    attempts = stage.workspace.attempts("both/candidate")
    return sorted(attempts, key=lambda attempt: attempt["part"]["place"])


def test_a_written_scenario_is_run_as_it_stands(stage):
    stage.workspace.write("scenarios/mine.toml", MINE)

    first, second, third = asked(stage, "mine")

    turns = [turn["content"] for turn in second["prompt"]["conversation"]["messages"]]
    assert turns == ["Begin a tale.", first["text"], "Go on."]
    assert (len(third["prompt_token_ids"]), third["grammar"]["name"]) == (300, "status")


def test_a_policy_adds_one_and_may_drop_the_rest(stage):
    stage.workspace.write("scenarios/mine.toml", MINE)
    stage.lane("fast", fault="a batch")
    assert "no built-in scenarios" in said(stage.briefly().notes, "weak_policy")
    assert stage.briefly(scenarios={"skip": ["overlap"], "add": ["mine"]}).decision == "refused"


def test_shared_prefixes_end_on_before_and_after_the_edge_of_a_block(stage):
    prompts = [attempt["prompt_token_ids"] for attempt in asked(stage, "prefix_cache")]
    shared = [shared_length(prompts[at], prompts[at + 1]) for at in (0, 3, 6)]
    assert [length % BLOCK for length in shared] == [0, BLOCK - 1, 1]
    assert len(prompts[9]) % BLOCK == 0


def test_prompts_cross_one_chunk_and_several(stage):
    lengths = [len(attempt["prompt_token_ids"]) for attempt in asked(stage, "chunked_prefill")]
    assert [(length - 1) // CHUNK for length in lengths] == [1, 0, 2]


def built_in(name, slots=256, context=1 << 20, **features):
    can = Capabilities([], True, True, True)
    own = {"settings": {"max_num_seqs": slots}, "context_length": context}
    info = EngineInfo("graph", "", can, features=Features(**features), **own)
    found = scenarios_for(Scenarios(built_in=[name], is_automatic=True), info, 30)
    return next(found, None)


def test_the_widest_batch_drains_through_both_sides_of_each_capture_size():
    scenario = built_in("overlap", slots=1024, capture_sizes=[1, 8, 48, 512])
    budgets = Counter(scenario.requests[at].max_tokens for at in scenario.waves()[-1])
    sizes = set(itertools.accumulate(budgets[n] for n in sorted(budgets, reverse=True)))
    assert sizes == {1, 2, 8, 9, 48, 49, 512, 513}


def test_the_ladder_stops_at_32768_or_at_the_lanes_limit():
    for context, top in [(1 << 20, 32_768), (5000, 5000)]:
        requests = built_in("long_context", context=context).requests
        assert top - 64 <= max(r.shared_tokens + r.max_tokens for r in requests) < top


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("overlap", {"slots": 1}),
        ("prefix_cache", {"prefix_cache": False}),
        ("chunked_prefill", {"chunk": 0}),
        ("speculation", {"speculation": False}),
        ("kv_pressure", {"kv_tokens": 1 << 20, "preempts": True}),
        ("kv_pressure", {"kv_tokens": 8192}),
    ],
)
def test_none_is_run_for_a_feature_that_the_lane_lacks(name, settings):
    assert built_in(name, **settings) is None


@pytest.mark.parametrize(
    ("request_", "problem"),
    [
        ("", "give either a prompt or a task"),
        ('promt = "a"', 'did you mean "prompt"'),
        ('task = "statos"', 'did you mean "status"'),
        ('prompt = "a"\nafter = 1', "only 0 come before it"),
        ('prompt = "a"\ncontinues = 1', "an earlier wave"),
        ('prompt = "a"\nprompt_tokens = 1000000000', "less than or equal"),
    ],
)
def test_a_mistake_is_named_before_any_launch(stage, request_, problem):
    stage.workspace.write("scenarios/mine.toml", f"[[requests]]\n{request_}")
    with pytest.raises(DefinitionError, match=f"mine.toml: .*{problem}"):
        asked(stage, "mine")
    assert stage.launches == []


def test_a_written_scenario_that_does_not_fit_the_lane_is_no_pass(stage):
    stage.workspace.write("scenarios/mine.toml", f'[[requests]]\nprompt = "{"word " * 1000}"')
    done = stage.briefly(scenarios={"add": ["mine"]})
    assert "does not fit" in said(done.reasons, "not_exercised")
