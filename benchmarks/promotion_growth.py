"""How a promotion's CPU time grows with its cases, under a pass-rate policy.

    python benchmarks/promotion_growth.py [CASES...]

The engine is the one that the tests play in their own process, so all the time is the harness's.
One case in 25 is rejected, which the policy allows.
"""

import sys
import tempfile
import time
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.played import Stage, with_cases
from support.workspace import Workspace


def cpu_s(cases: int) -> float:
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        stage = Stage(Workspace(Path(folder)), patch)
        with_cases(stage, cases, rejected=range(25, cases + 1, 25))
        clock = time.process_time()
        done = stage.promote(policy={"pass_rate": 0.9})
        assert done.passed, done.reasons
        return time.process_time() - clock


def main(*sizes: int) -> None:
    cpu_s(sizes[0])  # pays for the imports
    times = [cpu_s(cases) for cases in sizes]
    for cases, seconds in zip(sizes, times, strict=True):
        print(f"{cases} cases: {seconds:.1f} s, {seconds / times[0]:.1f} times the first")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or (240, 2400)))
