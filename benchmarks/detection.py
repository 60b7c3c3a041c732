"""What the gate catches and what it lets through: `python benchmarks/detection.py MODEL FOLDER`.

Each candidate runs, one launch of the reference scores them all, its controls measure the noise,
and a Markdown table follows. Run it again on the same FOLDER to go on where it stopped.

`dense` needs the environments of `make test-engines`. `moe` needs FOLDER/moe.gguf, which is
granite-3.1-1b-a400m-instruct in Q4_K_M. `deep` needs a GPU, and deep_minimax.py run on FOLDER.
"""

import argparse
import math
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from detection_lanes import MODELS, ROOT, SMALL_MODEL

from laneproof.definitions.request import resolve
from laneproof.fidelity.audit import assess_stored, evidence_of
from laneproof.fidelity.controls import launch_controls, measure_noise
from laneproof.fidelity.pairing import first_parting
from laneproof.fidelity.records import Strictness
from laneproof.fidelity.tokens import compare_tokens
from laneproof.records.store import StoredRun
from laneproof.runner.context import Context
from laneproof.runner.launch import launched
from laneproof.runner.setup import Setup

CLIPPED_MARGIN = 10


def write_ggufs(folder):
    f16 = folder / "F16.gguf"
    if not f16.exists():
        writer = [ROOT / ".venv-embedded/bin/python", ROOT / "tests/support/write_gguf.py"]
        subprocess.run([*writer, SMALL_MODEL, f16], check=True)
    for kind in ("Q8_0", "Q4_0"):
        if not (path := folder / f"{kind}.gguf").exists():
            quantize = [ROOT / ".venv-llama/bin/llama-quantize", f16, path, kind]
            subprocess.run(quantize, check=True, capture_output=True)


def run_into(folder, request, audited=()):
    shutil.rmtree(folder, ignore_errors=True)
    request, own = request.in_its_suite(), StoredRun(folder)

    def verdict(run):
        return assess_stored(run, [own], Strictness())

    setup = Setup(request, resolve(request), is_scoring=bool(audited))
    with launched(setup, folder, Context()) as launch:
        launch.start()
        launch.run()
        if audited:
            launch.score([own, *audited])
            for run in audited:  # as compare would
                measure_noise(launch, [run], lambda run=run: [verdict(run)])
    if audited:
        launch_controls(launch, audited, lambda: [*map(verdict, audited)], Context())
    error = launch.record.error
    print(f"{folder.name}: {error.message if error else 'done'}", flush=True)


def gather(references, cells, folder, at_once):
    owed = [cell for cell in cells if not (folder / cell.name / "result.json").exists()]
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(lambda cell: run_into(folder / cell.name, cell.request), owed))
        jobs = [
            pool.submit(run_into, folder / f"reference-{name}", request, runs)
            for name, request in references.items()
            if (runs := [StoredRun(folder / c.name) for c in cells if c.reference == name])
        ]
        for job in jobs:
            job.result()


def statistics_of(run, reference):
    """Those of two published tests, each of which needs a threshold."""
    scores = {scored.key: scored for scored in reference.scores()}
    tokens = compare_tokens([evidence_of(run)], scores, {}).tokens
    margins = [min(token.margin, CLIPPED_MARGIN) for token in tokens if token.role == "free"]
    ratios = [t.logprob - t.own_logprob for t in tokens if t.difference is not None]
    return {
        "mean margin": fmean(margins or [math.inf]),
        "KL": fmean([math.expm1(ratio) - ratio for ratio in ratios] or [math.inf]),
    }


def refusals(run, reference):
    """Our own verdict, and whether each method that needs no threshold refuses the lane."""
    found = assess_stored(run, [reference], Strictness())
    ours, theirs = evidence_of(run), evidence_of(reference)
    hashes = found.hash_agreement["tokens"]
    return found, {
        "laneproof": found.fidelity in ("drifted", "corrupted"),
        "validators": any(
            codes - rejected_for(theirs)[request] for request, codes in rejected_for(ours).items()
        ),
        "hashes": hashes.equal < hashes.compared,
        "top 5": leaves_top_5(ours, theirs, reference),
    }


def rejected_for(run):
    """The small model fails checks by itself, so only a code that the reference lacks counts."""
    codes = defaultdict(set)
    for row, request in zip(run.rows, run.requests, strict=True):
        codes[request] |= {failure.code for failure in row.failures} - {"truncated"}
    return codes


def leaves_top_5(ours, theirs, reference):
    scores = {scored.key: scored for scored in reference.scores()}
    for identity, output in ours.outputs.items():
        alone = type(ours)(ours.run_dir, ours.manifest, outputs={identity: output})
        parting = None if output.grammar else first_parting(alone, theirs)
        if parting and len(scores[output.key].tokens[parting[2]].likelier) >= 5:
            return True
    return False


def times_the_noise(found):
    floor = found.noise_floor
    levels = [control.level for control in floor.controls if not control.left_out]
    noise = max(levels, default=floor.reference_level)
    return f"{floor.lane_level / noise:.3g}" if floor.lane_level and noise else "-"


def show_table(cells, folder):
    """A published test gets its best threshold: just above every healthy lane of its precision."""
    trials, thresholds = [], defaultdict(float)
    for cell in cells:
        runs = StoredRun(folder / cell.name), StoredRun(folder / f"reference-{cell.reference}")
        found, refused = refusals(*runs)
        kind, values = (cell.reference, found.noise_floor.precision), statistics_of(*runs)
        trials.append((cell, found, refused, kind, values))
        for test, value in values.items() if cell.is_healthy else ():
            thresholds[kind, test] = max(thresholds[kind, test], value)
    rows = defaultdict(list)
    for cell, found, refused, kind, values in trials:
        refused |= {test: value > thresholds[kind, test] for test, value in values.items()}
        rows[f"{cell.row}{' (healthy)' * cell.is_healthy}"].append((found, refused))
    methods = list(trials[0][2])
    heads = ["Lane", "Verdicts", "Times the noise", "Worst margin", *methods]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    for row, own in rows.items():
        verdicts = ", ".join(f"{n} {v}" for v, n in Counter(f.fidelity for f, _ in own).items())
        levels = " / ".join(times_the_noise(found) for found, _ in own)
        margins = " / ".join(f"{found.signals['margin'] or 0:.2g}" for found, _ in own)
        refused = [str(sum(by[method] for _, by in own)) for method in methods]
        print("|", " | ".join([row, verdicts, levels, margins, *refused]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="of the faults")
    parser.add_argument("--llama-server", default=ROOT / ".venv-llama/bin/llama-server")
    parser.add_argument("--jobs", type=int, default=2, help="lanes at once, of one thread each")
    parser.add_argument("--table", action="store_true", help="only judge what FOLDER holds")
    parser.add_argument("--only", default="", help="the lanes whose names match this")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    references, cells = MODELS[given.model](given)
    cells = [cell for cell in cells if re.search(given.only, cell.name)]
    if not given.table:
        if given.model == "dense":
            write_ggufs(given.folder)
        gather(references, cells, given.folder, given.jobs)
    show_table(cells, given.folder)


if __name__ == "__main__":
    main()
