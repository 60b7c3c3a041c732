"""What keeps the analysis of any grammar to seconds."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar

from laneproof.errors import DefinitionError

MAX_STATES = 20_000
TIME_LIMIT_S = 10.0

_deadline: ContextVar[tuple[float, float] | None] = ContextVar("deadline", default=None)


class TooComplex(DefinitionError):
    """A grammar, or one part of a schema, is beyond a stated limit."""

    code = "too_complex"


class OutOfTime(Exception):
    """Not a TooComplex, after which the analysis goes on with the next part."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Within it, `check_time` raises OutOfTime once the time is up."""
    previous = _deadline.set((time.monotonic() + seconds, seconds))
    try:
        yield
    finally:
        _deadline.reset(previous)


def check_time() -> None:
    if (deadline := _deadline.get()) and time.monotonic() > deadline[0]:
        raise OutOfTime(f"the analysis stopped at its limit of {deadline[1]:g} s")
