import signal
import sys

import pytest

from laneproof.cli.main import main
from support import played
from support.workspace import Finished


@pytest.fixture(autouse=True)
def _in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    monkeypatch.delenv("LANEPROOF_SUITE", raising=False)
    monkeypatch.delenv("LANEPROOF_LANE", raising=False)


@pytest.fixture
def laneproof(monkeypatch, capsys):
    """The command, in this process."""

    def laneproof(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["laneproof", *map(str, arguments)])
            patch.setattr(signal, "signal", lambda *_: None)
            with pytest.raises(SystemExit) as stopped:
                main(played.IN_PROCESS)
        return Finished(stopped.value.code, *capsys.readouterr())

    return laneproof
