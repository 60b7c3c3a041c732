"""A child process with its descendants, and calls to it under deadlines.

A keeper stands between the harness and the child, and ends them all when the harness ends.
"""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

from laneproof.processes import keeper
from laneproof.processes.log import Log
from laneproof.worker.wire import Channel, Message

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


_EXIT_WAIT_S = 10


class RemoteError(Exception):
    """The child `refused` the call, `raised` in it, `died`, or `hung` and has been stopped."""

    def __init__(self, how: Literal["refused", "raised", "died", "hung"], message: str) -> None:
        super().__init__(message)
        self.how = how


class Remote:
    """Runs `argv` with one more argument, the descriptor of its end of the channel."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], log: Log) -> None:
        self.doing: str | None = None
        self._socket, theirs = socket.socketpair()
        with theirs:
            fd = theirs.fileno()
            self.tree = ProcessTree([*argv, str(fd)], env, log, fds=[fd])
        self._channel = Channel(self._socket)
        self._ids = itertools.count()
        self._waiting: dict[int, Future[Message | None]] = {}
        self._open = True
        self._hang: str | None = None
        self._lock = threading.Lock()
        # A frozen child reads nothing, and the caller's deadline must run all the same.
        self._sender = ThreadPoolExecutor(1)
        threading.Thread(target=self._listen, daemon=True).start()

    def call(self, op: str, payload: object, deadline_s: float) -> Any:
        future: Future[Message | None] = Future()
        with self._lock:
            if self._open:
                call_id = next(self._ids)
                self._waiting[call_id] = future
                message = {"id": call_id, "op": op, "payload": payload}
                self._sender.submit(self._channel.send, message)
            else:
                future.set_result(None)
        try:
            reply = future.result(deadline_s)
        except TimeoutError:
            self._hang, reply = f"gave no answer in {deadline_s:g} s", None
        if reply is None and self._hang:  # which also ends the calls that were waiting beside it
            self.tree.stop()
            raise RemoteError("hung", self._hang)
        if reply is None:
            ending = self.tree.ending(_EXIT_WAIT_S) or "closed its channel"
            self.tree.stop()
            raise RemoteError("died", ending)
        if error := reply.get("error"):
            raise RemoteError("refused" if error["refused"] else "raised", error["message"])
        return reply["result"]

    def _listen(self) -> None:
        try:
            for message in self._channel:
                if "doing" in message:
                    self.doing = message["doing"]
                else:
                    self._waiting.pop(message["id"]).set_result(message)
        finally:
            with self._lock:
                self._open = False
                for future in self._waiting.values():
                    future.set_result(None)

    def close(self) -> None:
        """Let an idle child leave by itself; stop a busy one."""
        with self._lock:
            idle = self._open and not self._waiting
            self._open = False
        try:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            if idle:
                self.tree.ending(_EXIT_WAIT_S)
        finally:
            self.tree.stop()
            self._sender.shutdown(cancel_futures=True)
            self._socket.close()
