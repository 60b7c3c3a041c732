"""Everything that laneproof raises on purpose. Only the command line prints these or exits."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Literal

ErrorSource = Literal["definition", "engine", "preflight", "check", "store", "gate"]

LANE_CHANGED = "lane_changed"
"""The code for a launch that is no longer the lane which its campaign began with."""
GPU_BUSY = "gpu_busy"
"""The code for a launch that lacked memory which the lane before it had not given back."""
NO_TRAFFIC = "no_traffic"
"""The code for a traffic file that is not there, as a private one need not be in a clone."""
RATE_LIMITED = "rate_limited"
"""The code for a request that a server turned away, which says nothing of its lane."""


class LaneproofError(Exception):
    """A problem that the user can act on. `code` is stable; the message names place and cause."""

    source: ErrorSource
    code: str

    def __init__(self, message: str, *, code: str | None = None, log: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.log = list(log)


class DefinitionError(LaneproofError):
    """A flag, task, lane, grammar or stored run cannot be used as it stands."""

    source = "definition"
    code = "bad_definition"


class NewerFormatError(DefinitionError):
    """A later laneproof wrote the file. Nothing is wrong with it."""

    code = "newer_format"


class InUseError(DefinitionError):
    """Another laneproof holds the folder."""

    def __init__(self, place: str) -> None:
        super().__init__(f"{place}: another laneproof is using it")


class EngineError(LaneproofError):
    """The engine crashed, hung or would not start. `log` holds the telling lines of its log."""

    source = "engine"
    code = "engine_crash"


class TransientError(EngineError):
    """A fault on the way to a server or back, which asking again may get past."""

    def __init__(
        self,
        message: str,
        *,
        code: str,
        log: Sequence[str] = (),
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message, code=code, log=log)
        self.retry_after_s = retry_after_s


class Cancelled(Exception):
    """A request was given up in mid-stream, as was asked of it."""


class PreflightError(LaneproofError):
    """The engine answers, but not to what it is asked, so nothing measured would mean anything."""

    source = "preflight"
    code = "preflight_failed"


class NotPromotedError(LaneproofError):
    """What was asked for is only for a promoted lane."""

    source = "gate"
    code = "not_promoted"


class CheckError(LaneproofError):
    """A check raised or hung, so the output is neither accepted nor rejected."""

    source = "check"
    code = "check_error"


class StoreError(LaneproofError):
    """Evidence could not be written."""

    source = "store"
    code = "store_error"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """What to append to "unknown X": the nearest choice, or else a few of them."""
    known = sorted(choices)
    if close := get_close_matches(word, known, n=1):
        return f' (did you mean "{close[0]}"?)'
    more = ", ..." if len(known) > 12 else ""
    return f" (known: {', '.join(known[:12])}{more})" if known else ""
