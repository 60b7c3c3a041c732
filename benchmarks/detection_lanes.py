"""The lanes that detection.py puts through the gate."""

from dataclasses import dataclass
from pathlib import Path

from laneproof.definitions.request import RunRequest

ROOT = Path(__file__).parents[1]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEEDS = (1, 2, 3)
PROBE, SMALL_PROBE, LONG_PROBE, BRIEF_PROBE = (
    str(Path(__file__).with_name("detection_tasks") / f"{name}.toml")
    for name in ("varied", "few", "padded", "brief")
)
CONSTRAINED = ["skeleton_status_html", "port_json"]
REPEATS = {
    "varied": 6,
    "few": 3,
    "padded": 1,
    "brief": 42,
    "skeleton_status_html": 1,
    "port_json": 1,
}
GROSS = ["stray_token", "stale_logits", "stale_input", "foreign_state", "nan", "token_zero"]
SUBTLE = ["runner_up", "scaled_kv", "zeroed_kv", "weak_mlp", "partial_all_reduce"]
OTHER_STRENGTHS = [("weak_mlp", 0.1), ("scaled_kv", 0.5)]


@dataclass(frozen=True)
class Cell:
    row: str
    request: RunRequest
    seed: int = 0
    reference: str = "float32"

    @property
    def name(self):
        return f"{self.row} {self.seed}".replace(",", "").replace(" ", "-")


def request(lane, flags, tasks, **plan):
    plan |= {"warmup_runs": 0, "repeats_of": REPEATS, "logprobs": True}
    return RunRequest().with_changes(
        {"lane": lane, "lane_flags": flags, "tasks": tasks, "plan": plan}
    )


def embedded(tasks, flags=None, **options):
    python = {"python": str(ROOT / ".venv-embedded/bin/python")}
    flags = python | {"options": {"threads": 1, **options}} | (flags or {})
    return request("small-embedded", flags, tasks)


def vllm(lane, tasks, **plan):
    flags = {"python": str(ROOT / ".venv-vllm/bin/python"), "mode": "eager"}
    return request(lane, flags | {"options": {"enable_prefix_caching": True}}, tasks, **plan)


def llama(gguf, tasks, **plan):
    flags = {"engine": "llama-server", "model": str(gguf), "options": {"threads": 1}}
    return request(
        None, flags | {"program": str(ROOT / ".venv-llama/bin/llama-server")}, tasks, **plan
    )


def faulty(fault, dtype, seed, tasks=(PROBE,), strength=None):
    env = {"FAULT_SEED": str(seed)} | ({"FAULT_STRENGTH": str(strength)} if strength else {})
    row = f"{fault}{f' at {strength}' if strength else ''}, {dtype}"
    flags = {"patch": f"faults:{fault}", "env": env}
    return Cell(row, embedded([*tasks], flags, dtype=dtype), seed)


def references():
    every_task = embedded([PROBE, SMALL_PROBE, LONG_PROBE, BRIEF_PROBE, *CONSTRAINED])
    return {
        "float32": every_task.with_changes({"plan": {"repeats_of": {"brief": 1}}}),
        "bfloat16": embedded([PROBE], dtype="bfloat16"),
    }


def candidates(folder):
    tasks, other_kernel = [PROBE, *CONSTRAINED], {"attn_implementation": "eager"}
    yield Cell("relaunch", embedded(tasks))
    yield Cell("another attention kernel", embedded(tasks, **other_kernel))
    yield Cell("bfloat16", embedded(tasks, dtype="bfloat16"))
    both = embedded([PROBE], dtype="bfloat16", **other_kernel)
    yield Cell("another kernel, bfloat16 against bfloat16", both, reference="bfloat16")
    yield Cell("llama.cpp f16", llama(folder / "F16.gguf", tasks))
    yield Cell("llama.cpp Q8_0", llama(folder / "Q8_0.gguf", tasks))
    yield Cell("llama.cpp Q8_0, 4 in flight", llama(folder / "Q8_0.gguf", tasks, concurrency=4))
    yield Cell("compiled", embedded(tasks, {"mode": "cudagraph_none"}))
    yield Cell("vLLM", vllm("small-vllm", tasks))
    yield Cell("vLLM server, 4 in flight", vllm("vllm-server", tasks, concurrency=4))
    yield Cell("llama.cpp Q4_0", llama(folder / "Q4_0.gguf", tasks))
    for seed in SEEDS:
        for fault in GROSS + SUBTLE:
            probe = SMALL_PROBE if fault in GROSS else PROBE
            yield from (faulty(fault, dtype, seed, [probe]) for dtype in ("float32", "bfloat16"))
        weak = faulty("weak_mlp", "bfloat16", seed)
        yield Cell(f"{weak.row} against bfloat16", weak.request, seed, "bfloat16")
        for fault, strength in OTHER_STRENGTHS:
            yield faulty(fault, "bfloat16", seed, strength=strength)
        yield faulty("long_context", "bfloat16", seed, [LONG_PROBE])
        yield faulty("every_89th_request", "bfloat16", seed, [BRIEF_PROBE])
