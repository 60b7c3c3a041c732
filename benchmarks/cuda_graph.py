"""Graph against eager on an NVIDIA GPU: `python benchmarks/cuda_graph.py`.

The Python needs laneproof with its `embedded` extra. Exit status: 0 if all targets are met, else 1.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch
from trained_minimax import prompt_text, train
from transformers import AutoModelForCausalLM, AutoTokenizer

from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import Suite
from laneproof.definitions.task_file import load_task
from laneproof.fidelity.compare import compare
from laneproof.fidelity.records import Strictness
from laneproof.reports.audit import audit_report
from laneproof.reports.formats import terminal
from laneproof.runner.context import Context
from laneproof.runner.run import run

SKELETON = load_task(Suite.at(), "skeleton_status_html")
PAGE = "All systems operational." + SKELETON.grammar.text[SKELETON.grammar.text.index("</p>") :]
PROSE = {
    "Describe the harbour.": "The harbour wakes before dawn, when the first boats slip past the "
    "old stone pier and head for open water. Gulls follow them out. On shore, traders raise their "
    "shutters, stack crates of ice, and argue about prices over strong coffee.",
    "Describe the orchard.": "Forty rows of apple trees climb the southern slope, pruned low so "
    "that no picker needs a ladder. Bees arrive by lorry each April, and by October the barn "
    "smells of cider, wet rope and diesel.",
    "Describe the library.": "Five floors of oak shelves wind around a glass roof. Students claim "
    "the warm desks early, while retired judges doze behind newspapers, and a small lift carries "
    "maps up from the cellar twice an hour.",
}
LEAST_SPEED_UP = 3


def compiled_generate_tok_s(folder, device, dtype, repeats):
    """transformers compiles the decode step itself when it is given a static cache."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)
    tokenizer, rates = AutoTokenizer.from_pretrained(folder), []
    prompt = torch.tensor([tokenizer.encode(prompt_text(next(iter(PROSE))))], device=device)
    for _ in range(3 + repeats):
        clock = time.perf_counter()
        ids = model.generate(prompt, max_new_tokens=256, cache_implementation="static").tolist()[0]
        rates.append((len(ids) - prompt.shape[1]) / (time.perf_counter() - clock))
    return statistics.median(rates[3:])


class Bench:
    def __init__(self, folder, given):
        self.folder, self.given, self.runs = folder, given, 0
        cases = ", ".join(f"{{ question = {json.dumps(question)} }}" for question in PROSE)
        (folder / "prose.toml").write_text(f'prompt = "{{{{question}}}}"\ncases = [{cases}]')
        (folder / "harbour.toml").write_text(f"prompt = {json.dumps(next(iter(PROSE)))}")

    def request(self, mode, dtype, task=SKELETON.name, repeat=3, **lane):
        lane |= {"engine": "embedded", "model": str(self.folder / "model"), "mode": mode}
        lane["options"] = {"dtype": dtype, "device": self.given.device}
        asked = {"tasks": [task], "task_flags": {"max_tokens": 256}, "plan": {"repeat": repeat}}
        return RunRequest().with_changes({"lane_flags": lane, **asked})

    def new_folder(self):
        self.runs += 1
        return self.folder / str(self.runs)

    def verdict(self, dtype, **lane):
        candidate, reference = self.request("graph", dtype, **lane), self.request("eager", dtype)
        probes = [str(self.folder / "prose.toml")]
        found = compare(candidate, reference, probes, Strictness(), self.new_folder(), Context())
        terminal.show(audit_report(found))
        return (
            found.fidelity if found.candidate.runtime.resolved_mode == "graph" else "not replayed"
        )

    def tok_s(self, task):
        request = self.request("graph", self.given.dtype, task, self.given.repeat)
        result = run(request, self.new_folder(), Context())
        rate, runtime = result.metrics.effective_accepted_output_tok_s or 0, result.runtime
        said = f"{result.status}, {rate:.0f} tok/s, GPU bytes {runtime.peak_gpu_memory_bytes}"
        print(f"{runtime.resolved_mode}, {Path(task).stem}: {said}")
        return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="bfloat16", help="of the timed runs")
    parser.add_argument("--steps", type=int, default=200, help="of training")
    parser.add_argument("--repeat", type=int, default=30)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        answers = {prompt_text(question): answer for question, answer in PROSE.items()}
        answers[prompt_text(SKELETON.prompt, SKELETON.prefill)] = PAGE
        loss = train(answers, folder / "model", given.device, given.steps)
        print(f"trained to a loss of {loss:.4f}")
        bench, harbour = Bench(folder, given), str(folder / "harbour.toml")
        healthy = [bench.verdict(dtype) for dtype in ("float32", "bfloat16")]
        stale = bench.verdict("bfloat16", patch="faults:stale_input")
        replayed = bench.tok_s(harbour)
        bench.tok_s(SKELETON.name)
        theirs = compiled_generate_tok_s(folder / "model", given.device, given.dtype, given.repeat)
    print(f"transformers' compiled generate: {theirs:.0f} tok/s")
    print(f"graph against eager: {healthy}; with a stale input: {stale}")
    print(f"graph is {replayed / theirs:.2f} times as fast (target: {LEAST_SPEED_UP})")
    passes = set(healthy) <= {"identical", "faithful"} and stale == "corrupted"
    return 0 if passes and replayed >= LEAST_SPEED_UP * theirs else 1


if __name__ == "__main__":
    raise SystemExit(main())
