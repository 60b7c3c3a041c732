"""Naming an engine's failure by what it said."""

import re

from laneproof.errors import EngineError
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
    lines = [line for line in log.telling_lines() if line not in message]
    for cause, sign in _SIGNS.items():
        if any(sign.search(line) for line in [message, *lines]):
            code = cause
            break
    return EngineError(message, code=code, log=lines)
