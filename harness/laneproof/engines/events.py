"""A server's reply as typed, timed events."""

import bisect
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from laneproof.engines.endpoint import Reply, in_stream, is_error, malformed

_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\n|\r)")
_BOM = b"\xef\xbb\xbf"

Count = Annotated[int, Field(ge=0, lt=1 << 32)]


class ServerJson(BaseModel):
    """A server's JSON. What laneproof reads must have its type; the rest is passed over."""

    model_config = ConfigDict(strict=True, defer_build=True)


class Timings(ServerJson):
    """llama.cpp's, on its own endpoint and on its OpenAI ones."""

    cache_n: Count | None = None
    draft_n: Count | None = None
    draft_n_accepted: Count | None = None


E = TypeVar("E", bound=ServerJson)


@dataclass
class Events(Generic[E]):
    timed: list[tuple[float | None, E]]
    """With the seconds since the request, unless the server answered in one piece."""
    done: bool


def read_events(reply: Reply, model: type[E]) -> Events[E]:
    """Raises the fault that best explains the reply, if it has one."""
    if reply.fault and (reply.fault.code == "reply_too_large" or not reply.is_stream):
        raise reply.fault
    events = Events[E]([], done=not reply.is_stream)
    for at, data in _sse(reply) if reply.is_stream else [(None, bytes(reply.body))]:
        if data.strip() == b"[DONE]":
            events.done = True
            return events
        if is_error(data):
            raise in_stream(data)
        events.timed.append((at, parse(model, data)))
    if reply.fault:
        raise reply.fault
    return events


def parse(model: type[E], data: bytes) -> E:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        reason = f"a bad {where} ({first['msg']})" if where else "an event that cannot be read"
        raise malformed(reason, data) from None


def _sse(reply: Reply) -> Iterator[tuple[float | None, bytes]]:
    body = bytes(reply.body)
    # An unfinished last event was cut off, unless it is an end mark or an error.
    last = body.rstrip().rpartition(b"\n")[2].removeprefix(b"data:")
    if last.endswith(b"[DONE]") or is_error(last):
        body += b"\n\n"
    body = body[: max(body.rfind(b"\n"), body.rfind(b"\r")) + 1]
    data: list[bytes] = []
    kind, end = b"", 0
    for match in _LINE.finditer(body, len(_BOM) if body.startswith(_BOM) else 0):
        name, _, value = match[1].partition(b":")
        if name in (b"data", b"error"):
            data.append(value.removeprefix(b" "))
            kind, end = name if name == b"error" else kind, match.end(1)
        elif name == b"event":
            kind = value.strip()
        elif name not in (b"", b"id", b"retry"):
            if is_error(match[1]):
                raise in_stream(match[1])
            # The standard says to ignore such a line, but it may be what is left of a token.
            raise malformed("a line that is no part of an event", match[1])
        elif not match[1]:
            if kind == b"error":
                raise in_stream(b"\n".join(data))
            if any(data) and kind != b"ping":
                _, at = reply.arrivals[bisect.bisect_left(reply.arrivals, (end,))]
                yield at, b"\n".join(data)
            data, kind = [], b""


def holds_nan(logprobs: Any) -> bool:
    """Servers write NaN as NaN, or as a null or a string where a log-probability belongs."""
    if isinstance(logprobs, dict):
        listed = logprobs.get("token_logprobs")
        own = [logprobs.get("logprob", 0), *(listed if isinstance(listed, list) else ())]
        return None in own or "NaN" in own or any(map(holds_nan, logprobs.values()))
    if isinstance(logprobs, list):
        return any(map(holds_nan, logprobs))
    return isinstance(logprobs, float) and math.isnan(logprobs)


def whole_ids(ids: list[int], reported: int | None) -> list[int] | None:
    """Ids with some missing are worse than none: they would be hashed and audited as whole."""
    return ids if ids and reported in (None, len(ids)) else None


def first_token_s(arrivals: list[float], tokens: int) -> float | None:
    """Unknown for an answer held back and sent at once, which would seem to decode in no time."""
    held_back = len(set(arrivals)) == 1 and tokens > 2  # two may be one word and the end token
    return arrivals[0] if arrivals and not held_back else None
