"""`watch`: how soon it sees that a real server has gone wrong, and whether its memory grows.

    python benchmarks/watch.py swap BASELINE Q8_0.gguf
    python benchmarks/watch.py memory

`swap` watches llama.cpp with flash attention for 200 rounds, against a baseline of the same model.
The server is then replaced by one with a tenth of the true RoPE base. LLAMA_BIN names the folder of
another build of llama.cpp. `memory` watches a scripted server for 10,000 rounds.
"""

import contextlib
import json
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

import laneproof
from laneproof.definitions.request import RunRequest
from laneproof.runner.context import Context, Observer
from laneproof.watch.driver import Watched, WatchRequest, watch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import scripted_server
from support.engines import LLAMA_BIN, SMALL_MODEL, serving

QUIET_ROUNDS, WRONG_ROPE_BASE = 200, "10000"


class AfterEachRound(Observer):
    def __init__(self, call: Callable[[int], None]) -> None:
        self._call, self.found = call, Counter()

    def doing(self, activity: str) -> None:
        if said := re.fullmatch(r"round (\d+): (\w+)", activity):
            self.found[said[2]] += 1
            self._call(int(said[1]))


def watched(
    lane: str, url: str, baseline: str, rounds: int, scratch: Path, call: Callable[[int], None]
) -> Watched:
    run = RunRequest(lane=lane).with_changes({"lane_flags": {"base_url": url}})
    request = WatchRequest(
        run=run, reference=baseline, every_s=0, rounds=rounds, ledger=str(scratch / "ledger")
    )
    done = watch(request, Context(observer := AfterEachRound(call)))
    print(f"{done.state} at round {done.rounds}; before that {dict(observer.found)}")
    return done


def swap(scratch: Path, baseline: str, gguf: str) -> None:
    command = [LLAMA_BIN / "llama-server", "--model", gguf, "--flash-attn", "on"]
    command += ["--ctx-size", "4096", "--parallel", "4"]
    with contextlib.ExitStack() as server:
        url, began = server.enter_context(serving(command, scratch / "log")), time.monotonic()

        def after(number: int) -> None:
            if number == QUIET_ROUNDS:
                print(f"{(time.monotonic() - began) / number:.1f} s a round", flush=True)
                server.close()
                faulty, port = [*command, "--rope-freq-base", WRONG_ROPE_BASE], url.split(":")[-1]
                server.enter_context(serving(faulty, scratch / "log", port=port))

        done = watched("llama-server", url, baseline, QUIET_ROUNDS + 10, scratch, after)
    print(*(reason.message for reason in done.reasons), sep="\n")


def memory(scratch: Path) -> None:
    script = {"text": "The ferry is ready.", "models": [{"id": SMALL_MODEL}]}
    (scratch / "server.json").write_text(json.dumps(script))
    command = [sys.executable, scripted_server.__file__, scratch]
    with serving(command, scratch / "log", ready="/v1/models") as url:
        policy = {"scenarios": False, "reference": {"known_answers": []}}
        policy["probes"] = {"long": [], "sampled": []}
        base, changes = scratch / "baseline", {"base_url": url}
        (task := scratch / "free.toml").write_text('prompt = "Report."')
        made = laneproof.baseline("vllm-server", base, task, policy=policy, lane_changes=changes)
        assert made, made.reasons

        def after(number: int) -> None:
            if number in (1000, 10_000):
                own = psutil.Process()
                checkers = [p for p in own.children(True) if "checker" in " ".join(p.cmdline())]
                held = sum(each.memory_info().rss for each in [own, *checkers]) / 1e6
                print(f"round {number}: {held:.1f} MB, {own.num_fds()} open files", flush=True)

        watched("vllm-server", url, str(base), 10_001, scratch, after)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"swap": swap, "memory": memory}[sys.argv[1]](Path(folder), *sys.argv[2:])
