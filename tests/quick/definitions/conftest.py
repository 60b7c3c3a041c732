import pytest

from laneproof.definitions.suite import Suite
from laneproof.definitions.task_file import load_task
from laneproof.errors import DefinitionError


@pytest.fixture
def load(workspace, monkeypatch):
    """Write `tasks/t.toml` and any other files, and load it as a user in that folder would."""
    monkeypatch.chdir(workspace.folder)

    def load(toml, files=(), flags=None):
        for name, content in {"tasks/t.toml": toml, **dict(files)}.items():
            workspace.write(name, content)
        return load_task(Suite.at("."), "t", flags)

    return load


@pytest.fixture
def refusal(load):
    def refusal(*arguments, **named):
        with pytest.raises(DefinitionError) as caught:
            load(*arguments, **named)
        return str(caught.value)

    return refusal
