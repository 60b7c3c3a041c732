"""When to ask a server again after a transport fault."""

import time
from collections.abc import Callable
from typing import TypeVar

from laneproof.definitions.request import DEFAULT_TRANSPORT_RETRIES
from laneproof.errors import EngineError, TransientError

T = TypeVar("T")

_FIRST_WAIT_S = 0.25
LONGEST_WAIT_S = 120


def wait_before_retry(error: EngineError, retries_made: int, limit: int) -> float | None:
    """Seconds to wait, or None to give up, as when a server asks for too long a wait."""
    if not isinstance(error, TransientError) or retries_made >= limit:
        return None
    if error.retry_after_s is None:
        return min(_FIRST_WAIT_S * 2.0 ** min(retries_made, 10), LONGEST_WAIT_S)
    return error.retry_after_s if error.retry_after_s <= LONGEST_WAIT_S else None


def with_retries(call: Callable[[], T], noted: Callable[[EngineError], None] = lambda _: None) -> T:
    """For requests that are not measured."""
    retries_made = 0
    while True:
        try:
            return call()
        except EngineError as error:
            wait_s = wait_before_retry(error, retries_made, DEFAULT_TRANSPORT_RETRIES)
            if wait_s is None:
                raise
            noted(error)
        time.sleep(wait_s)
        retries_made += 1
