"""The bad lane with the guilty settings reverted, as a lane file."""

import tomllib
from pathlib import Path

import tomli_w

from laneproof.bisect.lanes import Lanes
from laneproof.bisect.search import Mix
from laneproof.definitions.lane import Deadlines
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.errors import DefinitionError
from laneproof.runner.lane_writer import LaneWriter


def reverted_lane(lanes: Lanes, kept: Mix, deadlines: Deadlines) -> tuple[str, list[str]]:
    """The file's text, and the secrets that it lacks."""
    bad = lanes.bad.definitions.lane
    reverted = ", ".join(lanes.names(lanes.everything - kept))
    written = LaneWriter(lanes.suite, lanes.masker, leaves_to_the_shell=True).write(
        lanes.settings(kept),
        bad.model_copy(update={"deadlines": deadlines, "public": lanes.public}),
        lanes.suite.find("lane", lanes.request.bad),
        f"{bad.name}, with {reverted} reverted",
    )
    if written is None:
        raise DefinitionError(f"no lane file can say what {bad.name} is; revert {reverted} by hand")
    return written


def fit_to_commit(text: str, path: Path, suite: Suite) -> str:
    """The file for `path`. It extends by name where that is sure to mean the same lane."""
    file = tomllib.loads(text)
    parent = Path(file.get("extends", path))
    found = {s.seen_from(path).names("lane").get(parent.stem) for s in (suite, Suite((BUILT_IN,)))}
    if found == {parent} and parent.stem != path.stem:
        return tomli_w.dumps(file | {"extends": parent.stem})
    return text
