"""Audits on real engines: healthy lanes pass, and planted faults do not."""

import pytest

from support.engines import EMBEDDED, EMBEDDED_PYTHON, LLAMA_BIN


def write_llama_lane(workspace, name, model):
    program = LLAMA_BIN / "llama-server"
    text = f'engine = "llama-server"\nprogram = "{program}"\nmodel = "{model}"'
    workspace.write(f"lanes/{name}.toml", text)


def test_a_page_that_passes_every_check_is_refused_for_its_tokens(workspace):
    task = ["--task", "skeleton_status_html", "--repeat", 1, "--warmup-runs", 0]
    lane = [*EMBEDDED, "--lane", "small-corrupted"]
    assert workspace.laneproof("run", *lane, *task, "--run-dir", "run").status == 0

    reference = ["--reference", "small-embedded", "--python", EMBEDDED_PYTHON]
    done = workspace.laneproof("audit", "run", *reference, "--json")

    assert (done.status, done.json["fidelity"]) == (1, "corrupted"), done.stdout + done.stderr
    assert done.json["worst_tokens"][0]["index"] == 3
    assert done.json["coverage"]["forced_share"] > 0.7


@pytest.mark.parametrize(("kind", "status"), [("Q8_0", 0), ("Q4_0", 1)])
def test_llama_cpp_as_a_reference_tells_fine_from_coarse(workspace, gguf, kind, status):
    write_llama_lane(workspace, "small", gguf(kind))
    write_llama_lane(workspace, "plain", gguf("Q8_0"))
    in_pieces = 'prompt = "Smile: 😀😀😀"\nprompt_format = "raw"\nstop = ["😀"]'
    workspace.write("tasks/smile.toml", in_pieces)
    tasks = ["--task", "port_json", "--task", "smile", "--repeat", 1, "--concurrency", 4]
    probes = ["--probe", "fidelity_short", "--max-tokens", 16]

    done = workspace.laneproof("compare", "small", "plain", *tasks, *probes, "--json")

    assert done.status == status, done.stdout + done.stderr
    assert done.json["fidelity"] in (["identical", "faithful"], ["drifted"])[status]
    assert done.json["coverage"]["unaudited_outputs"] == 0
