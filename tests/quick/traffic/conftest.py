import contextlib
import json

import pytest

import laneproof
from laneproof.definitions.request import RunRequest
from laneproof.records.store import StoredRun
from laneproof.runner.run import run
from support.played import IN_PROCESS
from support.scripted_chat import BRIEF, ScriptedChat


class Desk:
    """A folder with traffic in it, and lanes on scripted servers."""

    def __init__(self, workspace, stack):
        self.workspace, self.folder, self._stack = workspace, workspace.folder, stack

    def lane(self, name, engine="vllm-server", **script):
        server = self._stack.enter_context(ScriptedChat(engine, **script))
        text = f'engine = "{engine}"\nbase_url = "{server.url}"\n'
        self.workspace.write(f"lanes/{name}.toml", text)
        return server

    def traffic(self, requests, name="traffic.jsonl"):
        return self.workspace.write(name, "".join(json.dumps(each) + "\n" for each in requests))

    def run(self, task="traffic.jsonl", repeat=1, folder="run", **flags):
        plan = {"warmup_runs": 0, "repeat": repeat}
        request = RunRequest(lane="mine", tasks=[task], plan=plan, task_flags=flags)
        self.result = run(request, self.folder / folder, IN_PROCESS)
        return [*StoredRun(self.folder / folder).attempts()]

    def promote(self, task="traffic.jsonl", lane="mine", override=None, **policy):
        return laneproof.promote(
            lane, "plain", task, policy=BRIEF | policy, override=override, context=IN_PROCESS
        )


@pytest.fixture
def desk(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    monkeypatch.setattr("os.fsync", lambda _: None)
    for name in ("LANEPROOF_SUITE", "LANEPROOF_LEDGER", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with contextlib.ExitStack() as stack:
        yield Desk(workspace, stack)
