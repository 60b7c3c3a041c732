"""A watch's figures as a Prometheus text file, for node_exporter's textfile collector."""

from pathlib import Path
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

from laneproof.definitions.files import read_bytes, shown
from laneproof.errors import DefinitionError
from laneproof.records import disk
from laneproof.watch.rounds import Finding, State

_PREFIX = "laneproof_watch"


class MetricsFile:
    def __init__(self, lane: str, path: Path) -> None:
        """It is written at once, so that a path which is of no use is the first thing said."""
        held = read_bytes(path) if path.exists() else b""
        if held and not held.startswith(f"# HELP {_PREFIX}".encode()):
            raise DefinitionError(f"--metrics {shown(path)}: holds something else; name a new file")
        self._lane, self._path, self._registry = lane, path, CollectorRegistry()
        own: dict[str, Any] = {"namespace": _PREFIX, "registry": self._registry}
        self._state = Gauge("state", "1 for the confirmed state", ["lane", "state"], **own)
        self._rounds = Counter("rounds", "Rounds, by what each found", ["lane", "found"], **own)
        self._tokens = Counter("tokens", "Tokens judged", ["lane"], **own)
        self._time = Gauge(
            "last_round_timestamp_seconds", "When a round last ended", ["lane"], **own
        )
        self._write(None)

    def count(self, found: Finding, state: State | None) -> None:
        self._rounds.labels(self._lane, found.state).inc()
        self._tokens.labels(self._lane).inc(found.tokens)
        self._time.labels(self._lane).set_to_current_time()
        self._write(state)

    def _write(self, state: State | None) -> None:
        for each in get_args(State):
            self._state.labels(self._lane, each).set(each == state)
        disk.replace(self._path, generate_latest(self._registry), durable=False)
