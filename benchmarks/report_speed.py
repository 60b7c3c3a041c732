"""The time and memory that `laneproof report` takes over a long run, and the size of its page.

    python benchmarks/report_speed.py [--attempts N] [--rounds N]

The run is a soak of two built-in tasks, with prompts of about 190 tokens and outputs of about 110.
One task repeats a greedy request and now and then varies, the other never repeats a prompt, and 3%
of attempts are rejected. Exit status: 1 if an aim is missed, else 0.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from laneproof.definitions.request import RunRequest, resolve
from laneproof.definitions.task import Task
from laneproof.hashing import sha256_text
from laneproof.records.attempt import Attempt, Prompt
from laneproof.records.manifest import Launch
from laneproof.records.store import ATTEMPTS, MANIFEST
from laneproof.records.validation import Failure, Validation
from laneproof.runner.launch import hardware
from laneproof.runner.setup import Setup

MOST_SECONDS, MOST_MEMORY_MB, MOST_PAGE_MB, MOST_GROWTH = 15, 500, 5, 11
PROMPT_TOKENS, OUTPUT_TOKENS, VOCABULARY = 190, 110, 200_000
REJECTED, VARIED = 0.03, 0.01
CODES = ("truncated", "loop", "malformed_html", "stray_script")


def attempts(tasks: list[Task]) -> Iterator[Attempt]:
    chance, clock, numbers = random.Random(0), time.time(), count(1)

    def ids(length: int) -> list[int]:
        return chance.choices(range(VOCABULARY), k=length)

    prompt_ids, usual = ids(PROMPT_TOKENS), ids(OUTPUT_TOKENS)
    for repeat, task in ((repeat, task) for repeat in count() for task in tasks):
        repeated = task is tasks[0]
        for index in count():
            rejected = chance.random() < REJECTED
            tokens = usual if repeated else ids(OUTPUT_TOKENS)
            if rejected or chance.random() < VARIED:
                tokens = tokens[:40] + ids(3) + tokens[43:]
            text = " ".join(f"{token % 4096:x}" for token in tokens)
            failures = [Failure(chance.choice(CODES), "as a check would put it", 200)] * rejected
            digest, elapsed = sha256_text(task.prefill + text), chance.gauss(1.2, 0.05)
            yield Attempt(
                task=task.name,
                prompt=Prompt(
                    user=task.prompt + f" {repeat}" * (not repeated), prefill=task.prefill
                ),
                prompt_token_ids=prompt_ids,
                sampling=task.sampling,
                max_tokens=task.max_tokens,
                text=text,
                token_ids=tokens,
                finish_reason="stop",
                phase="measured",
                repeat_index=repeat,
                attempt_index=index,
                launch=0,
                request_number=next(numbers),
                started_at=clock,
                elapsed_s=elapsed,
                first_token_s=elapsed / 10,
                normal_tokens=len(tokens),
                cached_tokens=0,
                validation=Validation(
                    failures=failures, sha256=digest, chars=len(text), parsed_sha256=digest
                ),
            )
            clock += elapsed
            if not rejected:
                break


def write_run(folder: Path, length: int) -> None:
    request = RunRequest.model_validate(
        {
            "lane": "small-embedded",
            "tasks": ["skeleton_status_html", "tiny_status_html"],
            "plan": {"duration_s": length, "retry_until_pass": 5},
        }
    )
    setup = Setup(request, resolve(request))
    launch = Launch(
        index=0, laneproof_version="", started_at="", hardware=hardware(), environment={}
    )
    manifest = setup.new_manifest(["laneproof", "run"]).model_copy(update={"launches": [launch]})
    (folder / MANIFEST).write_text(manifest.model_dump_json())
    with (folder / ATTEMPTS).open("w") as file:
        for attempt in islice(attempts(setup.definitions.tasks), length):
            print(attempt.model_dump_json(), file=file)


def report(folder: Path) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole command, from the interpreter's start."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "laneproof", "report", str(folder)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("laneproof report failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def measure(length: int, rounds: int) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_run(folder, length)
        times, peaks = zip(*(report(folder) for _ in range(rounds)), strict=True)
        stored, page = ((folder / f).stat().st_size / 1e6 for f in (ATTEMPTS, "report.html"))
    seconds = statistics.median(times)
    print(
        f"{length:>7,} attempts ({stored:.0f} MB): {seconds:.1f} s ({min(times):.1f} to "
        f"{max(times):.1f}), {max(peaks):.0f} MB at most, a page of {page:.2f} MB"
    )
    return seconds, max(peaks), page


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--attempts", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    tenth, _, _ = measure(given.attempts // 10, given.rounds)
    seconds, memory, page = measure(given.attempts, given.rounds)
    print(f"ten times the attempts take {seconds / tenth:.1f} times as long")
    within = seconds < MOST_SECONDS and memory < MOST_MEMORY_MB and page < MOST_PAGE_MB
    return 0 if within and seconds / tenth < MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
