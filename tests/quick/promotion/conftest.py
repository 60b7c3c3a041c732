import pytest

from support.played import Stage


@pytest.fixture
def stage(workspace, monkeypatch):
    return Stage(workspace, monkeypatch)
