import pytest


@pytest.fixture(autouse=True)
def _in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    monkeypatch.delenv("LANEPROOF_SUITE", raising=False)
    monkeypatch.delenv("LANEPROOF_LANE", raising=False)
