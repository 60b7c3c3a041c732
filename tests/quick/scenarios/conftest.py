import pytest

from support.busy import BusyStage


@pytest.fixture
def stage(workspace, monkeypatch):
    return BusyStage(workspace, monkeypatch)
