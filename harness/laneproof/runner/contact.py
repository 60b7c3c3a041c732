"""A lane for someone who has written none: a running server's, a default one, or a new suite's."""

import os
import sys
from pathlib import Path

from laneproof.definitions.lane_file import LaneFile, load_lane
from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import STARTER_LANE, Suite, write_starter_suite
from laneproof.engines.recognition import GENERIC, Recognition, recognise
from laneproof.engines.worker_engine import has_extra, install_command, package_folder
from laneproof.errors import DefinitionError, suggestion
from laneproof.masking.masker import Masker
from laneproof.runner.context import Observer


def with_its_engine(request: RunRequest, observer: Observer) -> RunRequest:
    """In its suite. A server with no lane and no engine is asked once, and the answer is stored."""
    request = request.in_its_suite()
    flags = request.lane_flags
    if request.lane or flags.engine or not flags.base_url:
        return request
    found = _recognised(flags, observer)
    changes = {"engine": found.engine, "base_url": found.base_url}
    return request.with_changes({"lane_flags": changes})


def _recognised(flags: LaneFile, observer: Observer) -> Recognition:
    unknown = flags.model_copy(update={"engine": GENERIC, "controls": [], "patch": None})
    return recognise(load_lane(Suite.at("."), None, unknown), observer.say)


def with_default_lane(request: RunRequest) -> tuple[RunRequest, str | None]:
    """The request with the choice made, and a sentence about it unless the user made it."""
    flags = request.lane_flags
    if request.lane or flags.base_url:
        return request, None
    suite = Suite.at(request.suite)
    if named := suite.default_lane():
        source = "LANEPROOF_LANE" if os.environ.get("LANEPROOF_LANE") else "the suite's suite.toml"
        return request.with_changes({"lane": named}), f"No --lane: using the one in {source}."
    if flags.engine:
        engine, chosen = flags.engine, f"--engine {flags.engine}"
    elif _has_vllm(flags.python):
        engine, chosen = "vllm", "vLLM, which is installed"
    else:
        engine, chosen = "embedded", "the embedded engine (no vLLM here)"
    small = f"small-{engine}"
    if flags.model or small not in suite.names("lane"):
        said = None if flags.engine else f"No --lane: using {chosen}."
        return request.with_changes({"lane_flags": {"engine": engine}}), said
    said = f"No --lane or --model: using {chosen}, with a small model."
    return request.with_changes({"lane": small}), said


def _has_vllm(python: str | None) -> bool:
    if python is None:
        return has_extra("vllm")
    return package_folder(os.path.expanduser(python), "vllm") is not None


def start_suite(folder: Path, flags: LaneFile, observer: Observer) -> tuple[str | None, list[str]]:
    """Writes the starter suite. Gives a lane that can run here, if any can, and what to note."""
    own = Path(STARTER_LANE).stem
    if flags.base_url:
        write_starter_suite(folder, _lane_settings(flags, observer))
        is_plain = Masker().data(flags.base_url, "base_url") == flags.base_url
        return own, [] if is_plain else [
            f"{STARTER_LANE} holds the whole URL, with any secret in it"
        ]
    write_starter_suite(folder)
    for extra, lane in [("embedded", own), ("vllm", "small-vllm")]:
        if has_extra(extra):
            return lane, []
    return None, [
        "no engine is installed here; to use a running server: laneproof run --task price "
        "--base-url URL",
        f"or, for a small model on the CPU: {install_command(sys.executable, 'embedded')}",
    ]


def _lane_settings(flags: LaneFile, observer: Observer) -> dict[str, object]:
    found = _recognised(flags, observer)
    if len(found.models) != 1 and not flags.model:
        hint = suggestion("", found.models)
        raise DefinitionError(f"say with --model which of the server's models to use{hint}")
    lane = {"description": "A running server", "engine": found.engine}
    return {**lane, **flags.model_dump(exclude_unset=True), "base_url": found.base_url}
