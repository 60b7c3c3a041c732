import contextlib
import signal
import sys
from types import SimpleNamespace

import pytest

from laneproof.checks.checker import Checker
from laneproof.cli.main import main
from laneproof.offline import check, recheck
from support.workspace import Finished


@pytest.fixture(autouse=True)
def _in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    monkeypatch.delenv("LANEPROOF_SUITE", raising=False)
    monkeypatch.delenv("LANEPROOF_LANE", raising=False)


@pytest.fixture(autouse=True)
def _judges_in_this_process(monkeypatch):
    """A child takes a second to start. Commands run through `workspace` still have theirs."""

    def in_this_process(tasks, model):
        judges, tokens = {task.name: Checker(task, model) for task in tasks}, set()
        judge = SimpleNamespace(
            check=lambda sample: judges[sample.task].check(sample, frozenset(tokens)),
            learn_special_tokens=tokens.update,
        )
        return contextlib.nullcontext(judge)

    for module in (check, recheck):
        monkeypatch.setattr(module, "CheckerProcess", in_this_process)


@pytest.fixture
def laneproof(monkeypatch, capsys):
    """The command, in this process."""

    def laneproof(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["laneproof", *map(str, arguments)])
            patch.setattr(signal, "signal", lambda *_: None)
            with pytest.raises(SystemExit) as stopped:
                main()
        return Finished(stopped.value.code, *capsys.readouterr())

    return laneproof
