"""The `vllm` engine, on real vLLM."""

from support.engines import VLLM
from support.workspace import LAB_COMMAND


def test_the_labs_command_runs_and_a_cpu_is_not_said_to_replay_graphs(workspace):
    done = workspace.laneproof("run", *VLLM, *LAB_COMMAND, "--repeat", 3, "--json")

    assert done.status == 0, done.stdout + done.stderr
    runtime, metrics = done.json["runtime"], done.json["metrics"]
    assert (runtime["requested_mode"], runtime["resolved_mode"]) == ("graph", "cudagraph_none")
    assert (metrics["accepted_outputs"], metrics["cache"]) == (3, "warm")
    assert len(list((workspace.folder / "OUT/sites").glob("*.html"))) == 3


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
