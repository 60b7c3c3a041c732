"""The lanes that detection.py puts through the gate, for each of its three models."""

import sys
from dataclasses import dataclass
from pathlib import Path

from laneproof.definitions.request import RunRequest

ROOT = Path(__file__).parents[1]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROBE, SMALL_PROBE, LONG_PROBE, BRIEF_PROBE, MORE_PROBES = (
    str(Path(__file__).with_name("detection_tasks") / f"{name}.toml")
    for name in ("varied", "few", "padded", "brief", "more")
)
REPEATS = {"varied": 6, "few": 3, "padded": 1, "brief": 42, "more": 8, "code": 16}
GROSS = ["stray_token", "stale_logits", "stale_input", "foreign_state", "nan", "token_zero"]
SUBTLE = ["scaled_kv", "zeroed_kv", "weak_mlp", "partial_all_reduce"]
OF_EXPERTS = ["dead_experts", "too_few_experts", "misrouted"]


@dataclass(frozen=True)
class Cell:
    row: str
    request: RunRequest
    is_healthy: bool = False
    seed: int = 0
    reference: str = "plain"

    @property
    def name(self):
        return f"{self.row} {self.seed}".replace(",", "").replace(" ", "-")


def request(flags, tasks, lane=None, **plan):
    plan |= {"warmup_runs": 0, "repeats_of": REPEATS, "logprobs": True}
    asked = {"lane": lane, "lane_flags": flags, "tasks": tasks, "plan": plan}
    return RunRequest().with_changes(asked)


def changed(base, tasks=None, **flags):
    return base.with_changes({"lane_flags": flags} | ({"tasks": tasks} if tasks else {}))


def planted(base, fault, seed, said="", tasks=None, **more):
    lane = changed(base, tasks, patch=f"faults:{fault}", env={"FAULT_SEED": str(seed)})
    return Cell(f"{fault}{said}", lane, seed=seed, **more)


def llama(given, gguf, tasks, **options):
    flags = {"engine": "llama-server", "model": str(gguf), "program": str(given.llama_server)}
    return request(flags | {"options": {"threads": 1, "ctx_size": 4096, **options}}, tasks)


def dense(given):
    python = str(ROOT / ".venv-embedded/bin/python")
    exact = request({"python": python, "options": {"threads": 1}}, [PROBE], "small-embedded")
    coarse, kernel = changed(exact, options={"dtype": "bfloat16"}), {"attn_implementation": "eager"}
    vllm = {"python": str(ROOT / ".venv-vllm/bin/python"), "mode": "eager"}
    healthy = {
        "another attention kernel": changed(exact, options=kernel),
        "bfloat16": coarse,
        "vLLM": request(vllm, [PROBE], "small-vllm"),
        "llama.cpp F16": llama(given, given.folder / "F16.gguf", [PROBE]),
        "llama.cpp Q8_0": llama(given, given.folder / "Q8_0.gguf", [PROBE]),
    }
    healthy["llama.cpp Q8_0, 4 in flight"] = healthy["llama.cpp Q8_0"].with_changes(
        {"plan": {"concurrency": 4}}
    )
    cells = [Cell(row, lane, is_healthy=True) for row, lane in healthy.items()]
    alike, seed = ", bfloat16 against bfloat16", given.seeds[0]
    cells.append(Cell(f"another kernel{alike}", changed(coarse, options=kernel), True, 0, "coarse"))
    cells.append(Cell("llama.cpp Q4_0", llama(given, given.folder / "Q4_0.gguf", [PROBE])))
    for fault in [*GROSS, "runner_up"]:
        cells.append(planted(coarse, fault, seed, ", bfloat16", [SMALL_PROBE]))
    cells.append(planted(coarse, "long_context", seed, ", bfloat16", [LONG_PROBE]))
    cells.append(planted(coarse, "every_89th_request", seed, ", bfloat16", [BRIEF_PROBE]))
    cells.append(planted(coarse, "shifted_position", seed, ", bfloat16"))
    for seed in given.seeds:
        cells += (planted(exact, fault, seed, ", float32") for fault in SUBTLE)
        cells += (planted(coarse, fault, seed, ", bfloat16") for fault in SUBTLE[2:])
        cells.append(planted(coarse, "weak_mlp", seed, alike, reference="coarse"))
    cells.append(planted(coarse, "scaled_kv", seed, alike, reference="coarse"))
    return {"plain": changed(exact, [PROBE, SMALL_PROBE, LONG_PROBE]), "coarse": coarse}, cells


def moe(given):
    """No healthy lane is one of the engine's controls, or a control is left out for it."""
    plain = llama(given, given.folder / "moe.gguf", [MORE_PROBES], flash_attn="off")
    healthy = {
        "flash attention": {"flash_attn": "on"},
        "KV cache in f32": {"cache_type_k": "f32", "cache_type_v": "f32"},
        "KV cache in bf16": {"cache_type_k": "bf16", "cache_type_v": "bf16"},
        "weights not repacked": {"repack": False},
        "flash attention, batches of 16": {"flash_attn": "on", "ubatch_size": 16},
    }
    faulty = {
        "7 experts for 8": {"override_kv": "granitemoe.expert_used_count=int:7"},
        "RoPE base 1.0M for 1.5M": {"rope_freq_base": 1_000_000},
    }
    lanes = (healthy | faulty).items()
    cells = [Cell(row, changed(plain, options=options), row in healthy) for row, options in lanes]
    return {"plain": plain}, cells


def deep(given):
    flags = {"engine": "embedded", "model": str(given.folder / "model"), "python": sys.executable}
    flags["options"] = {"dtype": "bfloat16", "threads": 1}
    plain = request(flags, [str(given.folder / "code.toml")])
    kernel, uncompiled = {"attn_implementation": "eager"}, {"TORCHDYNAMO_DISABLE": "1"}
    healthy = {
        "another attention kernel": changed(plain, options=kernel),
        "graph": changed(plain, mode="graph", env=uncompiled),
        "graph, another kernel": changed(plain, mode="graph", env=uncompiled, options=kernel),
        "graph, compiled": changed(plain, mode="graph"),
    }
    cells = [Cell(row, lane, is_healthy=True) for row, lane in healthy.items()]
    cells += (planted(plain, "weak_mlp", seed) for seed in given.seeds)
    others = [*OF_EXPERTS, "shifted_position", "stale_input", "scaled_kv"]
    cells += (planted(plain, fault, given.seeds[0]) for fault in others)
    return {"plain": plain}, cells


MODELS = {"dense": dense, "moe": moe, "deep": deep}
