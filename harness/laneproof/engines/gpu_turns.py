"""Lanes take turns on the GPUs, and a driver can free a lane's memory well after its end."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from laneproof.engines.protocol import Engine
from laneproof.errors import GPU_BUSY, DefinitionError, EngineError
from laneproof.processes.memory import gpus_used_bytes

_SLACK_BYTES = 256 << 20  # a desktop's use varies
_POLL_S = 0.25
_TAKEN_AT_START = re.compile(r"Free memory on device .* on startup")


@dataclass
class GpuTurns:
    used_bytes: Callable[[], Mapping[str, int]] = gpus_used_bytes
    """By device. Empty where it cannot be read, as of Intel's."""
    patience_s: float = 60
    _idle: Mapping[str, int] | None = None
    """What was in use before the last lane started."""

    def start(self, start: Callable[[], Engine], say: Callable[[str], None]) -> Engine:
        """Waits for the last lane's memory. Want of that is never this lane's failure."""
        follows_a_lane, held = self._idle is not None, self._wait(say)
        self._idle = self.used_bytes()
        try:
            return start()
        except EngineError as error:
            if error.code == "out_of_memory" and held:
                raise DefinitionError(
                    f"{held} is still in use since the last lane, so this one could not start; "
                    "see what holds it, and resume",
                    code=GPU_BUSY,
                    log=error.log,
                ) from None
            was_taken = any(map(_TAKEN_AT_START.search, [str(error), *error.log]))
            if self._idle or not (follows_a_lane and was_taken):
                raise
        say(f"The GPU's memory was not yet free; trying again in {self.patience_s:g} s")
        time.sleep(self.patience_s)
        return start()

    def _wait(self, say: Callable[[str], None]) -> str | None:
        """What is still held when patience ends. It may be another user's, so the lane is tried."""
        give_up = time.monotonic() + self.patience_s
        if held := self._held():
            say(f"Waiting for {held} to be freed")
        while held and time.monotonic() < give_up:
            time.sleep(_POLL_S)
            held = self._held()
        return held

    def _held(self) -> str | None:
        now = self.used_bytes() if self._idle else {}
        for device, before in (self._idle or {}).items():
            if (more := now.get(device, 0) - before) > _SLACK_BYTES:
                return f"{more / 1e9:.1f} GB of {device}"
        return None
