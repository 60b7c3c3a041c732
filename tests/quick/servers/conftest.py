import contextlib
import json
import sys

import pytest

from laneproof.definitions.lane import Lane
from laneproof.definitions.request import RunRequest
from laneproof.engines.environment import masker_for
from laneproof.engines.launch import launch_engine
from laneproof.engines.protocol import Request
from laneproof.processes.log import Log
from laneproof.records.attempt import Prompt
from laneproof.runner.context import Context
from laneproof.runner.doctor import examine
from laneproof.runner.run import run
from support import scripted_server
from support.scripted_sglang import ScriptedSglang


class Bench:
    """One lane on a scripted server, to use as an engine or through a run."""

    def __init__(self, workspace, stack):
        self.workspace, self._stack = workspace, stack
        workspace.write("tasks/word.toml", 'prompt = "Say ready."\nmax_tokens = 20\n')

    def attach(self, engine="openai", lane=None, **script):
        kind = ScriptedSglang if engine == "sglang" else scripted_server.ScriptedServer
        self.server = self._stack.enter_context(kind(**script))
        return self._define({"engine": engine, "base_url": self.server.url, **(lane or {})})

    def start(self, engine="openai", lane=None, **script):
        self.workspace.write("server.json", json.dumps(script))
        command = [sys.executable, scripted_server.__file__, str(self.workspace.folder)]
        return self._define({"engine": engine, "command": command, **(lane or {})})

    def _define(self, lane):
        self.lane = lane
        lines = [f"{key} = {toml(value)}\n" for key, value in lane.items()]
        self.workspace.write("lanes/scripted.toml", "".join(lines))
        return self

    def launch(self, **env):
        lane = Lane(name="scripted", **self.lane)
        log = Log(self.workspace.folder / "engine.log", masker_for(lane, env))
        self.engine = self._stack.enter_context(contextlib.closing(launch_engine(lane, env, log)))
        return self

    def impatient(self, **deadlines):
        """Only now: on a loaded machine the launch itself would miss so short a deadline."""
        endpoint = self.engine._endpoint
        endpoint.deadlines = endpoint.deadlines.model_copy(update=deadlines)
        return self

    def generate(self, prompt=None, max_tokens=40, **request):
        rendered = self.engine.render(Prompt(user="Say ready.", **(prompt or {})))
        return self.engine.generate(Request(rendered, max_tokens, **request))

    def run(self, tasks=("word",), **plan):
        request = RunRequest(lane="scripted", tasks=list(tasks), plan={"warmup_runs": 0, **plan})
        return run(request, self.workspace.folder / "run", Context())

    def doctor(self):
        return examine(RunRequest(lane="scripted"), Context())


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


@pytest.fixture
def bench(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    monkeypatch.setattr("laneproof.engines.failures._FIRST_WAIT_S", 0.01)
    for name in ("OPENAI_API_KEY", "VLLM_API_KEY", "LLAMA_API_KEY"):
        monkeypatch.delenv(name, raising=False)
        workspace.env.pop(name, None)
    with contextlib.ExitStack() as stack:
        yield Bench(workspace, stack)


@pytest.fixture(params=["vllm-server", "llama-server", "openai"])
def dialect(request):
    return request.param
