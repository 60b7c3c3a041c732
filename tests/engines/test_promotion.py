"""Campaigns on a real engine, with fewer requests than the default policy's."""

import pytest

from support.engines import LLAMA_BIN

POLICY = "repeat = 3\nprobes = { requests = 8, max_tokens = 16, long = [] }\nscenarios = false"


@pytest.mark.parametrize(
    ("option", "decision"), [('flash_attn = "on"', "promoted"), ("rope_freq_base = 10", "refused")]
)
def test_llama_cpp_is_promoted_only_when_it_is_healthy(workspace, gguf, option, decision):
    program = LLAMA_BIN / "llama-server"
    plain = f'engine = "llama-server"\nprogram = "{program}"\nmodel = "{gguf("Q8_0")}"'
    workspace.write("lanes/plain.toml", f'{plain}\n[options]\nflash_attn = "off"')
    workspace.write("lanes/tuned.toml", f'extends = "plain"\n[options]\n{option}')
    workspace.write("policy.toml", POLICY)

    done = workspace.laneproof(
        "promote", "tuned", "--reference", "plain", "--policy", "policy.toml", "--json"
    )

    assert done.json["decision"] == decision, done.stdout + done.stderr
    assert bool(done.json["corrupted_tasks"]) == (decision == "refused")
    assert workspace.laneproof("status", "--verify").status == 0
