"""Modes and options, to vLLM and back."""

from types import SimpleNamespace as Bag

import pytest

from laneproof.worker.vllm_settings import (
    arguments_for,
    resolved_mode,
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
    reports = [{"compile": compiled, "cudagraph": graph} for compiled, graph in ranks]
    assert resolved_mode(None, reports)[0] == mode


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
