"""A quality-gated structured-generation harness: a fast but corrupted lane is never promoted."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from laneproof.api import baseline, compare, promote, run
    from laneproof.checks.validator import Output, validator
    from laneproof.errors import LaneproofError
    from laneproof.records.validation import Failure

__version__ = "0.2.0"
__all__ = [
    "Failure",
    "LaneproofError",
    "Output",
    "__version__",
    "baseline",
    "compare",
    "promote",
    "run",
    "validator",
]

_HOMES = {
    "Failure": "records.validation",
    "LaneproofError": "errors",
    "Output": "checks.validator",
    "baseline": "api",
    "compare": "api",
    "promote": "api",
    "run": "api",
    "validator": "checks.validator",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
