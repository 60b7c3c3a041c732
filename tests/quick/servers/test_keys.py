"""An API key reaches the server and nothing else, whatever the server does with it."""

import json

import pytest

from laneproof.definitions.lane import Lane
from laneproof.engines.environment import api_key
from laneproof.errors import DefinitionError, EngineError

KEY = "sk-4f9a/Qe7Lm2Zx8Rt5Wb1Nc6"
NAMED = {"api_key_env": "OPENAI_API_KEY"}
VARIABLES = {
    "vllm-server": "VLLM_API_KEY",
    "llama-server": "LLAMA_API_KEY",
    "openai": "OPENAI_API_KEY",
}


@pytest.mark.parametrize(
    ("engine", "where", "is_sent"),
    [
        ("openai", {"base_url": "https://api.openai.com/v1"}, True),
        ("openai", {"base_url": "http://api.openai.com/v1"}, False),
        ("openai", {"base_url": "https://api.openai.com.example/v1"}, False),
        ("openai", {"base_url": "http://127.0.0.1:8000"}, False),
        ("openai", {"command": ["serve"]}, False),
        ("openai", {"base_url": "https://acme.example", **NAMED}, True),
        ("vllm-server", {"base_url": "http://acme.example:8000"}, False),
        ("vllm-server", {"command": ["serve"]}, True),
        ("llama-server", {"model": "m.gguf"}, True),
    ],
)
def test_a_key_is_for_its_own_service_or_the_lane_that_names_it(engine, where, is_sent):
    lane = Lane(name="any", engine=engine, **where)
    assert api_key(lane, {VARIABLES[engine]: KEY}) == (KEY if is_sent else None)


@pytest.mark.parametrize("dialect", ["vllm-server", "llama-server"])
def test_a_server_on_this_machine_gets_the_key_in_its_usual_variable(bench, dialect):
    bench.attach(dialect, key=KEY).launch(**{VARIABLES[dialect]: KEY}).generate()
    assert bench.server.keys == {f"Bearer {KEY}"}


def test_a_401_says_how_to_send_the_key_and_that_works(bench, workspace):
    workspace.env["OPENAI_API_KEY"] = KEY
    bench.attach(key=KEY)

    refused = workspace.run("--repeat", 1)

    assert (refused.status, f"Bearer {KEY}" in bench.server.keys) == (2, False)
    assert "goes only to api.openai.com" in " ".join(refused.stderr.split())
    assert "--api-key-env" in refused.stderr
    named = ["--api-key-env", "OPENAI_API_KEY", "--run-dir", "again"]
    assert workspace.run("--repeat", 1, *named).status == 0


def test_a_wrong_key_is_refused_without_being_shown(bench, dialect):
    with pytest.raises(DefinitionError, match=r"401.*api_key_env") as caught:
        bench.attach(dialect, key="another").launch(**{VARIABLES[dialect]: KEY})
    assert KEY[:8] not in str(caught.value)


@pytest.mark.parametrize(
    "step",
    [
        {"status": 500, "body": "x" * 285 + KEY},
        {"status": 500, "body": json.dumps({"error": KEY}).replace("/", "\\/")},
        {"insert": f'data: {{"error": "{"x" * 285}{KEY}"}}\n\n'},
        {"insert": f"data: {'x' * 105}{KEY}\n\n"},
        {"text": KEY},
        {"text": KEY, "tokens_per_event": 99},
        {"reasoning": KEY},
    ],
    ids=["cut", "escaped", "event", "malformed", "answer", "answer in one event", "reasoning"],
)
def test_no_part_of_an_echoed_key_is_kept(bench, step):
    bench.attach(lane=NAMED, every=step).launch(OPENAI_API_KEY=KEY)
    with pytest.raises(EngineError) as caught:
        bench.generate()
    assert KEY[:7] not in str(caught.value)


def test_a_stand_in_key_is_a_word_that_an_answer_may_use(bench):
    bench.attach(lane=NAMED, every={"text": "ollama runs", "tokens_per_event": 99})
    assert bench.launch(OPENAI_API_KEY="ollama").generate().text == "ollama runs"


def test_a_run_keeps_and_prints_no_key(bench, workspace):
    workspace.env["SHIBBOLETH"] = KEY
    at = {1: {"status": 500, "body": KEY}, 2: {"finish_reason": KEY}}
    at[4] = {"text": KEY, "ignores_budget": True}
    bench.start(lane={"api_key_env": "SHIBBOLETH"}, key=KEY, log=f"Error: key is {KEY}", at=at)

    done = workspace.run("--repeat", 3, "--warmup-runs", 0)

    assert done.status == 4
    outcomes = [a["outcome"] for a in workspace.attempts()]
    assert outcomes == ["engine_error", "rejected", "accepted", "engine_error"]
    assert "key_in_output" in done.stderr
    kept = [path.read_text() for path in (workspace.folder / "run").rglob("*") if path.is_file()]
    assert "key is ***" in "".join(kept)
    assert KEY[:7] not in "".join([*kept, done.stdout, done.stderr])
