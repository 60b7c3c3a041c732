"""Which lane a command means when it names none."""

import importlib.util
import os
import subprocess

from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import Suite


def with_default_lane(request: RunRequest) -> tuple[RunRequest, str | None]:
    """The request with the choice made, and a sentence about it unless the user made it."""
    if request.lane:
        return request, None
    suite, flags = Suite.at(request.suite), request.lane_flags
    if named := suite.default_lane():
        source = "LANEPROOF_LANE" if os.environ.get("LANEPROOF_LANE") else "the suite's suite.toml"
        return request.with_changes({"lane": named}), f"No --lane: using the one in {source}."
    engine = flags.engine or ("vllm" if _has_vllm(flags.python) else "embedded")
    reason = {"vllm": "vLLM, which is installed", "embedded": "the embedded engine (no vLLM here)"}
    chosen = f"--engine {engine}" if flags.engine else reason[engine]
    small = f"small-{engine}"
    if flags.model or small not in suite.names("lane"):
        said = None if flags.engine else f"No --lane: using {chosen}."
        return request.with_changes({"lane_flags": {"engine": engine}}), said
    said = f"No --lane or --model: using {chosen}, with a small model."
    return request.with_changes({"lane": small}), said


def _has_vllm(python: str | None) -> bool:
    if python is None:
        return importlib.util.find_spec("vllm") is not None
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('vllm'))"
    command = [os.path.expanduser(python), "-c", probe]
    try:
        return subprocess.run(command, capture_output=True, timeout=60, check=False).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False  # the launch will say what is wrong with this Python
