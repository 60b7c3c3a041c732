"""The `vllm` engine, on real vLLM."""

import json

from support.engines import ROOT, VLLM, VLLM_PYTHON
from support.workspace import LAB_COMMAND


def test_compiled_is_faithful_to_eager_and_a_cpu_is_not_said_to_replay_graphs(workspace):
    lanes = ["small-vllm", "small-vllm", "--mode", "graph", "--reference-mode", "eager"]
    tasks = ["--task", "port_json", "--repeat", 1, "--probe", "fidelity_short", "--max-tokens", 24]

    done = workspace.laneproof("compare", *lanes, "--python", VLLM_PYTHON, *tasks, "--json")

    assert done.status == 0, done.stdout + done.stderr
    runtime = done.json["candidate"]["runtime"]
    assert (runtime["requested_mode"], runtime["resolved_mode"]) == ("graph", "cudagraph_none")
    assert done.json["settings_differences"]["mode"] == ["cudagraph_none", "eager"]
    assert "graphs" not in done.json["settings_differences"]
    assert done.json["noise_floor"]["precision"] == "float32"
    assert done.json["coverage"]["tokens_with_logprobs"] > 150


def test_the_labs_command_runs_and_a_planted_fault_is_caught(workspace, vllm_server):
    workspace.write(
        "faulty.toml",
        f'extends = "small-vllm"\nenv.PYTHONPATH = {json.dumps(str(ROOT / "lanes/patches"))}\n'
        'options.logits_processors = ["vllm_faults:RunnerUp"]',
    )
    changes = ["--lane", "faulty.toml", "--mode", "eager", "--repeat", 2, "--logprobs"]
    changes += ["--retry-until-pass", 1, "--run-dir", "run"]
    ran = workspace.laneproof("run", *VLLM, *LAB_COMMAND, *changes, "--json")
    assert ran.json["metrics"]["cache"] == "warm", ran.stdout + ran.stderr

    reference = ["--reference", "vllm-server", "--base-url", vllm_server]
    done = workspace.laneproof("audit", "run", *reference, "--json")

    assert (done.status, done.json["fidelity"]) == (1, "corrupted"), done.stdout + done.stderr
    assert [reason["code"] for reason in done.json["reasons"]] == ["self_gap", "margin"]
    assert done.json["noise_floor"]["reference_signals"]["difference"] < 0.02


def test_a_tiny_minimax_runs_on_two_ranks_and_its_noise_is_rejected(workspace, tiny_minimax):
    workspace.env["VLLM_CPU_OMP_THREADS_BIND"] = "0|1"
    workspace.write("tasks/free.toml", 'prompt = "Describe a harbour."\nmax_tokens = 32')
    lane = [*VLLM, "--model", tiny_minimax, "--mode", "eager", "--dtype", "bfloat16"]
    lane += ["--tensor-parallel-size", 2, "--max-model-len", 1024]
    tasks = ["--task", "skeleton_status_html", "--task", "free", "--repeat", 3, "--concurrency", 2]

    done = workspace.laneproof("run", *lane, *tasks, "--run-dir", "run", "--json")

    assert done.status == 1, done.stdout + done.stderr
    metrics = done.json["metrics"]
    assert (metrics["accepted_outputs"], metrics["rejected_attempts"]) == (0, 6)
    (launch,) = workspace.read_json("run/manifest.json")["launches"]
    assert (launch["engine"]["devices"], launch["concurrency"]) == (["cpu", "cpu"], 2)
    assert not any(attempt["thinking_open"] for attempt in workspace.attempts())
