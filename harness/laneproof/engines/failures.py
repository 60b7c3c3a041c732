"""An engine's failures: naming the cause from its log, and retrying those that may pass."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

from laneproof.definitions.request import DEFAULT_TRANSPORT_RETRIES
from laneproof.errors import RATE_LIMITED, EngineError, TransientError
from laneproof.processes.keeper import SURVIVORS
from laneproof.processes.log import Log

_SIGNS = {
    "out_of_memory": re.compile(
        r"out.of.(?:device.|host.)?memory|MemoryError|bad_alloc|(?:failed|unable) to allocate|"
        r"can(?:not|'t) allocate|no available memory|than the available KV cache memory|"
        r"(?:free|available) memory on .* less than",
        re.IGNORECASE,
    ),
    "missing_op": re.compile(
        r"_OpNamespace.* has no attribute|operator \S+ does not exist|undefined symbol|"
        r"could not run '\S+' with arguments from|no kernel image|not implemented for '|"
        r"unsupported op|op not (?:implemented|supported)",
        re.IGNORECASE,
    ),
}


def refuse_survivors(log: Log) -> None:
    """A process stuck in a driver ignores SIGKILL, and keeps the GPU from the next lane."""
    for line in log.last_lines():
        if line.startswith(SURVIVORS):
            raise EngineError(line, code="engine_survived")


def engine_failure(message: str, log: Log, *, code: str = "engine_crash") -> EngineError:
    """`code` stands unless the message or the log shows a more exact cause."""
    message = log.mask(message)
    lines = [line for line in log.error_lines() if line not in message]
    for cause, sign in _SIGNS.items():
        if any(sign.search(line) for line in [message, *lines]):
            code = cause
            break
    return EngineError(message, code=code, log=lines)


T = TypeVar("T")

_FIRST_WAIT_S = 0.25
_RATE_LIMIT_FACTOR = 40  # most limits are by the minute, which three waits then outlast
LONGEST_WAIT_S = 120


def wait_before_retry(error: EngineError, retries_made: int, limit: int) -> float | None:
    """Seconds to wait, or None to give up, as when a server asks for too long a wait."""
    if not isinstance(error, TransientError) or retries_made >= limit:
        return None
    if error.retry_after_s is None:
        first_s = _FIRST_WAIT_S * (_RATE_LIMIT_FACTOR if error.code == RATE_LIMITED else 1)
        return min(first_s * 2.0 ** min(retries_made, 10), LONGEST_WAIT_S)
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
