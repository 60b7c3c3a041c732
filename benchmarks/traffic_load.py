"""The time and memory that reading a large traffic file takes: `python traffic_load.py [REQUESTS]`.

Each request is about 10 KB: a coding agent's history of 11 turns, with four tools.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from laneproof.definitions.suite import Suite
from laneproof.definitions.task_file import load_task

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "Does so.", "parameters": SCHEMA},
    }
    for name in ("read", "list", "remove", "test")
]


def request(number):
    turns = [{"role": "user", "content": f"Find the cause of failure {number}."}]
    for step in range(5):
        function = {"name": "read", "arguments": json.dumps({"path": f"src/{number}/{step}.py"})}
        call = {"id": f"call{step}", "type": "function", "function": function}
        code = f'def step_{step}(x):\n    return "é" * {number}\n' * (28 + number % 16)
        turns.append({"role": "assistant", "content": None, "tool_calls": [call]})
        turns.append({"role": "tool", "tool_call_id": call["id"], "content": code})
    return {"messages": turns, "tools": TOOLS, "temperature": number % 3 / 2, "max_tokens": 512}


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traffic.jsonl")
        with path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(request(n), ensure_ascii=False) + "\n" for n in range(count))
        wall, cpu = time.perf_counter(), time.process_time()
        task = load_task(Suite.at(), str(path))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(
            f"{len(task.cases)} of {count} requests, {path.stat().st_size >> 20} MB: "
            f"{wall:.1f} s, {cpu:.1f} s of CPU, {peak} MB at most"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
