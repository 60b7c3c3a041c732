"""Whether a launch had the weights and the engine of the lane that it takes them from.

No lane file shows these, and they may be replaced between two launches.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from laneproof.campaigns.bisect.lanes import Lanes
from laneproof.campaigns.bisect.search import Mix
from laneproof.records.manifest import Launch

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
