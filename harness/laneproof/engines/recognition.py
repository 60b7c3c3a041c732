"""Telling which engine a running server is, by asking it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from laneproof.definitions.engine_registry import every_registered, traits_of
from laneproof.definitions.lane import Deadlines, Lane
from laneproof.engines.endpoint import Endpoint
from laneproof.engines.environment import about_the_key, api_key, lane_environment, masker_for
from laneproof.engines.events import ServerJson, parse
from laneproof.engines.failures import with_retries
from laneproof.engines.launch import EngineSpec
from laneproof.errors import DefinitionError, EngineError, LaneproofError, TransientError
from laneproof.printable import quote

GENERIC = "openai"
_POLL_S = 0.5


class _Model(ServerJson):
    id: str
    owned_by: Any = None


class _Models(ServerJson):
    data: list[_Model]


@dataclass(frozen=True)
class Recognition:
    engine: str
    base_url: str
    """With /v1 added, if the server has its API there."""
    models: list[str]


def recognise(lane: Lane, say: Callable[[str], None]) -> Recognition:
    """Of a `lane` that has the generic engine. A server that does not answer is an error."""
    server = _Server(lane, say)
    try:
        return server.recognised()
    except LaneproofError as error:
        is_down = error.code == "connection_failed"
        hint = "; is the server running, and has it finished loading?" * is_down
        error.args = (server.masker.text(str(error)) + hint,)
        raise


class _Server:
    def __init__(self, lane: Lane, say: Callable[[str], None]) -> None:
        self._lane, self._say, self._env = lane, say, lane_environment(lane)
        self._specs = every_registered(EngineSpec)
        self.masker = masker_for(lane, self._env)
        self._shown = self.masker.data(lane.base_url, "base_url")

    def recognised(self) -> Recognition:
        for base_url in _spellings(str(self._lane.base_url)):
            if models := self._models(base_url):
                return Recognition(self._engine(base_url, models), base_url, [m.id for m in models])
        engine = self._fall_back("it lists no model at /v1/models")
        return Recognition(engine, str(self._lane.base_url), [])

    def _engine(self, base_url: str, models: list[_Model]) -> str:
        owners = {str(model.owned_by) for model in models if model.owned_by}
        claims = {
            engine: spec.signature
            for engine, spec in self._specs.items()
            if spec.signature and spec.signature.owned_by in owners
        }
        found = [e for e, own in claims.items() if self._get(e, base_url, own.path) is not None]
        if found[1:]:
            raise DefinitionError(
                f"the server at {self._shown} could be {' or '.join(found)}; choose with --engine"
            )
        if found:
            name = claims[found[0]].name
            self._say(f"Recognised {name} at {self._shown}: using the {found[0]} dialect.")
            return found[0]
        for own in claims.values():
            return self._fall_back(f"it says that it is {own.name}, but has no {own.path}")
        owner = f"are owned by {quote(', '.join(sorted(owners)))}" if owners else "name no owner"
        return self._fall_back(f"its models {owner}")

    def _fall_back(self, reason: str) -> str:
        self._say(
            f"Did not recognise the server at {self._shown} ({self.masker.text(reason)}): using "
            f"the {GENERIC} dialect, which cannot be a reference, and can be audited only if the "
            "server returns token ids. --engine names another."
        )
        return GENERIC

    def _models(self, base_url: str) -> list[_Model]:
        body = self._listing(base_url)
        try:
            return parse(_Models, body or b"").data
        except TransientError:
            return []

    def _listing(self, base_url: str) -> bytes | None:
        """An engine's key is tried only after a refusal, and only where its lane would send it."""
        by_key = {self._key(GENERIC): GENERIC}
        by_key |= {key: engine for engine in self._specs if (key := self._key(engine))}
        *first, last = by_key.values()
        for engine in first:
            try:
                return self._get(engine, base_url, "/v1/models")
            except DefinitionError as error:
                if error.code != "unauthorized":
                    raise
        return self._get(last, base_url, "/v1/models")

    def _as(self, engine: str) -> Lane:
        return self._lane.model_copy(update={"engine": engine, "traits": traits_of(engine)})

    def _key(self, engine: str) -> str | None:
        return api_key(self._as(engine), self._env)

    def _get(self, engine: str, base_url: str, path: str) -> bytes | None:
        """None if the server has no such path. One that says it is loading is waited for."""
        limits, advice = self._lane.deadlines, about_the_key(self._as(engine), self._env)
        brief = Deadlines(attempt_s=min(limits.attempt_s, limits.stall_s))
        endpoint = Endpoint(base_url, self._key(engine), brief, self._env, advice)
        give_up = None
        while True:
            try:
                reply = with_retries(lambda: endpoint.send(path))
            except DefinitionError as error:
                if error.code == "request_refused":
                    return None
                raise
            except EngineError as error:
                if error.code != "server_unavailable" or "Loading model" not in str(error):
                    raise
                if give_up is None:
                    give_up = time.monotonic() + limits.startup_s
                    self._say(f"The server at {self._shown} is still loading: waiting for it.")
                if time.monotonic() > give_up:
                    raise
                time.sleep(_POLL_S)
                continue
            if reply.fault:
                raise reply.fault
            return bytes(reply.body)


def _spellings(base_url: str) -> list[str]:
    """A path is taken for the API's own, but it may be only a proxy's prefix."""
    url = urlsplit(base_url)
    path = url.path.rstrip("/")
    if not path or path.endswith("/v1"):
        return [base_url]
    return [base_url, url._replace(path=f"{path}/v1").geturl()]
