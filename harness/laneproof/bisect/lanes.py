"""A bisection's two lanes: what was asked, what they differ in, and how to run a mix of them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from laneproof.bisect.records import Setting
from laneproof.bisect.search import Mix
from laneproof.definitions.base import Definition, parse
from laneproof.definitions.engine_registry import traits_of
from laneproof.definitions.lane_file import LaneFile, load_lane
from laneproof.definitions.request import RunRequest, resolve
from laneproof.definitions.suite import Suite
from laneproof.engines.environment import masker_for_all
from laneproof.errors import DefinitionError
from laneproof.fidelity.compare import with_probes
from laneproof.fidelity.records import Strictness
from laneproof.hashing import sha256_json
from laneproof.keys import keyed
from laneproof.records.manifest import Launch
from laneproof.runner.settings import Absent, Settings, as_file, differences, mixed, settings_of
from laneproof.runner.setup import Setup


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
        self.masker = masker_for_all(*((end.definitions.lane, end.env) for end in ends))
        self.public = sorted({name for end in ends for name in end.definitions.lane.public})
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
        if traits_of(file["engine"]).cache_variable:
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
        def shown(value: object, path: tuple[str, ...]) -> Any:
            if path[0] == "command" and isinstance(value, dict):
                return {flag: self.masker.command(words) for flag, words in value.items()}
            if path[0] == "command" and isinstance(value, list):
                return self.masker.command(value)
            return None if value == Absent() else self.masker.setting(path, value)

        return [
            Setting(name=d.name, good=shown(d.old, d.path), bad=shown(d.new, d.path))
            for d in self.differences
        ]

    def stored_request(self) -> dict[str, Any]:
        given = self.request.model_dump(exclude_unset=True)
        run = given["run"]
        return {**given, "run": {**run, "lane_flags": self.masker.data(run.get("lane_flags", {}))}}

    def definitions_sha256(self) -> str:
        ends = [keyed(end.stored_definitions()) for end in (self.good, self.bad)]
        for end in ends:
            end["lane"].pop("traits", None)
            del end["lane"]["deadlines"]  # neither changes any output
        limits = [keyed(self.request.strictness), self.request.max_requests]
        return sha256_json([*ends, *limits, self.names(self.everything)])


_SERVER = r"engine|base_url|command(\..*)?"
_MODEL = rf"{_SERVER}|model|options\.(revision|download_dir)|env\.(HF_.*|\w*CACHE\w*|HOME)"
_ENGINE = rf"{_SERVER}|python|program|env\.(PYTHON.*|\w*PATH|LD_.*|VIRTUAL_ENV|HOME)"
_CHOSEN_BY = {
    "weights": ("weights_sha256", _MODEL),
    "build": ("build_sha256", _ENGINE),
    "versions": ("versions", _ENGINE),
}


@dataclass(frozen=True)
class Origins:
    lanes: Lanes
    good: Launch
    bad: Launch

    def changed(self, launch: Launch, mix: Mix) -> list[str]:
        return [part for part, known in self._unexpected(launch, mix) if known]

    def crossed(self, launch: Launch, mix: Mix) -> list[str]:
        """Neither lane's, but chosen by settings of both, so it may or may not have changed."""
        return [part for part, known in self._unexpected(launch, mix) if not known]

    def _unexpected(self, launch: Launch, mix: Mix) -> Iterator[tuple[str, bool]]:
        """Each part, with whether there is just one thing that it should have been."""
        if launch.engine is None:
            return
        for part, (field, pattern) in _CHOSEN_BY.items():
            good, bad, own = (getattr(one.engine, field) for one in (self.good, self.bad, launch))
            choosers = self._choosers(pattern)
            expected = [good] if not choosers & mix else [bad] if choosers <= mix else [good, bad]
            if own not in expected:
                yield part, expected[0] == expected[-1]

    def _choosers(self, pattern: str) -> Mix:
        lanes = self.lanes
        if lanes.good.definitions.lane.command or lanes.bad.definitions.lane.command:
            pattern += r"|env\..*"  # a script may choose its server by any variable
        names = enumerate(lanes.names(lanes.everything))
        return Mix(number for number, name in names if re.fullmatch(pattern, name))
