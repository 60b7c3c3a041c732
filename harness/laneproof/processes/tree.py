"""A command and all its descendants, under a keeper that ends them when the harness ends."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

from laneproof.processes import keeper
from laneproof.processes.log import Log

_KEEPER_SLACK_S = 20


class ProcessTree:
    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        log: Log,
        *,
        fds: Sequence[int] = (),
        grace_s: float = 3,
    ) -> None:
        self._grace_s = grace_s
        # In a session of its own, so that a signal to the harness's group spares the keeper.
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", keeper.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=fds,
            start_new_session=True,
        )
        self.pid = self._keeper.pid
        assert self._keeper.stdin is not None
        self._lifeline = self._keeper.stdin
        self._pump = threading.Thread(target=log.pump, args=(self._keeper.stdout,), daemon=True)
        self._pump.start()
        spec = {"argv": list(argv), "env": dict(env), "fds": list(fds), "grace_s": grace_s}
        self._lifeline.write(json.dumps(spec).encode() + b"\n")
        self._lifeline.flush()

    def ending(self, wait_s: float = 0) -> str | None:
        """How the command ended, once its whole tree has gone. None while any of it runs."""
        try:
            status = self._keeper.wait(wait_s)
        except subprocess.TimeoutExpired:
            return None
        number = -status if status < 0 else status - 128
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(number).name}"
        return f"exited with status {status}"

    def stop(self) -> None:
        """SIGTERM, then SIGKILL. Returns when the tree has gone and its log is complete."""
        with contextlib.suppress(OSError):
            self._lifeline.close()
        if self.ending(self._grace_s + _KEEPER_SLACK_S) is None or self._keeper.returncode < 0:
            # The keeper itself is stuck or was killed. Its group holds all that did not detach.
            with contextlib.suppress(OSError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.wait()
        self._pump.join(2)
