"""Calls to a child process, each under a deadline. Any number of threads may call at once."""

import contextlib
import itertools
import socket
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

from laneproof.processes.log import Log
from laneproof.processes.tree import ProcessTree
from laneproof.worker.channel import Channel, Message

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
