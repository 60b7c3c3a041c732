"""A server's life: started by us or attached to, made ready, watched, and stopped if it is ours."""

import contextlib
import shlex
import socket
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.lane import Deadlines, Lane
from laneproof.definitions.request import DEFAULT_TRANSPORT_RETRIES
from laneproof.engines.diagnosis import engine_failure
from laneproof.engines.environment import api_key
from laneproof.engines.protocol import Rendered, Request
from laneproof.engines.retries import with_retries
from laneproof.engines.servers.commands import HOST, Command, server_command
from laneproof.engines.servers.dialect import Dialect
from laneproof.engines.servers.endpoint import Endpoint
from laneproof.engines.servers.llama_dialect import LlamaDialect
from laneproof.engines.servers.openai_dialect import OpenAiDialect
from laneproof.engines.servers.vllm_dialect import VllmDialect
from laneproof.errors import DefinitionError, EngineError, TransientError
from laneproof.processes.log import Log
from laneproof.processes.tree import ProcessTree
from laneproof.records.attempt import Prompt
from laneproof.worker.wire import Completion, EngineInfo, TokenScore

_DIALECTS: dict[str, type[Dialect]] = {
    "vllm-server": VllmDialect,
    "llama-server": LlamaDialect,
    "openai": OpenAiDialect,
}
_STOP_GRACE_S = 10
_POLL_S = 0.2
_DYING_S = 1  # a server's socket closes a moment before its tree has gone
_LOST_SOCKET = ("connection_failed", "stream_cut")
_STILL_LOADING = ("connection_failed", "server_unavailable")


class ServerEngine:
    def __init__(self, lane: Lane, env: Mapping[str, str], log: Log) -> None:
        self._lane, self._log = lane, log
        self._tree: ProcessTree | None = None
        self.pid: int | None = None
        key, command = api_key(lane, env), None
        base_url = lane.base_url or f"http://{HOST}:{_free_port()}"
        if not lane.attaches:
            port = _unused_port_of(base_url, lane)
            command = server_command(lane, port, env, log)
            log.heading(log.mask(shlex.join(command.argv)))
            self._tree = ProcessTree(command.argv, command.env, log, grace_s=_STOP_GRACE_S)
            self.pid = self._tree.pid
        self._endpoint = Endpoint(base_url, key, lane.deadlines)
        self._dialect = _DIALECTS[lane.engine](lane, self._endpoint)
        try:
            with self._watched("starting"):
                info = self._wait_until_ready() if command else with_retries(self._dialect.meet)
            self.info = _completed(info, lane, command)
        except BaseException:
            self.close()
            raise

    def _wait_until_ready(self) -> EngineInfo:
        assert self._tree is not None
        startup_s = self._lane.deadlines.startup_s
        give_up, faults = time.monotonic() + startup_s, 0
        while True:
            try:
                with self._allowing(max(give_up - time.monotonic(), _POLL_S)):
                    return self._dialect.meet()
            except TransientError as error:
                faults += error.code not in _STILL_LOADING
                if self._tree.ending(_POLL_S) or faults > DEFAULT_TRANSPORT_RETRIES:
                    raise
                if time.monotonic() > give_up:
                    message = f"not ready in {startup_s:g} s, and lastly {error}"
                    raise EngineError(message, code="engine_hang") from None

    @contextlib.contextmanager
    def _allowing(self, seconds: float) -> Iterator[None]:
        """For a request that may take long, and may be silent throughout."""
        self._endpoint.deadlines = Deadlines(attempt_s=seconds, stall_s=seconds)
        try:
            yield
        finally:
            self._endpoint.deadlines = self._lane.deadlines

    def render(self, prompt: Prompt) -> Rendered:
        with self._watched("rendering a prompt"):
            return with_retries(lambda: self._dialect.render(prompt))

    def compile_grammar(self, grammar: Grammar) -> str | None:
        """Servers compile a grammar on first use, so use it once, for one token."""
        request = Request(self.render(self._dialect.greeting), 1, grammar=grammar)
        with (
            self._allowing(self._lane.deadlines.grammar_s),
            self._watched(f"compiling the grammar {grammar.name}", refusable=True),
        ):
            with_retries(lambda: self._dialect.generate(request))
        if self._lane.engine == "llama-server":
            return "gbnf"
        backend = self.info.settings.get("structured_outputs_config.backend")
        return None if backend == "auto" else backend

    def generate(self, request: Request) -> Completion:
        with self._watched("generating"):
            done = self._dialect.generate(request)
            if self._endpoint.shows_key(done.reasoning + done.text):
                # Kept, it would leak; masked, it would be judged as something that it was not.
                raise EngineError("the answer holds the API key", code="key_in_output")
            return done

    def score(self, prompt_ids: list[int], token_ids: list[int], top_k: int) -> list[TokenScore]:
        with self._watched("scoring"):
            return with_retries(lambda: self._dialect.score(prompt_ids, token_ids, top_k))

    def decode_tokens(self, token_ids: list[int]) -> list[str]:
        with self._watched("spelling tokens"):
            return with_retries(lambda: [self._dialect.decode_token(token) for token in token_ids])

    def close(self) -> None:
        self._endpoint.abort()
        if self._tree:
            self._tree.stop()

    @contextlib.contextmanager
    def _watched(self, doing: str, *, refusable: bool = False) -> Iterator[None]:
        """Put a fault down to its cause, which for a server of ours may be that it has died."""
        try:
            yield
        except (DefinitionError, EngineError) as error:
            said = self._log.mask(f"while {doing}: {error}")
            if isinstance(error, DefinitionError) or (
                refusable and error.code == "request_refused"
            ):
                raise DefinitionError(f"lane {self._lane.name}, {said}", code=error.code) from None
            dying_s = _DYING_S if error.code in _LOST_SOCKET else 0
            if self._tree and (ending := self._tree.ending(dying_s)):
                self.close()
                raise engine_failure(f"the server {ending} while {doing}", self._log) from None
            # A server that turns a request away is well, whatever its log once complained of.
            log = Log() if error.code == "rate_limited" else self._log
            failure = engine_failure(said, log, code=error.code)
            if isinstance(error, TransientError) and failure.code == error.code:
                raise TransientError(
                    said, code=error.code, log=failure.log, retry_after_s=error.retry_after_s
                ) from None
            raise failure from None
        self._log.forgive()


def _completed(info: EngineInfo, lane: Lane, command: Command | None) -> EngineInfo:
    """Add what the server cannot know: its files, and the settings that never reached it."""
    unhonoured = dict(command.unhonoured) if command else {}
    if command is None or lane.command:
        reason = "the lane's command decides" if command else "the server was already running"
        unhonoured = {
            name: reason
            for name, value in lane.options.items()
            if info.settings.get(name) != value
            and (lane.engine, name) != ("llama-server", "enable_prefix_caching")
        }
    found = command.provenance() if command else {}
    return replace(info, **found, unhonoured=unhonoured | info.unhonoured)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as placeholder:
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
