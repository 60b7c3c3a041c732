"""The time to check a page with all but the browser, at 4 KB and at ten times that.

    python benchmarks/check_speed.py [--pages N]

Every page is new, and is about equal parts CSS, markup and script. Exit status: 1 if a page is
rejected or ten times the size takes over fifteen times as long, else 0.
"""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Callable
from itertools import count

from laneproof.checks.checker import Checker
from laneproof.checks.checker_process import CheckerProcess
from laneproof.checks.validator import Validator
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.definitions.task import Task
from laneproof.definitions.task_file import load_task
from laneproof.records.attempt import Sample
from laneproof.records.validation import Validation
from laneproof.runner.prompts import prompt_of

SIZES = (4096, 40_960)
AIM_MS = 5
MOST_GROWTH = 15
WARM_UPS = 3

WORDS = """
    lane graph token batch cache prompt model kernel queue memory launch replay layer expert
    tensor stream budget sample window driver worker request latency answer grammar reference
""".split()  # noqa: SIM905

PAGE = """<!DOCTYPE html>
<html lang="en">
<head><meta charset="utf-8"><title>Benchmarks</title>
<style>
body.dark {{ background: #111827; color: #e5e7eb; }}
@media (max-width: 640px) {{ main {{ display: block; }} }}
{0}</style></head>
<body>
<nav><a href="#results">Results</a> <button id="theme">Theme</button></nav>
<main>
{1}<table id="results"><tr><th>Lane</th><th>Rate</th></tr>
{2}</table>
<canvas id="chart" width="480" height="220"></canvas>
</main>
<script>
const pen = document.getElementById("chart").getContext("2d");
document.getElementById("theme").onclick = () => document.body.classList.toggle("dark");
{3}</script>
</body>
</html>"""

PARTS = (
    ".{name} {{ padding: {n}px 1rem; border: 1px solid #{colour}; border-radius: {m}px;\n"
    "  box-shadow: 0 1px {m}px rgba(0, 0, 0, 0.{n}); font: 14px/1.5 system-ui, sans-serif; }}\n",
    '<div class="card {name}"><h2>{title}</h2><p>{sentence}.</p></div>\n',
    "<tr><td>{title}</td><td>{n}.{m}</td></tr>\n",
    'function {name}(rates) {{\n  pen.fillStyle = "#{colour}";\n'
    "  rates.forEach((rate, index) => pen.fillRect(index * {n}, 200 - rate, {m}, rate));\n}}\n",
)


def page(size: int, chance: random.Random) -> str:
    """The shortest of at least `size` characters."""
    sections = [""] * len(PARTS)
    for number in count():
        if len(text := PAGE.format(*sections)) >= size:
            break
        sections[number % len(PARTS)] += PARTS[number % len(PARTS)].format(
            name=f"{chance.choice(WORDS)}{number}",
            title=" ".join(chance.sample(WORDS, 2)).capitalize(),
            sentence=" ".join(chance.sample(WORDS, 8)).capitalize(),
            colour=chance.randbytes(3).hex(),
            n=chance.randrange(10, 99),
            m=chance.randrange(2, 30),
        )
    return text


def time_ms(check: Callable[[Sample], Validation], task: Task, text: str) -> float:
    prompt = prompt_of(task, None, None)
    sample = Sample(task=task.name, prompt=prompt, text=text, finish_reason="stop")
    started = time.perf_counter()
    failures = check(sample).failures
    elapsed = time.perf_counter() - started
    if failures:
        sys.exit(f"a page was rejected: {failures[0].code}: {failures[0].message}")
    return elapsed * 1000


def medians_ms(check: Callable[[Sample], Validation], task: Task, pages: int) -> list[float]:
    """The sizes take turns, so that a busy spell of the machine slows both."""
    chance = random.Random(0)
    rounds = [
        [time_ms(check, task, page(size, chance)) for size in SIZES]
        for _ in range(WARM_UPS + pages)
    ]
    return [statistics.median(times) for times in zip(*rounds[WARM_UPS:], strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pages", type=int, default=50, help="of each size (default: 50)")
    pages = parser.parse_args().pages
    task = load_task(Suite((BUILT_IN,)), "benchmark_dashboard")
    static = [use for use in task.validators if not Validator(use).opens_page]
    task = task.model_copy(update={"validators": static})
    print(f"{task.name}, median of {pages} pages (the aim is {AIM_MS} ms at 4 KB)")
    growths = []
    with CheckerProcess([task]) as child:
        for name, check in [("checks alone", Checker(task).check), ("as in a run", child.check)]:
            small, large = medians_ms(check, task, pages)
            growths.append(large / small)
            print(f"{name:13} 4 KB {small:5.1f} ms   40 KB {large:5.1f} ms   x{large / small:.1f}")
    return int(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
