"""Whole campaigns under the default policy, on real engines: what each lane gets, and how soon.

    python benchmarks/promotion.py FOLDER Q8_0.gguf [CASE...]

It uses the environments that `make test-engines` sets up, and keeps the campaigns in FOLDER.
LLAMA_BIN names the folder of another build of llama.cpp.
"""

import os
import shutil
import sys
import time
from pathlib import Path

import laneproof
from laneproof.fidelity.kept import KEPT

ROOT = Path(__file__).parents[1]
TASK = "skeleton_status_html"


def cases(gguf: Path) -> dict[str, tuple[str, dict, dict]]:
    """Each is a built-in lane, with the changes that make the candidate and the reference of it."""

    def llama(**options: object) -> dict:
        plain = {"cache_type_k": "f16", "cache_type_v": "f16", "flash_attn": "off"}
        program = Path(os.environ.get("LLAMA_BIN", ROOT / ".venv-llama/bin"), "llama-server")
        return {"model": gguf, "program": program, "options": plain | options}

    embedded = {"python": ROOT / ".venv-embedded/bin/python"}
    vllm = {"python": ROOT / ".venv-vllm/bin/python"}
    return {
        "healthy": ("llama-server", llama(flash_attn="on"), llama()),
        "with-baseline": ("llama-server", llama(flash_attn="on"), llama()),
        "gross": ("llama-server", llama(rope_freq_base=10), llama()),
        "own-reference": ("llama-server", llama(dtype="float16"), llama()),
        "every-89th": (
            "small-embedded",
            embedded | {"patch": "faults:every_89th_request"},
            embedded,
        ),
        "stable-and-wrong": (
            "small-embedded",
            embedded | {"patch": "faults:stale_input", "env": {"FAULT_STEP": "3"}},
            embedded,
        ),
        "bfloat16": ("small-embedded", embedded | {"options": {"dtype": "bfloat16"}}, embedded),
        "graph-off": ("small-vllm", vllm | {"mode": "graph"}, vllm | {"mode": "eager"}),
        "healthy-vllm": ("small-vllm", vllm | {"mode": "cudagraph_none"}, vllm | {"mode": "eager"}),
    }


def main(folder: str, gguf: str, *chosen: str) -> None:
    known = cases(Path(gguf))
    for name in chosen or known:
        lane, ours, theirs = known[name]
        shutil.rmtree(KEPT, ignore_errors=True)  # each is timed as a first campaign
        reference, clock = lane, time.perf_counter()
        if name == "with-baseline":
            reference = str(Path(folder, "baseline"))
            if not Path(reference).exists():
                laneproof.baseline(lane, reference, TASK, lane_changes=theirs)
            theirs, clock = {}, time.perf_counter()
        done = laneproof.promote(
            lane,
            reference,
            TASK,
            lane_changes=ours,
            reference_changes=theirs,
            run_dir=Path(folder, name),
            ledger=Path(folder, "ledger"),
        )
        seconds = time.perf_counter() - clock
        print(f"{name}: {done.decision} after {done.launches} launches and {seconds:.0f} s")
        print(f"  covers {done.coverage}" * bool(done.coverage))
        for note in [*done.reasons, *done.notes]:
            print(f"  {note.code}: {note.message}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
