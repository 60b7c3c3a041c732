"""What the harness costs: `python benchmarks/harness_overhead.py VLLM_PYTHON`.

Two vLLM engines are up at once, one under laneproof and one in a bare loop. They take turns at
blocks of the skeleton task, so that the machine's drift falls on both alike.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from laneproof.definitions.request import RunRequest, resolve
from laneproof.engines.environment import lane_environment
from laneproof.runner.context import Context, Observer
from laneproof.runner.run import run

SETTLE_S = 2  # an idle engine spins for a moment before it sleeps


class TakingTurns(Observer):
    def __init__(self, python, definitions, block):
        self.block, self.definitions = block, definitions
        self.ours, self.bare_rates, self.bare_tokens, self.bare_s = [], [], 0, 0.0
        reading, writing = os.pipe()
        self.bare = subprocess.Popen(
            [python, Path(__file__).with_name("bare_vllm.py"), str(writing)],
            env=lane_environment(definitions.lane),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[writing],
            text=True,
        )
        os.close(writing)
        self.replies = os.fdopen(reading)

    def attempt(self, attempt):
        if attempt.phase == "warmup":
            self.start_bare(attempt)
            return
        self.ours.append(attempt)
        if len(self.ours) % self.block == 0:
            tokens, seconds = self.ask_bare(self.block)
            self.bare_rates.append(tokens / seconds)
            self.bare_tokens += tokens
            self.bare_s += seconds

    def start_bare(self, attempt):
        lane, (task,) = self.definitions.lane, self.definitions.tasks
        job = {"model": lane.model, "options": lane.options, "regex": task.grammar.text}
        job |= attempt.model_dump(include={"prompt_token_ids", "max_tokens", "stop"})
        print(json.dumps(job), file=self.bare.stdin)
        self.ask_bare(1)

    def ask_bare(self, count):
        time.sleep(SETTLE_S)
        print(count, file=self.bare.stdin, flush=True)
        tokens, seconds = map(float, self.replies.readline().split())
        time.sleep(SETTLE_S)
        return tokens, seconds

    def share_between_requests(self):
        """All that the harness does from one answer to the next request, within a block."""
        pairs = [
            (self.ours[index - 1], attempt)
            for index, attempt in enumerate(self.ours)
            if index % self.block
        ]
        between = sum(after.started_at - before.ended_at for before, after in pairs)
        return between / (between + sum(after.elapsed_s for _, after in pairs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--blocks", type=int, default=6)
    parser.add_argument("--block", type=int, default=3, help="requests in each")
    given = parser.parse_args()
    request = RunRequest().with_changes(
        {
            "lane": "small-vllm",
            "lane_flags": {"python": given.python, "mode": "eager"},
            "tasks": ["skeleton_status_html"],
            "plan": {"repeat": given.blocks * given.block},
        }
    )
    turns = TakingTurns(given.python, resolve(request), given.block)
    with turns.bare, tempfile.TemporaryDirectory() as folder:
        result = run(request, Path(folder), Context(turns))
    if not result.passed:
        raise SystemExit(f"the run did not pass: {result.error or result.metrics.failure_counts}")
    ours, bare = result.metrics.effective_accepted_output_tok_s, turns.bare_tokens / turns.bare_s
    spread = statistics.stdev(turns.bare_rates) / bare
    print(f"laneproof, effective   {ours:.2f} tok/s ({ours / bare - 1:+.1%})")
    print(f"bare llm.generate      {bare:.2f} tok/s (its blocks deviate by {spread:.1%})")
    print(f"the harness's own work {turns.share_between_requests():.2%} of the measured phase")


if __name__ == "__main__":
    main()
