"""HTTP with deadlines and a size limit, and the errors that a server's replies stand for.

While a reply arrives, its bytes are only stamped and kept. Parsing comes afterwards, so that
nothing is on the clock but the server.
"""

import contextlib
import copy
import http.client
import json
import re
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Self
from urllib.parse import urlsplit

from laneproof.definitions.lane import Deadlines
from laneproof.engines.proxy import proxy_for
from laneproof.errors import (
    RATE_LIMITED,
    Cancelled,
    DefinitionError,
    EngineError,
    LaneproofError,
    TransientError,
)
from laneproof.printable import quote

_CONNECT_DEADLINE_S = 10
_BASE_REPLY_BYTES = 16 << 20
_BYTES_PER_TOKEN = 4096  # an event a token, with twenty top log-probabilities
_DONE = re.compile(rb"[\r\n]data: ?\[DONE\]\s*\Z")
_DOCUMENT = re.compile(rb"\s*[{\[<]")
_KEY_MARK = "<API key>**"
_SHORTEST_REAL_KEY = 12  # below it are stand-ins such as "ollama", which a model may well say


@dataclass
class Reply:
    started_at: float
    body: bytearray = field(default_factory=bytearray)
    arrivals: list[tuple[int, float]] = field(default_factory=list)
    """The length of the body after each read, and the seconds since the request was sent."""
    elapsed_s: float = 0.0
    fault: EngineError | None = None
    """Why the body stops where it does. What did arrive may say more."""

    @property
    def is_stream(self) -> bool:
        """By its first byte, for proxies get the content type wrong."""
        return not _DOCUMENT.match(self.body)


class Endpoint:
    def __init__(
        self,
        base_url: str,
        api_key: str | None,
        deadlines: Deadlines,
        env: Mapping[str, str],
        about_the_key: str = "check the key",
    ) -> None:
        self._about_the_key = about_the_key
        self._url = url = urlsplit(base_url)
        self.port = url.port or (443 if url.scheme == "https" else 80)
        path = url.path.rstrip("/")
        self._root = path.removesuffix("/v1")
        self._api = path or "/v1"
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self._proxy = proxy_for(url, env)
        self._headers = {"Content-Type": "application/json", "Connection": "close"}
        if self._proxy and not self._tls:  # else it is told once, and sees only a tunnel
            self._headers |= self._proxy.headers
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._secret = api_key if len(api_key or "") >= _SHORTEST_REAL_KEY else None
        self.deadlines = deadlines
        self._in_flight: set[socket.socket] = set()
        self._aborted = threading.Event()
        self._last_event: int | None = None

    def for_one_request(self, patience: float, last_event: int | None) -> Self:
        """With longer deadlines. It hangs up at the `last_event` of a stream, if one is given."""
        own, usual = copy.copy(self), self.deadlines
        longer = {"attempt_s": usual.attempt_s * patience, "stall_s": usual.stall_s * patience}
        own.deadlines, own._last_event = usual.model_copy(update=longer), last_event
        return own

    def send(self, path: str, body: object = None, tokens: int = 0) -> Reply:
        """POST `body`, or GET without one. A path under /v1 goes under the base URL's own."""
        path = self._api + path[3:] if path.startswith("/v1/") else self._root + path
        url = f"{self._url.scheme}://{self._url.netloc}{path}"
        if self._url.query:
            path += f"{'&' if '?' in path else '?'}{self._url.query}"
        if self._proxy and not self._tls:
            path = f"http://{self._url.netloc}{path}"
        payload = None if body is None else json.dumps(body).encode()
        # A connection each, made before the clock starts: a kept one may have been closed unseen.
        with contextlib.closing(self._connect(url)) as connection:
            sock = connection.sock
            self._in_flight.add(sock)
            try:
                if self._aborted.is_set():
                    raise EngineError("the engine has been closed")
                return self._exchange(connection, url, path, payload, tokens)
            finally:
                self._in_flight.discard(sock)

    def _connect(self, url: str) -> http.client.HTTPConnection:
        server, proxy = (self._url.hostname or "", self.port), self._proxy
        host, port = (proxy.host, proxy.port) if proxy else server
        connection = (
            http.client.HTTPSConnection(host, port, timeout=_CONNECT_DEADLINE_S, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(host, port, timeout=_CONNECT_DEADLINE_S)
        )
        if proxy and self._tls:
            connection.set_tunnel(*server, proxy.headers)
        try:
            connection.connect()
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            connection.close()
            raise _unreached(f"{url} through the proxy {host}" if proxy else url, error) from None
        connection.sock.settimeout(self.deadlines.attempt_s)
        return connection

    def _exchange(
        self,
        connection: http.client.HTTPConnection,
        url: str,
        path: str,
        payload: bytes | None,
        tokens: int,
    ) -> Reply:
        sock = connection.sock
        reply, clock = Reply(time.time()), time.perf_counter()
        try:
            connection.request("GET" if payload is None else "POST", path, payload, self._headers)
            response = connection.getresponse()
        except TimeoutError:
            raise self._hang(url) from None
        except (OSError, http.client.HTTPException) as error:
            message = f"{url} hung up without an answer: {error!r}"
            raise TransientError(message, code="connection_failed") from None
        with response:
            try:
                self._read(
                    response, sock, reply, clock, _BASE_REPLY_BYTES + tokens * _BYTES_PER_TOKEN
                )
            except TimeoutError:
                reply.fault = self._silence(url, time.perf_counter() - clock)
            except (OSError, ValueError, http.client.HTTPException):
                reply.fault = cut_short()
            reply.elapsed_s = time.perf_counter() - clock
        if self._secret:
            # Before a quotation can cut it in two, and at its own length, for `arrivals`.
            mark = _KEY_MARK.ljust(len(self._secret), "*")
            reply.body = reply.body.replace(self._secret.encode(), mark.encode())
        if response.status != 200:
            retry_after = response.getheader("Retry-After")
            raise from_status(
                url, response.status, bytes(reply.body[:4096]), retry_after, self._about_the_key
            )
        return reply

    def _read(
        self,
        response: http.client.HTTPResponse,
        sock: socket.socket,
        reply: Reply,
        clock: float,
        limit: int,
    ) -> None:
        body, arrivals = reply.body, reply.arrivals
        attempt_s, stall_s = self.deadlines.attempt_s, self.deadlines.stall_s
        sock.settimeout(max(attempt_s - (time.perf_counter() - clock), 1e-3))
        while chunk := response.read1(1 << 16):
            now = time.perf_counter() - clock
            if now >= attempt_s:
                raise TimeoutError
            if not arrivals or now > attempt_s - stall_s:
                sock.settimeout(min(stall_s, attempt_s - now))
            body += chunk
            arrivals.append((len(body), now))
            if len(body) > limit:
                message = f"the reply grew past {limit >> 20} MB"
                reply.fault = EngineError(message, code="reply_too_large")
                return
            if b"]" in chunk[-5:] and _DONE.search(body[-20:]):
                return  # some servers hold the connection open afterwards
            if self._last_event and reply.is_stream and body.count(b"data:") >= self._last_event:
                raise Cancelled
        if response.length:
            raise http.client.IncompleteRead(b"")

    def _silence(self, url: str, after_s: float) -> EngineError:
        if after_s >= self.deadlines.attempt_s:
            return self._hang(url)
        message = f"the stream stalled for {self.deadlines.stall_s:g} s (deadlines.stall_s)"
        return TransientError(message, code="stream_stalled")

    def _hang(self, url: str) -> EngineError:
        message = f"{url} gave no whole answer in {self.deadlines.attempt_s:g} s"
        return EngineError(message, code="engine_hang")

    def shows_key(self, text: str) -> bool:
        """As it was marked on arrival, or as it comes together from several events."""
        return self._secret is not None and (self._secret in text or _KEY_MARK in text)

    def abort(self) -> None:
        """Make every request fail at once, those in flight too."""
        self._aborted.set()
        for sock in self._in_flight.copy():
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)


def _unreached(place: str, error: Exception) -> LaneproofError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return DefinitionError(
            f"the certificate of {place} is not trusted: {error.verify_message}; correct base_url, "
            "or give the file of the authority that signed it in SSL_CERT_FILE",
            code="bad_certificate",
        )
    message = f"cannot connect to {place}: {getattr(error, 'strerror', None) or error}"
    return TransientError(message, code="connection_failed")


_NAN = re.compile(r"\bnan\b|Out of range float values", re.IGNORECASE)
# The last three are also what a server, or the proxy before it, says while the model loads.
_CODES = {429: RATE_LIMITED, **dict.fromkeys([502, 503, 504], "server_unavailable")}


def from_status(
    url: str, status: int, body: bytes, retry_after: str | None, about_the_key: str
) -> LaneproofError:
    said = _message(body)
    message = f"{url} answered {status}: {quote(said, 300)}"
    if _NAN.search(said):  # vLLM cannot write NaN as JSON, and has called that a 400 and a 500
        return EngineError(message, code="nan_logprobs")
    if status in (408, 429) or status >= 500:
        wait_s = _seconds(retry_after)
        message += f", and asked for a wait of {wait_s:.0f} s" if wait_s else ""
        return TransientError(
            message, code=_CODES.get(status, "server_error"), retry_after_s=wait_s
        )
    if status in (401, 403):
        return DefinitionError(f"{message}; {about_the_key}", code="unauthorized")
    if status < 400:
        return DefinitionError(f"{message}; redirects are not followed, so correct base_url")
    return DefinitionError(message, code="request_refused")


def in_stream(data: bytes) -> EngineError:
    said = _message(data)
    message = f"an error came inside a 200 stream: {quote(said, 300)}"
    if _NAN.search(said):
        return EngineError(message, code="nan_logprobs")
    if re.search(rb'"code": ?400\b', data):
        return EngineError(message, code="request_refused")
    return TransientError(message, code="stream_error")


def is_error(data: bytes) -> bool:
    if b'"error"' not in data:
        return False
    event = _object(data)
    return bool(event.get("error")) or event.get("object") == "error"


def malformed(reason: str, data: bytes) -> TransientError:
    sample = quote(data[:200].decode(errors="replace"), 120)
    return TransientError(f"the server sent {reason}: {sample}", code="malformed_event")


def cut_short() -> TransientError:
    return TransientError("the stream ended before the answer did", code="stream_cut")


def _object(data: bytes) -> dict[str, object]:
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _message(body: bytes) -> str:
    reply = _object(body)
    error = reply.get("error") or reply
    said = error.get("message") or error.get("detail") if isinstance(error, dict) else error
    return str(said) if said else body.decode(errors="replace").strip()


def _seconds(retry_after: str | None) -> float | None:
    """Retry-After is a number of seconds or a date."""
    if retry_after is None:
        return None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        return None
