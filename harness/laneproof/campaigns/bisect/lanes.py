"""A bisection's two lanes: what was asked, what they differ in, and how to run a mix of them."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field

from laneproof.campaigns.bisect.search import Mix
from laneproof.campaigns.bisect.settings import (
    Absent,
    Settings,
    as_file,
    differences,
    mixed,
    settings_of,
)
from laneproof.campaigns.compare import with_probes
from laneproof.definitions.base import Definition, parse
from laneproof.definitions.lane import CACHE_VARIABLES
from laneproof.definitions.lane_file import LaneFile, load_lane
from laneproof.definitions.request import RunRequest, resolve
from laneproof.definitions.strictness import Strictness
from laneproof.definitions.suite import Suite
from laneproof.engines.environment import api_key
from laneproof.errors import DefinitionError
from laneproof.hashing import sha256_json
from laneproof.masking import Masker
from laneproof.records.bisection import Setting
from laneproof.running.setup import Setup


class BisectRequest(Definition):
    good: str
    bad: str
    run: RunRequest = RunRequest()
    """The tasks, the plan, and the flags for both lanes."""
    probes: list[str] | None = None
    """None takes the suite's."""
    strictness: Strictness = Strictness()
    max_requests: int = Field(default=512, gt=0)
    """To a mix. The bad lane gets half as many, since a mix must outlast it to be clean."""
    out: str | None = None


class Lanes:
    def __init__(self, request: BisectRequest) -> None:
        shared = with_probes(request.run.in_its_suite(), request.probes)
        asked = (shared.with_changes({"lane": n}).anchored() for n in (request.good, request.bad))
        self.good, self.bad = ends = [Setup(each, resolve(each)) for each in asked]
        self.suite = Suite.at(shared.suite)
        self._base, other = (settings_of(end.definitions.lane) for end in ends)
        self.differences = list(differences(self._base, other))
        if not self.differences:
            raise DefinitionError(
                f"{request.good} and {request.bad} differ in no setting, so none can be guilty "
                "(a lane's flags apply to both)"
            )
        keys = [{"key": api_key(end.definitions.lane, end.env)} for end in ends]
        self.masker = Masker(*keys, *([end.env, end.definitions.lane.model_dump()] for end in ends))
        anchored = {
            "good": self.good.request.lane,
            "bad": self.bad.request.lane,
            "run": request.run.in_its_suite(),
            "out": request.out and os.path.abspath(request.out),
        }
        self.request = request.model_copy(update=anchored)
        self.everything = Mix(range(len(self.differences)))

    def names(self, mix: Mix) -> list[str]:
        return [self.differences[number].name for number in sorted(mix)]

    def settings(self, mix: Mix) -> Settings:
        return mixed(self._base, (self.differences[number] for number in mix))

    def setup(self, mix: Mix, name: str, cache: Path) -> Setup:
        """It compiles into `cache`: engines key compiled code by only some of their settings."""
        file = as_file(self.settings(mix), os.environ)
        if file["engine"] in CACHE_VARIABLES:
            file["cache_root"] = str(cache)
        good, bad = (dict(end.definitions.lane.deadlines) for end in (self.good, self.bad))
        file["deadlines"] = {key: max(good[key], bad[key]) for key in good}
        flags = parse(LaneFile, file, name)
        lane = load_lane(self.suite, None, flags).model_copy(update={"name": name})
        request = self.good.request.model_copy(update={"lane": None, "lane_flags": flags})
        setup = Setup(request, self.good.definitions.model_copy(update={"lane": lane}))
        setup.masker = self.masker  # a mix may hold a key without the setting that names it
        return setup

    def suspect_cache(self, mix: Mix) -> Path | None:
        """The bad lane's own cache, if the mix takes it. What is in there may be the fault."""
        cache = self.settings(mix).get("cache_root")
        return Path(cache) if cache and "cache_root" in self.names(mix) else None

    def stored_settings(self) -> list[Setting]:
        def shown(value: object, name: str) -> Any:
            return None if value == Absent() else self.masker.data(value, name)

        return [
            Setting(name=d.name, good=shown(d.old, d.path[-1]), bad=shown(d.new, d.path[-1]))
            for d in self.differences
        ]

    def stored_request(self) -> dict[str, Any]:
        given = self.request.model_dump(exclude_unset=True)
        run = given["run"]
        return {**given, "run": {**run, "lane_flags": self.masker.data(run.get("lane_flags", {}))}}

    def definitions_sha256(self) -> str:
        waiting = {"lane": {"deadlines": True}}  # these change no output
        ends = [
            end.stored_definitions().model_dump(exclude=waiting) for end in (self.good, self.bad)
        ]
        limits = [self.request.strictness.model_dump(), self.request.max_requests]
        return sha256_json([*ends, *limits, self.names(self.everything)])
