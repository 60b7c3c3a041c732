"""A sweep on llama.cpp, killed and resumed."""

from support.engines import LLAMA_BIN
from support.workspace import finish, wait_until

LANE = """
engine = "llama-server"
program = "{program}"
model = "{model}"
options = {{ parallel = 1, ctx_size = 1024 }}
"""
PROBE = 'prompt = "Explain why the sea has tides."\nmax_tokens = 24'
SWEEP = """
lane = "small"
probes = ["tides"]
repeat = 1
warmup_runs = 0
relaunches = 0
matrix.shapes = ["64x12"]

[variants]
plain.context = 256
kv8 = {{ options.cache_type_k = "q8_0", context = 512 }}
unfused = {{ options = {{ cache_type_v = "q8_0", flash_attn = "off" }} }}
coarse.model = "{coarse}"
"""


def test_a_killed_sweep_over_weights_kv_type_and_context_ends_in_one_table(workspace, gguf):
    lane = LANE.format(program=LLAMA_BIN / "llama-server", model=gguf("Q8_0"))
    workspace.write("lanes/small.toml", lane)
    workspace.write("tasks/tides.toml", PROBE)
    workspace.write("kv.toml", SWEEP.format(coarse=gguf("Q4_0")))
    process = workspace.start("sweep", "kv.toml", "--run-dir", "out")
    wait_until((workspace.folder / "out/lane-02/round-1/001/engine.log").exists, seconds=100)
    process.kill()
    finish(process)

    done = workspace.laneproof("sweep", "--resume", "out", "--json")

    assert done.status == 0, done.stdout + done.stderr
    *clean, coarse, unfused = done.json["cells"]
    assert {cell["name"] for cell in clean} == {"plain", "kv8"}
    assert (coarse["name"], coarse["rank"], coarse["fidelity"]) == ("coarse", 3, "drifted")
    assert [cell["name"] for cell in clean if cell["on_trust"]] == ["plain"]
    assert unfused["mark"] == "blocked"
    assert "requires flash_attn" in unfused["blocked"]["log"][0]
    launches = [len([*lane.glob("*/*")]) for lane in sorted(workspace.folder.glob("out/lane-*"))]
    assert launches == [1, 2, 1, 1]
    for cell, context in zip(sorted(clean, key=lambda c: c["lane"]), [256, 512], strict=True):
        (folder,) = cell["measures"][0]["run_dirs"]
        (attempt,) = workspace.attempts(folder)
        assert (attempt["prompt_tokens"], attempt["generated_tokens"]) == (64, 12)
        (launch,) = workspace.read_json(f"{folder}/manifest.json")["launches"]
        assert launch["engine"]["context_length"] == context
