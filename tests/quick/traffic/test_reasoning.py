"""A model whose template always opens a thinking block."""

import pytest

from support.scripted_chat import OPEN, THOUGHT

TASK = 'prompt = "Say it."\ngrammar = ["ready", "busy"]\nmax_tokens = 60\n'


def prompt_of(body):
    return "".join(map(chr, body.get("prompt") or body["input_ids"]))


@pytest.mark.parametrize("engine", ["vllm-server", "llama-server", "sglang"])
def test_a_grammar_applies_only_after_the_reasoning(desk, engine):
    server = desk.lane("mine", engine, says={"Say it.": "Let me see.\n</think>ready"})
    desk.workspace.write("tasks/word.toml", TASK)
    (attempt,) = desk.run("word", keep_thinking=True)
    thinking, answering = server.requests[-2:]
    assert "ready" not in str(thinking)
    assert "ready" in str(answering)
    assert prompt_of(answering).endswith(f"{OPEN}Let me see.\n</think>")
    assert (attempt.outcome, attempt.text) == ("accepted", "Let me see.\n</think>ready")
    assert attempt.token_ids[:-1] == [*map(ord, attempt.text)]


def test_reasoning_that_spends_the_budget_is_not_delivered(desk):
    desk.lane("mine", says={"Say it.": "Let me think about that for a while." * 3 + THOUGHT})
    desk.workspace.write("tasks/word.toml", TASK)
    (attempt,) = desk.run("word", keep_thinking=True)
    assert {"truncated", "unclosed_thinking"} == {f.code for f in attempt.validation.failures}


def test_the_flag_opens_it_and_a_loop_in_it_is_not_accepted(desk):
    desk.lane("mine", says={"Say it.": "So the answer is ready. " * 8 + "</think>ready"})
    desk.workspace.write("tasks/word.toml", 'prompt = "Say it."\n')
    done = desk.workspace.run("--reasoning", "--repeat", 1, "--json", lane="mine")
    assert done.json["metrics"]["failure_counts"] == {"phrase_loop": 1}
    assert done.json["metrics"]["accepted_output_tokens"] == 0


def test_a_campaigns_probes_find_a_fault_that_shows_only_in_reasoning(desk):
    desk.lane("plain")
    desk.lane("mine", slip=lambda raw: raw.replace("Let me see", "Let me sQe"))
    desk.workspace.write("tasks/word.toml", 'prompt = "Say it."\n')
    done = desk.promote("word", probes={"requests": 4, "long": []})
    assert (done.decision, done.fidelity.worst_tokens[0].token) == ("refused", "Q")


def test_preflight_waits_for_a_grammar_that_a_server_applies_after_the_reasoning(desk):
    desk.lane("mine", "openai", says={"Say it.": '{"ready": true}'})
    desk.workspace.write("grammars/any.json", '{"type": "object"}')
    desk.workspace.write("tasks/word.toml", 'prompt = "Say it."\ngrammar = "any"\n')
    (attempt,) = desk.run("word")
    assert (attempt.outcome, attempt.prompt.keep_thinking) == ("accepted", True)
    assert desk.result.runtime.preflight.findings[-1].status == "proven"
