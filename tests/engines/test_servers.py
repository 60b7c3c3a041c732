"""The three dialects, on real llama.cpp and real vLLM, started by laneproof and attached to."""

import contextlib
import json

import psutil
import pytest

from laneproof.definitions.lane import Lane
from laneproof.definitions.task import Sampling
from laneproof.engines.launch import launch_engine
from laneproof.engines.protocol import Request
from laneproof.processes.log import Log
from laneproof.records.attempt import Prompt
from support.engines import LLAMA_BIN, VLLM_PYTHON, answers

TASKS = ["--task", "skeleton_status_html", "--task", "port_json"]


def write_lane(workspace, **settings):
    lines = (f"{key} = {json.dumps(str(value))}\n" for key, value in settings.items())
    return workspace.write("mine.toml", "".join(lines))


def deliver(workspace, lane, *flags, concurrency=1, streams=True):
    """Both tasks, one output of each for every request in flight."""
    counts = ["--repeat", concurrency, "--concurrency", concurrency, "--warmup-runs", 0]
    done = workspace.laneproof(
        "run", "--lane", lane, *TASKS, *counts, *flags, "--run-dir", "run", "--json"
    )
    assert done.status == 0, done.stdout + done.stderr
    assert done.json["metrics"]["first_attempt_passes"] == 2 * concurrency
    pages = [a for a in workspace.attempts() if a["task"] == "skeleton_status_html"]
    assert all(a["text"].endswith("</html>") and "DOCTYPE" not in a["text"] for a in pages)
    assert all(0 < a["first_token_s"] < a["elapsed_s"] for a in pages if streams)
    assert max(a["started_at"] for a in pages) < min(a["ended_at"] for a in pages)
    return done.json


def finding(result, check):
    return next(f for f in result["preflight"]["findings"] if f["check"] == check)


def processes_with(word):
    commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    return [command for command in commands if word in command]


def test_the_example_lane_starts_and_stops_llama_server(workspace, gguf):
    model = workspace.folder / "own.gguf"
    model.symlink_to(gguf("Q8_0"))
    lane = write_lane(workspace, extends="llama-server", program=LLAMA_BIN / "llama-server")

    result = deliver(workspace, lane, "--model", model, "--max-num-seqs", 4, concurrency=4)

    assert result["runtime"]["peak_memory_bytes"] > model.stat().st_size
    assert "--cache-type-k q8_0" in (workspace.folder / "run/engine.log").read_text()
    assert processes_with(str(model)) == []


def test_the_example_lane_starts_and_stops_vllms_server(workspace):
    name = f"started-in-{workspace.folder.parent.name}"
    flags = ["--python", VLLM_PYTHON, "--mode", "eager", "--option", f"served_model_name={name}"]

    result = deliver(workspace, "vllm-server", *flags, "--cold", concurrency=4)

    assert (result["runtime"]["resolved_mode"], result["metrics"]["cache"]) == ("eager", "cold")
    assert "vLLM's workers report" in finding(result["runtime"], "mode")["detail"]
    assert processes_with(name) == []


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_running_llama_server_is_used_and_left_running(workspace, llama_server, concurrency):
    lane = write_lane(workspace, engine="llama-server", base_url=llama_server)
    deliver(workspace, lane, concurrency=concurrency)
    assert all(attempt["token_ids"] for attempt in workspace.attempts())
    assert answers(f"{llama_server}/health")


def test_a_running_vllm_server_is_used_and_its_mode_is_not_guessed(workspace, vllm_server):
    lane = write_lane(workspace, engine="vllm-server", base_url=vllm_server)
    result = deliver(workspace, lane, concurrency=4)
    assert (result["runtime"]["resolved_mode"], result["metrics"]["cache"]) == ("unknown",) * 2
    assert answers(f"{vllm_server}/health")


@pytest.mark.parametrize("engine", ["llama-server", "vllm-server"])
def test_a_running_server_is_recognised_by_its_url(workspace, request, engine):
    done = workspace.laneproof("doctor", request.getfixturevalue(engine.replace("-", "_")))
    assert done.status == 0, done.stdout + done.stderr
    assert f"using the {engine} dialect" in done.stderr


def test_vllms_server_scores_an_output_that_fills_its_context(vllm_server):
    lane = Lane(name="served", engine="vllm-server", base_url=vllm_server)
    with contextlib.closing(launch_engine(lane, {}, Log())) as engine:
        ids = engine.render(Prompt(user="one two three " * 1000, format="raw")).token_ids
        ids = ids[: engine.info.context_length]
        scores = engine.score(ids[:-8], ids[-8:], 20)
    by_transformers = [-2.219, -1.876, -3.606, -2.214, -1.874, -3.574, -2.206, -1.872]
    assert [score.logprob for score in scores] == pytest.approx(by_transformers, abs=0.02)


@pytest.mark.parametrize("text", [" Rome, by the old grey sea.", " Rome<|im_end|> 😀 by the sea."])
def test_llama_cpp_scores_unlikely_tokens_in_one_go_as_it_does_singly(llama_server, text):
    lane = Lane(name="served", engine="llama-server", base_url=llama_server)
    with contextlib.closing(launch_engine(lane, {}, Log())) as engine:
        asked, whole = (
            engine.render(Prompt(user=f"The capital of France is{rest}", format="raw")).token_ids
            for rest in ("", text)
        )
        together = engine.score(asked, whole[len(asked) :], 20)
        places = range(len(asked), len(whole))
        singly = [engine.score(whole[:at], [whole[at]], 20)[0] for at in places]
    assert together[0].logprob < together[0].top[0][1] - 2
    assert [s.logprob for s in together] == pytest.approx([s.logprob for s in singly], abs=0.5)


def test_llama_cpp_applies_a_penalty_to_all_of_the_prompt(llama_server):
    lane = Lane(name="served", engine="llama-server", base_url=llama_server)
    with contextlib.closing(launch_engine(lane, {}, Log())) as engine:
        text = "The capital of France is Paris." + " la" * 80 + "\nThe capital of France is"
        prompt = engine.render(Prompt(user=text, format="raw"))
        plain, penalised = (
            engine.generate(Request(prompt, 1, Sampling(repetition_penalty=penalty))).text
            for penalty in (1, 2)
        )
    assert plain == " Paris" != penalised


def test_the_openai_dialect_on_vllm(workspace, vllm_server):
    field = "structured_outputs.regex"
    lane = write_lane(workspace, engine="openai", base_url=vllm_server, regex_field=field)
    assert deliver(workspace, lane)["runtime"]["preflight"]["echoes_prefill"] is False


@pytest.mark.parametrize("streams", [True, False])
def test_the_openai_dialect_on_llama_cpp_which_echoes_unless_it_streams(
    workspace, llama_server, streams
):
    regex = {"regex_field": "grammar", "regex_syntax": "gbnf"}
    lane = write_lane(workspace, engine="openai", base_url=llama_server, **regex)
    lane.write_text(lane.read_text() + f"extra_body.stream = {json.dumps(streams)}")
    result = deliver(workspace, lane, streams=streams)
    assert result["runtime"]["preflight"]["echoes_prefill"] is not streams


@pytest.mark.parametrize(
    ("server", "field"),
    [("llama_server", "structured_outputs.regex"), ("vllm_server", "guided_regex")],
)
def test_a_grammar_field_that_is_ignored_gets_the_lane_refused(workspace, request, server, field):
    url = request.getfixturevalue(server)
    lane = write_lane(workspace, engine="openai", base_url=url, regex_field=field)

    examined = workspace.laneproof("doctor", lane, "--json")
    done = workspace.laneproof("run", "--lane", lane, *TASKS, "--run-dir", "run", "--json")

    assert (examined.status, finding(examined.json, "regex")["status"]) == (1, "failed")
    assert (done.status, done.json["status"]) == (1, "refused")
    assert "the grammar is ignored" in done.stderr
    assert workspace.attempts() == []


RULES = {
    "sum.gbnf": 'root ::= "2 + 3 = " value "."\nvalue ::= [1-9] | "(" value ")"',
    "sum.lark": 'start: "2 + 3 = " value "."\nvalue: /[1-9]/ | "(" value ")"',
}


@pytest.mark.parametrize("file", RULES)
@pytest.mark.parametrize("server", ["llama_server", "vllm_server"])
def test_gbnf_and_lark_are_enforced_and_audited(workspace, request, server, file):
    url = request.getfixturevalue(server)
    lane = write_lane(workspace, engine=server.replace("_", "-"), base_url=url)
    workspace.write(f"grammars/{file}", RULES[file])
    workspace.write("tasks/sum.toml", 'prompt = "What is 2 + 3?"\ngrammar = "sum"\nmax_tokens = 24')
    done = workspace.run("--repeat", 2, "--warmup-runs", 0, task="sum", lane=lane)
    assert done.status == 0, done.stdout + done.stderr
    audited = workspace.laneproof("audit", "run", "--reference", lane, "--min-free-tokens", 1)
    assert audited.status == 0, audited.stdout + audited.stderr


def test_rules_that_llama_cpp_would_ignore_are_refused(workspace, llama_server):
    lane = write_lane(workspace, engine="llama-server", base_url=llama_server)
    workspace.write("left.lark", 'start: start "a" | "b"')
    done = workspace.run("--grammar", "left.lark", task="port_json", lane=lane)
    assert (done.status, workspace.attempts()) == (2, [])


def test_lint_tries_llama_cpps_own_reading_of_a_schema(workspace, llama_server):
    def codes(**string):
        schema = workspace.write("note.json", json.dumps({"type": "string", **string}))
        done = workspace.laneproof(
            "grammar", "lint", schema, "--llama-server", llama_server, "--json"
        )
        return {finding["code"] for finding in done.json["findings"] if finding["backend"]}

    assert codes(maxLength=5) == {"backend_agrees"}
    assert "backend_ignores" in codes(pattern='^[a"]{1,2}$')
