"""How long a page takes to check in the browser, and how many one-token changes to it are caught.

    python benchmarks/pages.py [--changes N] [--seed N] [--rounds N]

The pages are those of tests/samples. An oracle that shares no code with the validators says which
changes break what the prompt asks for. Exit status: 1 if a working page fails, the median check
takes a second or more, or under 90% of the breaking changes fail; else 0.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from playwright.sync_api import sync_playwright

from laneproof.checks.checker_process import CheckerProcess
from laneproof.checks.web.browser import find_browser
from laneproof.definitions.task_file import load_task

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.mutants import mutants, oracle
from support.samples import SAMPLES, SCRIPTED, SUITE, sample_of

MOST_SECONDS, LEAST_CAUGHT = 1.0, 0.9
BREAKING = ("syntax error", "throws", "wrong")
TASKS = {name: load_task(SUITE, name) for name in SCRIPTED}


def is_quick(checker: CheckerProcess, rounds: int) -> bool:
    everything = []
    for name, task in TASKS.items():
        times = []
        for text in SAMPLES[name]["good"] * rounds:
            started = time.perf_counter()
            if failures := checker.check(sample_of(task, text)).failures:
                sys.exit(f"a working page of {name} was rejected: {failures[0].message}")
            times.append(time.perf_counter() - started)
        print(f"{name:22} median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")
        everything += times
    print(f"{'all':22} median {statistics.median(everything):.2f} s")
    return statistics.median(everything) < MOST_SECONDS


def catches_enough(checker: CheckerProcess, count: int, seed: int) -> bool:
    made: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    with sync_playwright() as playwright, ThreadPoolExecutor(1) as meanwhile:
        browser = playwright.chromium.launch(executable_path=find_browser())
        for mutant in mutants(count, seed):
            checked = meanwhile.submit(checker.check, sample_of(TASKS[mutant.task], mutant.text))
            effect, cause = oracle(browser, mutant.task, mutant.style, mutant.text)
            failures = checked.result().failures
            made[effect] += 1
            failed[effect] += bool(failures)
            if bool(failures) != (effect in BREAKING):
                said = f"failed ({failures[0].message})" if failures else f"missed ({cause})"
                print(f"{mutant.task} {mutant.style}: {mutant.change!r}: {said}", flush=True)
    for effect in (*BREAKING, "works"):
        print(f"{effect:13} {made[effect]:4} changes, {failed[effect]:4} failed")
    caught, broken = (sum(counts[effect] for effect in BREAKING) for counts in (failed, made))
    print(f"caught {caught} of {broken} that break the page")
    return caught >= LEAST_CAUGHT * broken


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--changes", type=int, default=200, help="default: 200; 0 for none")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3, help="of timing (default: 3; 0 for none)")
    given = parser.parse_args()
    print(find_browser())
    with CheckerProcess([*TASKS.values()]) as checker:
        checker.check(sample_of(TASKS[SCRIPTED[0]], SAMPLES[SCRIPTED[0]]["good"][0]))  # to warm up
        quick = not given.rounds or is_quick(checker, given.rounds)
        caught = not given.changes or catches_enough(checker, given.changes, given.seed)
    return int(not (quick and caught))


if __name__ == "__main__":
    sys.exit(main())
