"""Starting the engine that a lane names."""

from collections.abc import Mapping
from dataclasses import replace

from laneproof.definitions.lane import WORKER_ENGINES, Lane
from laneproof.engines.protocol import Engine
from laneproof.engines.servers.server_engine import ServerEngine
from laneproof.engines.worker_engine import WorkerEngine
from laneproof.processes.log import Log


def launch_engine(lane: Lane, env: Mapping[str, str], log: Log) -> Engine:
    engine: Engine = (WorkerEngine if lane.engine in WORKER_ENGINES else ServerEngine)(
        lane, env, log
    )
    engine.info = replace(engine.info, unhonoured=lane.unused_settings() | engine.info.unhonoured)
    return engine
