"""An engine behind HTTP: started or attached to, waited for, and stopped if we started it."""

import contextlib
import json
import shlex
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.lane import Deadlines, Lane
from laneproof.definitions.request import DEFAULT_TRANSPORT_RETRIES
from laneproof.engines.dialect import Dialect
from laneproof.engines.endpoint import Endpoint
from laneproof.engines.environment import about_the_key, api_key
from laneproof.engines.failures import engine_failure, with_retries
from laneproof.engines.program import program_sha256
from laneproof.engines.protocol import Rendered, Request
from laneproof.errors import RATE_LIMITED, DefinitionError, EngineError, TransientError
from laneproof.processes.log import Log
from laneproof.processes.remote import ProcessTree
from laneproof.records.attempt import Prompt
from laneproof.worker import provenance
from laneproof.worker.wire import Completion, Counters, EngineInfo, TokenScore

_HOST = "127.0.0.1"
_STOP_GRACE_S = 10
_POLL_S = 0.2
_EXIT_WAIT_S = 1  # a server's socket closes a moment before its tree has gone
_LOST_SOCKET = ("connection_failed", "stream_cut")
_STILL_LOADING = ("connection_failed", "server_unavailable")


@dataclass(frozen=True)
class ServerCommand:
    argv: list[str]
    env: Mapping[str, str]
    unhonoured: dict[str, str] = field(default_factory=dict)
    """Each of the lane's options that the command leaves out, with the reason."""
    provenance: Callable[[], dict[str, Any]] = dict
    """Fields of `EngineInfo` that the files show, once the server has downloaded them."""


@dataclass(frozen=True)
class ServerLauncher:
    """The launcher of an engine that speaks HTTP."""

    dialect: type[Dialect]
    command: Callable[[Lane, list[str], Mapping[str, str], Log], ServerCommand] | None = None
    """Builds the command for a lane that has none. The list is `--host` and `--port`."""
    default_env: Mapping[str, str] = field(default_factory=dict)
    """For a server that laneproof starts, unless the lane's environment says otherwise."""

    def __call__(self, lane: Lane, env: Mapping[str, str], log: Log) -> "ServerEngine":
        base_url, command = lane.base_url or f"http://{_HOST}:{_free_port()}", None
        endpoint = Endpoint(
            base_url, api_key(lane, env), lane.deadlines, env, about_the_key(lane, env)
        )
        if not lane.attaches:
            port = _unused_port_of(base_url, lane)
            command = self._command(lane, port, {**self.default_env, **env}, log)
        return ServerEngine(self.dialect(lane, endpoint), command, log)

    def _command(self, lane: Lane, port: int, env: Mapping[str, str], log: Log) -> ServerCommand:
        address = ["--host", _HOST, "--port", str(port)]
        if self.command and not lane.command:
            return self.command(lane, address, env, log)
        argv = [word.replace("{port}", str(port)) for word in lane.command]
        if argv == lane.command and not lane.base_url:
            argv += address
        return ServerCommand([word.replace("{model}", lane.model or "") for word in argv], env)


def option_flags(options: Mapping[str, object]) -> list[str]:
    """Options as a command's flags: `--name VALUE...`, or `--name` and `--no-name` for a switch."""
    words = []
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(_flag(name if value else f"no_{name}"))
        elif value is not None:
            words += [_flag(name), *map(as_word, value if isinstance(value, list) else [value])]
    return words


def _flag(name: str) -> str:
    return name if name.startswith("-") else f"--{name.replace('_', '-')}"


def as_word(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class ServerEngine:
    """Without a command, it attaches to a running server and never stops it."""

    def __init__(self, dialect: Dialect, command: ServerCommand | None, log: Log) -> None:
        self._dialect, self._log = dialect, log
        self._lane, self._endpoint = dialect.lane, dialect.endpoint
        self._tree: ProcessTree | None = None
        self.pid: int | None = None
        if command:
            log.heading(log.mask(shlex.join(command.argv)))
            self._tree = ProcessTree(command.argv, command.env, log, grace_s=_STOP_GRACE_S)
            self.pid = self._tree.pid
        try:
            with self._diagnosing("starting"):
                info = self._wait_until_ready() if command else with_retries(dialect.handshake)
            self.info = _completed(info, dialect, command)
            if command and self.pid and self._lane.command:
                program = program_sha256(command.argv, command.env, self.pid, self._endpoint.port)
                self.info = replace(self.info, program_sha256=program)
        except BaseException:
            self.close()
            raise

    def _wait_until_ready(self) -> EngineInfo:
        assert self._tree is not None
        startup_s = self._lane.deadlines.startup_s
        give_up, faults = time.monotonic() + startup_s, 0
        while True:
            try:
                with self._deadline(max(give_up - time.monotonic(), _POLL_S)):
                    return self._dialect.handshake()
            except TransientError as error:
                faults += error.code not in _STILL_LOADING
                if self._tree.ending(_POLL_S) or faults > DEFAULT_TRANSPORT_RETRIES:
                    raise
                if time.monotonic() > give_up:
                    message = f"not ready in {startup_s:g} s, and the last error was: {error}"
                    raise EngineError(message, code="engine_hang") from None

    @contextlib.contextmanager
    def _deadline(self, seconds: float) -> Iterator[None]:
        """For a request that may take long, and may be silent throughout."""
        self._endpoint.deadlines = Deadlines(attempt_s=seconds, stall_s=seconds)
        try:
            yield
        finally:
            self._endpoint.deadlines = self._lane.deadlines

    def render(self, prompt: Prompt) -> Rendered:
        with self._diagnosing("rendering a prompt"):
            return with_retries(lambda: self._dialect.render(prompt))

    def compile_grammar(self, grammar: Grammar) -> str | None:
        """Servers compile a grammar on first use, so use it once, for one token."""
        request = Request(self.render(self._dialect.test_prompt), 1, grammar=grammar)
        with (
            self._deadline(self._lane.deadlines.grammar_s),
            self._diagnosing(f"compiling the grammar {grammar.name}", refusable=True),
        ):
            with_retries(lambda: self._dialect.generate(request))
        return self._dialect.grammar_backend(self.info)

    def generate(self, request: Request) -> Completion:
        with self._diagnosing("generating"):
            done = self._dialect.generate(request)
            if self._endpoint.shows_key(
                f"{done.reasoning}{done.text} {done.parsed} {done.reparsed}"
            ):
                # Kept, it would leak; masked, it would be judged as something that it was not.
                raise EngineError("the answer holds the API key", code="key_in_output")
            return done

    def score(self, prompt_ids: list[int], token_ids: list[int], top_k: int) -> list[TokenScore]:
        with self._diagnosing("scoring"):
            return with_retries(lambda: self._dialect.score(prompt_ids, token_ids, top_k))

    def decode_tokens(self, token_ids: list[int]) -> list[str]:
        with self._diagnosing("decoding tokens"):
            return with_retries(lambda: [self._dialect.decode_token(token) for token in token_ids])

    def counters(self) -> Counters:
        return self._dialect.counters()

    def close(self) -> None:
        self._endpoint.abort()
        if self._tree:
            self._tree.stop()

    @contextlib.contextmanager
    def _diagnosing(self, doing: str, *, refusable: bool = False) -> Iterator[None]:
        """Put a fault down to its cause, which for a server of ours may be that it has died."""
        try:
            yield
        except (DefinitionError, EngineError) as error:
            said = self._log.mask(f"while {doing}: {error}")
            if isinstance(error, DefinitionError) or (
                refusable and error.code == "request_refused"
            ):
                raise DefinitionError(f"lane {self._lane.name}, {said}", code=error.code) from None
            dying_s = _EXIT_WAIT_S if error.code in _LOST_SOCKET else 0
            if self._tree and (ending := self._tree.ending(dying_s)):
                self.close()
                raise engine_failure(f"the server {ending} while {doing}", self._log) from None
            # A server that turns a request away is well, whatever its log once complained of.
            log = Log() if error.code == RATE_LIMITED else self._log
            failure = engine_failure(said, log, code=error.code)
            if isinstance(error, TransientError) and failure.code == error.code:
                raise TransientError(
                    said, code=error.code, log=failure.log, retry_after_s=error.retry_after_s
                ) from None
            raise failure from None
        self._log.forget_errors()


def _completed(info: EngineInfo, dialect: Dialect, command: ServerCommand | None) -> EngineInfo:
    """Add what the server cannot know: its files, and the settings that never reached it."""
    lane = dialect.lane
    unhonoured = dict(command.unhonoured) if command else {}
    if command is None or lane.command:
        reason = "the lane's command decides" if command else "the server was already running"
        unhonoured = {
            name: reason
            for name, value in lane.options.items()
            if info.settings.get(name) != value and name not in dialect.request_options
        }
    if info.asked_model:
        unhonoured["model"] = f"the server has loaded {info.model or 'one that it does not name'}"
    found = command.provenance() if command else {}
    if command and "weights_sha256" not in found and lane.model and Path(lane.model).exists():
        found = {**found, "weights_sha256": provenance.weights_sha256(Path(lane.model))}
    if not (info.model_sampling or "model_sampling" in found) and (
        model := info.model or lane.model
    ):
        found = {**found, "model_sampling": provenance.model_sampling(provenance.folder_of(model))}
    return replace(info, **found, unhonoured=unhonoured | info.unhonoured)


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as placeholder:
        return int(placeholder.getsockname()[1])


def _unused_port_of(base_url: str, lane: Lane) -> int:
    """Something already there would answer for our server, and be measured in its place."""
    url = urlsplit(base_url)
    port = url.port or 80
    try:
        socket.create_connection((url.hostname, port), timeout=2).close()
    except OSError:
        return port
    raise DefinitionError(
        f"lane {lane.name}: something already listens at {base_url}; "
        "stop it, or drop the lane's command to attach to it"
    )
