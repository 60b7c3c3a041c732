import pytest

from laneproof.checks.corruption import corruption
from laneproof.checks.validator import Output
from laneproof.definitions.task import CheckSettings


@pytest.fixture(scope="session")
def failures():
    """Keywords are the fields of an output, and `checks` is the task's table."""

    def check(text, format="text", checks=None, **context):
        return list(corruption(Output(text, format, **context), CheckSettings(**(checks or {}))))

    return check


@pytest.fixture(scope="session")
def codes(failures):
    return lambda *arguments, **context: {f.code for f in failures(*arguments, **context)}
