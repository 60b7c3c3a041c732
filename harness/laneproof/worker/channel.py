"""Calls and replies as JSON lines on a private socket, which no log line can reach.

A call is `{"id", "op", "payload"}`. Its reply is `{"id", "result"}` or `{"id", "error"}`, in any
order. `{"doing": ...}` says what the far end is busy with, in case it never answers.
"""

from __future__ import annotations

import dataclasses
import faulthandler
import json
import os
import queue
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

Message = dict[str, Any]

_EXIT_GRACE_S = 15


class Refusal(Exception):
    """The request is at fault, not the process that serves it."""


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()

    @classmethod
    def inherited(cls, fd: int) -> Channel:
        """The end that the harness passed down, kept from this process's own children."""
        connection = socket.socket(fileno=fd)
        connection.set_inheritable(False)
        os.register_at_fork(after_in_child=connection.close)
        return cls(connection)

    def send(self, message: Message) -> None:
        line = json.dumps(message, default=dataclasses.asdict).encode() + b"\n"
        with self._sending:
            self._connection.sendall(line)

    def __iter__(self) -> Iterator[Message]:
        pending = bytearray()
        while chunk := self._receive():
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                yield from map(json.loads, lines)

    def _receive(self) -> bytes:
        try:
            return self._connection.recv(1 << 16)
        except OSError:
            return b""


def serve(
    channel: Channel, handle: Callable[[str, Any], object], step: Callable[[], bool] = lambda: False
) -> None:
    """Answer calls on this thread until the harness hangs up.

    `handle` may return a Future. `step` is then called between calls, for as long as it says that
    there is more to do.
    """
    faulthandler.enable()
    calls: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(channel, calls), daemon=True).start()
    busy = False
    while True:
        if busy and calls.empty():
            busy = step()
        elif call := calls.get():
            busy |= _answer(channel, call["id"], partial(handle, call["op"], call["payload"]))
        else:
            return


def _answer(channel: Channel, call_id: int, work: Callable[[], object]) -> bool:
    """True if the answer is still to come."""
    try:
        result = work()
        if isinstance(result, Future):
            result.add_done_callback(lambda done: _answer(channel, call_id, done.result))
            return True
        reply = {"result": result}
    except Refusal as refusal:
        reply = {"error": {"refused": True, "message": str(refusal)}}
    except Exception as error:
        traceback.print_exc()
        reply = {"error": {"refused": False, "message": f"{type(error).__name__}: {error}"}}
    channel.send({"id": call_id, **reply})
    return False


def _listen(channel: Channel, calls: queue.SimpleQueue[Message | None]) -> None:
    for call in channel:
        calls.put(call)
    calls.put(None)
    # The keeper normally ends a stuck process long before this. It may have been killed too.
    time.sleep(_EXIT_GRACE_S)
    os.killpg(0, signal.SIGKILL)
