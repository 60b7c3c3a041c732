"""Traffic through the tool parsers of real llama.cpp and real vLLM."""

import json
import subprocess
from pathlib import Path

from support.engines import EMBEDDED_PYTHON, LLAMA_BIN

TEMPLATE = Path(__file__).parents[1] / "support/tools.jinja"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}]
FORGET_PARIS = """
import gguf, sys
tensors = gguf.GGUFReader(sys.argv[1], "r+").tensors
next(each for each in tensors if each.name == "token_embd.weight").data[38634] = 0
"""


def prepare(workspace, lane):
    def request(city, **more):
        turns = [{"role": "user", "content": f"What is the weather in {city}?"}]
        body = {"messages": turns, "tools": TOOLS, "temperature": 0, "max_tokens": 48}
        return json.dumps(body | more) + "\n"

    workspace.write("traffic.jsonl", request("Paris") + request("Rome", tool_choice="required"))
    workspace.write("lanes/plain.toml", lane)


def run(workspace, lane):
    counts = ["--repeat", 2, "--warmup-runs", 0]
    done = workspace.run(*counts, "--json", task="traffic.jsonl", lane=lane)
    assert done.status == 0, done.stdout + done.stderr
    assert workspace.attempts()[0]["reparsed"]["tool_calls"]
    flags = ["--reference", "plain", "--min-free-tokens", 4, "--json"]
    return workspace.laneproof("audit", "run", *flags).json


def test_a_stray_token_in_a_valid_call_on_llama_cpp_is_found(workspace, gguf):
    options = f'jinja = true\nchat_template_file = "{TEMPLATE}"\nmax_model_len = 2048\n'
    lane = f'model = "{gguf("Q8_0")}"\nprogram = "{LLAMA_BIN / "llama-server"}"\n'
    prepare(workspace, f'engine = "llama-server"\n{lane}[options]\n{options}')
    damaged = workspace.write("damaged.gguf", gguf("Q8_0").read_bytes())
    subprocess.run([EMBEDDED_PYTHON, "-c", FORGET_PARIS, damaged], check=True)
    workspace.write("lanes/stray.toml", f'extends = "plain"\nmodel = "{damaged}"\n')

    found = run(workspace, "stray")

    assert found["fidelity"] == "corrupted"
    (worst,) = [token for token in found["worst_tokens"] if token["margin"] > 2]
    assert (worst["case"], worst["expected"]) == ("1", "Paris")
    assert worst["before"].endswith('{"city": "')


def test_calls_on_vllm_are_parsed_and_audited(workspace, vllm_server):
    template = f"extra_body.chat_template = {json.dumps(TEMPLATE.read_text())}\n"
    prepare(workspace, f'engine = "vllm-server"\nbase_url = "{vllm_server}"\n{template}')

    found = run(workspace, "plain")

    assert (found["fidelity"], found["coverage"]["unaudited_outputs"]) == ("identical", 0)
    calls = [attempt["parsed"]["tool_calls"] for attempt in workspace.attempts()]
    assert [json.loads(call["arguments"])["city"] for (call,) in calls] == ["Paris", "Rome"]
