from functools import cache

import pytest

from laneproof import Output
from laneproof.checks.validator import Validator
from laneproof.definitions.suite import BUILT_IN, Suite, validators_in


@cache
def _built_in():
    entries = validators_in(Suite((BUILT_IN,)).files("validator"))
    loaded = {entry.function: Validator(entry.use({})) for entry in entries}
    return {name: each for name, each in loaded.items() if not each.opens_page}


@pytest.fixture(scope="session")
def built_in():
    return _built_in()


@pytest.fixture(scope="session")
def validate(built_in):
    """The failures of one validator, given its arguments as a task file would give them."""
    return lambda use, text, **arguments: built_in[use].bind(arguments, "task.toml")(Output(text))


@pytest.fixture(scope="session")
def codes(validate):
    return lambda use, text, **arguments: [f.code for f in validate(use, text, **arguments)]


@pytest.fixture(scope="session")
def first(validate):
    """The first failure's code, and the text from its position on."""

    def first(use, text, **arguments):
        failures = validate(use, text, **arguments)
        assert failures, "it passed"
        return failures[0].code, text[failures[0].position :]

    return first
