"""Starting the engine that a lane names."""

from collections.abc import Mapping

from laneproof.definitions.lane import Lane
from laneproof.engines.protocol import Engine
from laneproof.engines.worker_engine import WorkerEngine
from laneproof.processes.log import Log


def launch_engine(lane: Lane, env: Mapping[str, str], log: Log) -> Engine:
    return WorkerEngine(lane, env, log)
