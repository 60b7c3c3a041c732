"""The `sglang` dialect and its command."""

import os

import pytest

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.lane import Lane
from laneproof.definitions.task import Sampling
from laneproof.engines.sglang_server import sglang_command
from laneproof.errors import DefinitionError, EngineError
from laneproof.processes.log import Log
from support.scripted_server import EOS, encode
from support.toy import ToyStage


def test_it_passes_all_of_preflight(bench):
    assert bench.attach("sglang").doctor().passed


@pytest.mark.parametrize(("kind", "text"), [("gbnf", 'root ::= "ok"'), ("lark", 'start: "ok"')])
def test_rules_are_sent_as_gbnf(bench, kind, text):
    bench.attach("sglang").launch().generate(grammar=Grammar(name="g", kind=kind, text=text))
    sent = bench.server.requests[-1]["sampling_params"]["ebnf"]
    assert (sent.startswith("root ::= "), '::= "ok"' in sent) == (True, True)


@pytest.mark.parametrize("streams", [True, False])
def test_an_answer_has_its_ids_and_log_probabilities(bench, streams):
    bench.attach("sglang", info={"incremental_streaming_output": streams}, logprobs=-0.5).launch()
    done = bench.generate(logprobs=True)
    assert (done.text, done.token_ids) == ("ready", [*encode("ready"), EOS])
    assert done.logprobs == [(-0.5, -0.1)] * 6
    assert bench.server.requests[-1]["stream"] == streams


@pytest.mark.parametrize(("stop", "text"), [("ad", "read"), ("zz", "ready")])
def test_the_text_keeps_a_stop_string_but_not_the_end_token(bench, stop, text):
    assert bench.attach("sglang").launch().generate(stop=[stop]).text == text


def test_every_sampler_is_set_and_a_cold_request_is_salted(bench):
    bench.attach("sglang").launch().generate()
    done = bench.generate(cold=True, sampling=Sampling(temperature=0.7, seed=3))
    params = bench.server.requests[-1]["sampling_params"]
    neutral = [
        params[name] for name in ("top_k", "min_p", "repetition_penalty", "presence_penalty")
    ]
    assert (neutral, params["sampling_seed"], done.cached_tokens) == ([-1, 0, 1, 0], 3, 0)


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_unseeded_requests_get_seeds_only_where_they_would_share_one(bench, is_deterministic):
    bench.attach("sglang", info={"enable_deterministic_inference": is_deterministic}).launch()
    for _ in range(2):
        bench.generate(sampling=Sampling(temperature=0.7, seed=None))
    seeds = {body["sampling_params"]["sampling_seed"] for body in bench.server.requests[-2:]}
    assert len(seeds - {None}) == 2 * is_deterministic


def test_as_a_reference_it_does_not_vouch_for_an_ignored_penalty(workspace, monkeypatch):
    """Asked for one token, it takes the output so far for a prompt, which it does not penalize."""
    stage = ToyStage(workspace, monkeypatch)
    workspace.write("lanes/plain.toml", 'engine = "sglang"\nmodel = "org/model"\nmode = "eager"')
    stage.quirks["fast"] = {"samples_as": lambda s: s.model_copy(update={"repetition_penalty": 1})}
    found = stage.compare(stage.task("Write.", repetition_penalty=1.3), repeat=1)
    assert "under the repetition penalty" in found.reasons[0].message


def test_it_scores_only_the_output(bench):
    scores = bench.attach("sglang").launch().engine.score(encode("Say"), encode("ready"), 20)
    assert [(s.top[0], len(s.top)) for s in scores] == [((i, -0.1), 20) for i in encode("ready")]


@pytest.mark.parametrize(
    "script", [{"last_choice": {"matched": "NaN happened"}, "logprobs": -1.0}, {}]
)
def test_nan_is_seen_as_a_stop_string_or_as_a_null(bench, script):
    assert bench.attach("sglang", every=script).launch().generate(logprobs=True).saw_nan


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ({"last_choice": {"type": "abort", "status_code": 400}}, "request_refused"),
        ({"last_choice": {"type": "abort", "status_code": 503}}, "stream_error"),
        ({"keep": 2}, "stream_cut"),
    ],
)
def test_an_answer_that_ends_badly_is_a_fault(bench, script, code):
    with pytest.raises(EngineError) as caught:
        bench.attach("sglang", every=script).launch().generate()
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("server", "mode", "cut_to", "assumed"),
    [
        ({}, "graph", None, False),
        ({"replays": False}, "eager", "disabled", False),
        ({"metrics": False}, "graph", None, True),
        ({"graphs": "disabled", "metrics": False}, "eager", None, False),
        ({"graphs": None, "metrics": False}, "unknown", None, False),
        ({"info": {"device": "cpu", "enable_torch_compile": True}}, "cudagraph_none", None, False),
    ],
)
def test_its_mode_rests_on_its_own_count_of_replays(bench, server, mode, cut_to, assumed):
    info = bench.attach("sglang", **server).launch().engine.info
    assert (info.mode, info.graphs_cut_to, info.graphs_assumed) == (mode, cut_to, assumed)
    assert "random_seed" not in info.settings


def test_the_command_has_its_own_names_for_the_flags_of_a_run(workspace):
    options = {"max_model_len": 4096, "enable_prefix_caching": False, "trust_remote_code": False}
    lane = Lane(
        name="s", engine="sglang", model="m", mode="eager", options=options, is_scoring=True
    )
    with pytest.raises(DefinitionError, match="has no SGLang"):
        sglang_command(lane, [], os.environ, Log())
    workspace.write("sglang/__init__.py", "")

    command = sglang_command(lane, [], {"PYTHONPATH": str(workspace.folder)}, Log())

    assert " ".join(command.argv).endswith(
        "--context-length 4096 --disable-radix-cache --cuda-graph-backend-decode disabled "
        "--cuda-graph-backend-prefill disabled"
    )
    assert command.env["SGLANG_LOGPROB_CHUNK_SIZE"] == "512"
