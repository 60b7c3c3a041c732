"""Which lane a command means when it names none."""

import importlib.util
import os

from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import Suite
from laneproof.engines.worker_engine import package_folder


def with_default_lane(request: RunRequest) -> tuple[RunRequest, str | None]:
    """The request with the choice made, and a sentence about it unless the user made it."""
    if request.lane:
        return request, None
    suite, flags = Suite.at(request.suite), request.lane_flags
    if not flags.base_url and (named := suite.default_lane()):
        source = "LANEPROOF_LANE" if os.environ.get("LANEPROOF_LANE") else "the suite's suite.toml"
        return request.with_changes({"lane": named}), f"No --lane: using the one in {source}."
    if flags.engine:
        engine, chosen = flags.engine, f"--engine {flags.engine}"
    elif flags.base_url:
        engine, chosen = "openai", "the openai dialect, which any server speaks"
    elif _has_vllm(flags.python):
        engine, chosen = "vllm", "vLLM, which is installed"
    else:
        engine, chosen = "embedded", "the embedded engine (no vLLM here)"
    small = f"small-{engine}"
    if flags.model or flags.base_url or small not in suite.names("lane"):
        said = None if flags.engine else f"No --lane: using {chosen}."
        return request.with_changes({"lane_flags": {"engine": engine}}), said
    said = f"No --lane or --model: using {chosen}, with a small model."
    return request.with_changes({"lane": small}), said


def _has_vllm(python: str | None) -> bool:
    if python is None:
        return importlib.util.find_spec("vllm") is not None
    return package_folder(os.path.expanduser(python), "vllm") is not None
