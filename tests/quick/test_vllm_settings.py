"""Modes and options, to vLLM and back."""

import runpy
import sys
from types import SimpleNamespace as Bag

import pytest

from laneproof.worker.vllm_settings import (
    arguments_for,
    described,
    scoring_arguments,
    unhonoured,
)

PIECEWISE = {"compilation_config": {"cudagraph_mode": "PIECEWISE", "compile_sizes": [1]}}


@pytest.mark.parametrize(
    ("mode", "options", "arguments"),
    [
        (None, {"enforce_eager": True}, {"enforce_eager": True}),
        ("eager", {}, {"enforce_eager": True}),
        ("graph", PIECEWISE, {**PIECEWISE, "enforce_eager": False}),
        (
            "cudagraph_none",
            PIECEWISE,
            {
                "enforce_eager": False,
                "compilation_config": {"cudagraph_mode": "NONE", "compile_sizes": [1]},
            },
        ),
        (
            "graph",
            {"compilation_config": {"cudagraph_mode": "NONE"}},
            {"enforce_eager": False, "compilation_config": {}},
        ),
    ],
)
def test_the_mode_decides_the_arguments(mode, options, arguments):
    assert arguments_for(mode, options) == arguments


@pytest.mark.parametrize(
    ("ranks", "mode"),
    [
        ([("VLLM_COMPILE", "PIECEWISE")] * 2, "graph"),
        ([("DYNAMO_TRACE_ONCE", "NONE")], "cudagraph_none"),
        ([("NONE", "NONE")], "eager"),
        ([("VLLM_COMPILE", "FULL"), ("VLLM_COMPILE", "NONE")], "unknown"),
        ([("VLLM_COMPILE", "None")], "unknown"),
    ],
)
def test_the_ranks_say_which_mode_runs(ranks, mode):
    assert reported(*((*rank, 3) for rank in ranks))["mode"] == mode


def reported(*ranks, **parallel):
    """Of a front end that means to replay whole steps. Every rank had replayed 50 to warm up."""
    compilation = Bag(mode="VLLM_COMPILE", cudagraph_mode="FULL")
    config = Bag(compilation_config=compilation, parallel_config=Bag(**parallel))
    after = [
        {"compile": c, "cudagraph": g, "replays": None if n is None else 50 + n, "compiled": None}
        for c, g, n in ranks
    ]
    return described({}, config, [{"replays": 50}] * len(ranks), after)


@pytest.mark.parametrize(
    ("ranks", "mode", "cut_to", "assumed"),
    [
        ([("FULL", 3)], "graph", None, False),
        ([("PIECEWISE", 90)], "graph", "PIECEWISE", False),
        ([("FULL", 0)], "cudagraph_none", "NONE", False),
        ([("FULL", 3), ("FULL", 0)], "unknown", "FULL and NONE", False),
        ([("FULL", None)], "graph", None, True),
        ([], "graph", None, True),
    ],
)
def test_graphs_are_proven_by_replays_and_a_downgrade_is_reported(ranks, mode, cut_to, assumed):
    found = reported(*(("VLLM_COMPILE", *rank) for rank in ranks))
    assert (found["mode"], found["graphs_cut_to"], found["graphs_assumed"]) == (
        mode,
        cut_to,
        assumed,
    )
    assert ("compilation_config.cudagraph_mode" in found["unhonoured"]) == bool(cut_to)


def test_an_idle_one_of_several_engines_is_not_said_to_have_no_graphs():
    found = reported(("VLLM_COMPILE", "FULL", 0), data_parallel_size=2)
    assert (found["mode"], found["graphs_assumed"]) == ("graph", True)


def test_the_probe_counts_each_replay_on_its_own_kind_of_device(monkeypatch):
    class Graph:
        def replay(self):
            return "replayed"

    torch = Bag(cuda=Bag(CUDAGraph=Graph), get_device_module=lambda _: None)
    counter = Bag(compilation_counter=Bag(num_inductor_compiles=0, num_aot_artifacts_loaded=1))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "vllm.compilation.counter", counter)
    probe = runpy.run_module("laneproof.worker.probe.laneproof_rank_probe")["RankProbe"]()
    probe.vllm_config = Bag(compilation_config=Bag(mode=None, cudagraph_mode=None))

    assert [Graph().replay(), Graph().replay()] == ["replayed"] * 2

    for device, replays in [("cuda", 2), ("cpu", None)]:
        probe.device = Bag(type=device)
        report = probe.laneproof_rank_report()
        assert (report["replays"], report["compiled"]) == (replays, False)


def test_a_dropped_or_overridden_option_is_found_and_a_respelled_one_is_not():
    config = Bag(
        model_config=Bag(dtype="float16", max_model_len=8192),
        cache_config=Bag(block_size=16, cache_dtype="fp8"),
        scheduler_config=Bag(),
        parallel_config=Bag(),
        compilation_config=Bag(cudagraph_mode="NONE", compile_sizes=[1]),
    )
    options = {"dtype": "half", "max_model_len": -1, "block_size": 256, "kv_cache_dtype": "fp8"}
    options["compilation_config"] = {**PIECEWISE["compilation_config"], "level": 3}
    assert set(unhonoured(options, config)) == {
        "block_size",
        "compilation_config.cudagraph_mode",
        "compilation_config.level",
    }


@pytest.mark.parametrize(
    ("options", "known", "arguments"),
    [
        ({}, ["max_num_scheduled_tokens"], {"max_num_scheduled_tokens": 512}),
        ({"max_num_batched_tokens": 8192}, [], {"long_prefill_token_threshold": 512}),
        ({"max_num_batched_tokens": 256}, [], {}),
        ({"max_model_len": -1}, [], {"long_prefill_token_threshold": 512}),
        ({"enable_chunked_prefill": False}, [], {}),
        ({"long_prefill_token_threshold": 2048}, [], {}),
    ],
)
def test_a_reference_reads_small_chunks_by_the_argument_that_its_vllm_has(
    options, known, arguments
):
    assert scoring_arguments(options, known) == arguments
