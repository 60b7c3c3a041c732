"""How long the grammar commands take from the shell, start-up included.

python benchmarks/grammar_speed.py [SCHEMA...]

Fails if a command on the lab's regexes misses its target, or a schema gives a traceback.
"""

import statistics
import subprocess
import sys
import time

TARGET_S = 2.0
REPEATS = 5
COMMANDS = ["lint regex1", "lint regex2 --max-tokens 96", "diff regex1 regex2"]


def timed(*arguments: str) -> tuple[float, subprocess.CompletedProcess[str]]:
    command = [sys.executable, "-m", "laneproof", "grammar", *arguments]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return time.perf_counter() - started, done


def main(schemas: list[str]) -> bool:
    met = True
    for command in COMMANDS:
        runs = [timed(*command.split()) for _ in range(REPEATS)]
        seconds = statistics.median(elapsed for elapsed, _ in runs)
        print(f"{seconds:5.2f} s  {command}")
        met &= seconds < TARGET_S and not any(done.stderr for _, done in runs)
    for schema in schemas:
        seconds, done = timed("lint", schema)
        print(f"{seconds:5.2f} s  {(done.stdout or done.stderr).splitlines()[0][-90:]}")
        met &= "Traceback" not in done.stderr
    return met


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
