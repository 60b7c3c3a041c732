"""What the gate catches and what it lets through: `python benchmarks/detection.py FOLDER`.

Each candidate runs on the real small model, one launch of the reference scores them all, and a
Markdown table follows. Run it again on the same FOLDER to go on where it stopped. It needs the
environments of `make test-engines`, and 40 minutes on two cores.
"""

import argparse
import contextlib
import shutil
import subprocess
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from detection_lanes import ROOT, SMALL_MODEL, candidates, references

from laneproof.definitions.request import resolve
from laneproof.fidelity.audit import assess_stored, evidence_of
from laneproof.fidelity.pairing import first_parting
from laneproof.fidelity.records import Strictness
from laneproof.records.store import StoredRun
from laneproof.runner.context import Context
from laneproof.runner.launch import launched
from laneproof.runner.setup import Setup


def write_ggufs(folder):
    f16 = folder / "F16.gguf"
    if not f16.exists():
        writer = [ROOT / ".venv-embedded/bin/python", ROOT / "tests/support/write_gguf.py"]
        subprocess.run([*writer, SMALL_MODEL, f16], check=True)
    for kind in ("Q8_0", "Q4_0"):
        if not (path := folder / f"{kind}.gguf").exists():
            quantize = [ROOT / ".venv-llama/bin/llama-quantize", f16, path, kind]
            subprocess.run(quantize, check=True, capture_output=True)


def run_into(folder, request, scoring=()):
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)
    request = request.in_its_suite()
    with launched(Setup(request, resolve(request)), folder, Context()) as launch:
        launch.start()
        launch.run()
        launch.score(scoring)
    error = launch.record.error
    print(f"{folder.name}: {error.message if error else 'done'}", flush=True)


def run_reference(folder, request, runs):
    run_into(folder, request, [*runs, StoredRun(folder)])


def gather(cells, folder, at_once):
    write_ggufs(folder)
    owed = [cell for cell in cells if not (folder / cell.name / "result.json").exists()]
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(lambda cell: run_into(folder / cell.name, cell.request), owed))
        jobs = [
            pool.submit(run_reference, folder / f"reference-{name}", request, runs)
            for name, request in references().items()
            if (runs := [StoredRun(folder / c.name) for c in cells if c.reference == name])
        ]
        for job in jobs:
            job.result()


def refusals(run, reference):
    """Whether each method refuses the lane, and our own verdict."""
    found = assess_stored(run, [reference], Strictness())
    ours, theirs = evidence_of(run), evidence_of(reference)
    hashes = found.hash_agreement["tokens"]
    return found, {
        "laneproof": found.fidelity in ("drifted", "corrupted"),
        "validators alone": any(
            codes - rejected_for(theirs)[request] for request, codes in rejected_for(ours).items()
        ),
        "equal hashes": hashes.equal < hashes.compared,
        "top 5 at the first divergence": leaves_top_5(ours, theirs, reference),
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


def figure(level):
    return "-" if level is None else f"{level:.2g}"


def show_table(cells, folder):
    rows = defaultdict(list)
    for cell in cells:
        reference = StoredRun(folder / f"reference-{cell.reference}")
        rows[cell.row].append(refusals(StoredRun(folder / cell.name), reference))
    methods = list(next(iter(rows.values()))[0][1])
    heads = ["Lane", "Verdicts", "Worst margin", "Mean difference", *methods]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    for row, trials in rows.items():
        verdicts = ", ".join(f"{n} {v}" for v, n in Counter(f.fidelity for f, _ in trials).items())
        levels = [
            " / ".join(figure(found.signals[signal]) for found, _ in trials)
            for signal in ("margin", "mean_difference")
        ]
        refused = [f"{sum(by[m] for _, by in trials)}/{len(trials)}" for m in methods]
        print("|", " | ".join([row, verdicts, *levels, *refused]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--jobs", type=int, default=2, help="lanes at once, of one thread each")
    parser.add_argument("--table", action="store_true", help="only judge what FOLDER holds")
    parser.add_argument("--only", default="", help="the lanes whose names hold this")
    given = parser.parse_args()
    folder = given.folder
    folder.mkdir(parents=True, exist_ok=True)
    cells = [cell for cell in candidates(folder) if given.only in cell.name]
    if not given.table:
        gather(cells, folder, given.jobs)
    show_table(cells, folder)


if __name__ == "__main__":
    main()
