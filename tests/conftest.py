import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from support.workspace import Workspace

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

gc.set_threshold(50_000)  # as the command has it

# A shell's background job ignores Ctrl-C, and so would every command that these tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def seal_key(tmp_path_factory):
    """Or the tests would leave one in the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.delenv("LANEPROOF_SEAL_KEY", raising=False)
        yield


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """It holds a test's arguments, which would be withheld from messages like any odd variable."""
    os.environ.pop("PYTEST_CURRENT_TEST", None)
