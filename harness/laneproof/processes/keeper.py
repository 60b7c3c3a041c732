"""A small process between the harness and an engine, so that no engine outlives the harness.

It reads what to start from standard input, a pipe that only the harness holds. When that pipe
closes, for whatever reason, or the engine exits, it ends every descendant and exits with the
engine's status.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable

import psutil

SURVIVORS = "these processes of the engine survived SIGKILL: "

_PR_SET_CHILD_SUBREAPER = 36
_POLL_S = 0.02
_STRAGGLER_GRACE_S = 3
_KILL_WAIT_S = 10


class _Descendants:
    def __init__(self, root: int) -> None:
        self.root = root
        self.status: int | None = None

    def root_ended(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.root:
                    self.status = os.waitstatus_to_exitcode(ended[1])
        return self.status is not None

    def signal_all(self, number: int) -> bool:
        """Signal whoever is left. True when nobody is."""
        self.root_ended()
        members = psutil.Process().children(recursive=True)
        for member in members:
            with contextlib.suppress(OSError):
                os.kill(member.pid, number)
        return not members

    def end(self, grace_s: float) -> None:
        if not self.root_ended():
            os.kill(self.root, signal.SIGTERM)
            _wait(self.root_ended, grace_s)
        self.signal_all(signal.SIGTERM)
        _wait(lambda: self.signal_all(0), _STRAGGLER_GRACE_S)
        if not _wait(lambda: self.signal_all(signal.SIGKILL), _KILL_WAIT_S):
            left = [member.pid for member in psutil.Process().children(recursive=True)]
            print(f"{SURVIVORS}{left}", flush=True)


def _wait(done: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_S)
    return True


def main() -> int:
    if sys.platform == "linux":
        # Orphans, even those in a session of their own, now become our children and not init's.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    told_to_stop: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: told_to_stop.append(received))
    spec = json.loads(sys.stdin.readline())
    try:
        child = subprocess.Popen(
            spec["argv"], env=spec["env"], pass_fds=spec["fds"], stdin=subprocess.DEVNULL
        )
    except OSError as error:
        print(f"Error: cannot start {spec['argv'][0]}: {error.strerror}", flush=True)
        return 127
    for fd in spec["fds"]:
        os.close(fd)
    descendants = _Descendants(child.pid)
    while not (descendants.root_ended() or told_to_stop or select.select([0], [], [], 0.05)[0]):
        pass
    descendants.end(spec["grace_s"])
    status = -signal.SIGKILL if descendants.status is None else descendants.status
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    os._exit(main())
