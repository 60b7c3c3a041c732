"""A reference's time to score a run in batches, against one output at a time, in one launch.

    python benchmarks/batch_scoring.py RUN LANE [ROUNDS]

Times are the CPU's, the engine's and the harness's together.
It also says how far batches move the scores.
"""

import contextlib
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil

from laneproof.definitions.lane_file import LaneFile, load_lane
from laneproof.definitions.suite import Suite
from laneproof.engines.environment import lane_environment
from laneproof.engines.launch import launch_engine
from laneproof.processes.log import Log
from laneproof.records.scores import TOP_K, output_key
from laneproof.records.store import StoredRun
from laneproof.runner.batches import Output, scored_in_batches


def cpu_s() -> float:
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in [own, *own.children(recursive=True)])


def main(run: str, name: str, rounds: str = "3") -> None:
    lane = load_lane(Suite.at(), name, LaneFile()).model_copy(update={"is_scoring": True})
    distinct = {output_key(a): a for a in StoredRun(Path(run)).attempts() if a.token_ids}
    outputs = [Output(attempt, attempt.prompt_token_ids) for attempt in distinct.values()]
    print(f"{len(outputs)} outputs, {sum(o.length for o in outputs)} tokens with their prompts")
    with contextlib.closing(launch_engine(lane, lane_environment(lane), Log())) as engine:
        alone = replace(engine.info.capabilities, concurrent=False)
        ways = {"alone": replace(engine.info, capabilities=alone), "in batches": engine.info}
        seconds, logprobs = {way: [] for way in ways}, {}

        def score(output: Output) -> list:
            return engine.score(output.prompt_ids, output.token_ids, TOP_K)

        score(outputs[-1])
        for _ in range(int(rounds)):
            for way, info in ways.items():
                cpu, clock = cpu_s(), time.perf_counter()
                scored = scored_in_batches(outputs, score, info)
                logprobs[way] = [token.logprob for _, tokens, _ in scored for token in tokens]
                seconds[way].append(cpu_s() - cpu)
                wall_s = time.perf_counter() - clock
                print(f"{way}: {seconds[way][-1]:.1f} s ({wall_s:.1f} s by the clock)", flush=True)
    gain = statistics.median(a / b for a, b in zip(*seconds.values(), strict=True))
    gaps = [abs(a - b) for a, b in zip(*logprobs.values(), strict=True)]
    print(f"{gain:.2f} times as fast in batches")
    print(f"{sum(map(bool, gaps))} of {len(gaps)} scores moved", end=", ")
    print(f"by {statistics.fmean(gaps):.2g} nats on average and {max(gaps):.2g} at most")


if __name__ == "__main__":
    main(*sys.argv[1:])
