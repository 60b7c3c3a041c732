"""The harness's time and memory to score long contexts, on a scripted vLLM server.

    python benchmarks/long_scoring.py

The server is another process, and its time and memory are not counted.
"""

import contextlib
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from laneproof.definitions.lane import Lane
from laneproof.engines.launch import launch_engine
from laneproof.processes.log import Log

SERVER = Path(__file__).parents[1] / "tests/support/scripted_server.py"
CONTEXTS = (3277, 32768)
OUTPUT = [ord("y")] * 64


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "server.json").write_text(json.dumps({"context": 2 * max(CONTEXTS)}))
        command = [sys.executable, str(SERVER), folder]
        lane = Lane(name="scripted", engine="vllm-server", command=command)
        with contextlib.closing(launch_engine(lane, os.environ, Log())) as engine:
            for context in CONTEXTS:
                clock = time.process_time()
                engine.score([ord("x")] * context, OUTPUT, 20)
                spent_s = time.process_time() - clock
                peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
                print(f"{context:6} tokens: {spent_s:.2f} s of CPU, peak memory {peak_mb} MB")


if __name__ == "__main__":
    main()
