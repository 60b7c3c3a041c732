"""A server as the reference, at long contexts."""

import pytest

from support.scripted_server import encode


def test_a_context_is_scored_though_its_reply_outgrows_any_generations(bench):
    engine = bench.attach("vllm-server", context=32768).launch().engine
    scores = engine.score(encode("x" * 12288), encode("ready"), 20)
    assert [score.top[0][0] for score in scores] == encode("ready")
    assert [score.logprob for score in scores] == pytest.approx([-0.1] * 5)


@pytest.mark.parametrize(
    ("text", "logprob", "exact"),
    [("ready", -0.1, True), ("readz", -1.1, True), ("read!", -19.1, False)],
)
def test_an_output_that_fills_the_context_is_scored_to_its_last_token(bench, text, logprob, exact):
    engine = bench.attach("vllm-server", context=64).launch().engine
    *_, last = scores = engine.score(encode("x" * 59), encode(text), 20)
    assert (len(scores), last.logprob, last.exact) == (5, pytest.approx(logprob), exact)


def test_a_reference_is_started_with_small_chunks_and_keeps_its_fingerprint(workspace):
    workspace.script()
    lanes = ["scripted", "scripted", "--repeat", 1, "--probe", "word"]

    done = workspace.laneproof("compare", *lanes, "--json")

    launches = workspace.read_lines("launches.jsonl")
    chunks = [launch["options"].get("max_num_scheduled_tokens") for launch in launches]
    assert (chunks, done.json["settings_differences"]) == ([None, 512], {})
