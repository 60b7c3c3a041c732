"""A folder in which to use laneproof as a person would, through its command."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from support.forks import Forks

_FORKS = Forks()
FAKE_VLLM = Path(__file__).with_name("fake_vllm")
COMMAND = [sys.executable, "-m", "laneproof"]
LAB_COMMAND = """
    --mode graph --prompt-format chat --assistant-prefill skeleton_open --task skeleton_status_html
    --warmup-runs 1 --repeat 30 --retry-until-pass 5 --out OUT/result.json --sites-dir OUT/sites
    --max-tokens 96 --max-model-len 4096 --max-num-batched-tokens 512 --enable-prefix-caching
    --structured-skeleton-regex
""".split()  # noqa: SIM905


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        def refuse(constant):
            raise ValueError(f"{constant} is not JSON")

        return json.loads(self.stdout, parse_constant=refuse)


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        hidden = ("LANEPROOF_", "PYTEST_CURRENT_TEST")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def read_json(self, name):
        return json.loads((self.folder / name).read_text())

    def read_lines(self, name):
        path = self.folder / name
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def start(self, *arguments, **popen):
        return subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            cwd=popen.pop("cwd", self.folder),
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **popen,
        )

    def laneproof(self, *arguments, **popen):
        if not popen and _FORKS.suits(self.env):
            return Finished(*_FORKS.run([*map(str, arguments)], self.folder, self.env))
        return finish(self.start(*arguments, **popen))

    def script(self, **script):
        """Write the lane `scripted`, whose engine follows `script` (see fake_vllm), and the
        task `word`, which wants the text "ready"."""
        self.script_lane("scripted", ".", **script)
        self.write("tasks/word.toml", 'prompt = "Say ready."\ngrammar = "word"\nmax_tokens = 20\n')
        self.write("grammars/word.regex", "ready\n")

    def script_lane(self, lane, folder, **script):
        """A scripted lane that keeps its script and its logs in `folder`."""
        self.write(f"{folder}/script.json", json.dumps(script))
        self.write("lanes/model/config.json", "{}")
        env = {"PYTHONPATH": FAKE_VLLM, "SCRIPTED": self.folder / folder}
        lines = "".join(f"{name} = {json.dumps(str(value))}\n" for name, value in env.items())
        self.write(f"lanes/{lane}.toml", f'engine = "vllm"\nmodel = "model"\n[env]\n{lines}')

    def run(self, *arguments, task="word", lane="scripted"):
        """`laneproof run` into the folder `run`."""
        return self.laneproof("run", "--lane", lane, "--task", task, "--run-dir", "run", *arguments)

    def attempts(self, run="run"):
        return self.read_lines(f"{run}/attempts.jsonl")

    def engine_processes_left(self):
        return [pid for pid in self.read_lines("pids") if is_running(pid)]


def finish(process):
    try:
        stdout, stderr = process.communicate()
    finally:
        process.kill()
    return Finished(process.returncode, stdout, stderr)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
