"""When two fingerprints are one lane to the ledger: they differ in nothing that could mend a fault.

It is worked out from the parts that an entry stores, so no stored fingerprint ever changes.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from laneproof.definitions.lane import THIS_MACHINE, Lane
from laneproof.differences import differences, flat
from laneproof.engines.fingerprint import CACHE_SETTINGS, OWN_CACHES
from laneproof.masking.harmless import sounds_secret
from laneproof.masking.masker import Masker
from laneproof.masking.seals import could_be, unsealed, withholds
from laneproof.records.manifest import Launch

# As the name of a variable, an option or a flag, in lower case and with "_" between its words.
_CHOOSES_A_GPU = r"visible_devices|affinity_mask|device_(?:selector|ordinal|order)|main_gpu"
_INERT = re.compile(
    rf"""(?:^|_)(?:{_CHOOSES_A_GPU}
        | port | host | host_ip | master_addr | uds | root_path | proxy | api_key
        | seed | pythonhashseed
        | alias | served_model_name | download_dir | tmpdir
        | metrics | webui | no_color | pythonunbuffered | pythonwarnings
    )$
    | (?:^|_)(?:log(?!_?prob)|logs|logging|loglevel|verbose|verbosity|quiet|tqdm|timeout|ssl)(?:_|$)
    | ^(?:v|tz|lang|lc_all|term)$""",
    re.VERBOSE,
)
_NO_GPU = ("", "-1")


@dataclass(frozen=True)
class Identity:
    lane: Lane
    fingerprint: str | None
    parts: dict[str, Any]

    @classmethod
    def of(cls, lane: Lane, launch: Launch) -> Self:
        return cls(lane, launch.fingerprint, launch.fingerprint_parts)

    def changes_in(self, other: Self, *, in_any_cache: bool = False) -> list[str]:
        """Those that could mend a fault of this lane.

        A part that only one of the two has was not yet recorded by the version that made the other.
        """
        shared = self.parts.keys() & other.parts.keys()
        # Both alike, though one version or one lane may have stored what the other withholds.
        masker = Masker(public={*self.lane.public} & {*other.lane.public})
        changed = differences(*(each._computing(shared, masker) for each in (self, other)))
        # A fault that shows in a cache made for the occasion is not that of a stale one.
        inert = {*CACHE_SETTINGS} if in_any_cache or self._had_a_new_cache() else set()
        # Of two running servers, the address may be all that shows. One lane's server has moved.
        if self.lane.name == other.lane.name or self._address() == other._address():
            inert.add("base_url")
        if "graphs" in self.parts.keys() ^ other.parts.keys():
            inert.add("mode")  # the settings say what was asked, and one may not have seen the rest
        # An earlier version took the lane's word for the model that a running server has.
        names = self.parts.get("model"), other.parts.get("model")
        if self.lane.attaches and self.lane.model == other.lane.model and self.lane.model in names:
            inert.add("model")
        return [
            p for p, both in changed.items() if p not in inert and other._is_a_setting(p, *both)
        ]

    def _is_a_setting(self, path: str, then: object, now: object) -> bool:
        """What is withheld may be a mere credential, unless this lane says that it is none."""
        name = path.rpartition(".")[2]
        if then is None or now is None:
            return not (sounds_secret(name) and withholds([then, now]))
        if Masker(public=self.lane.public).is_public(name):
            return not could_be(then, now)
        return not (could_be(then, now) or could_be(unsealed(now), unsealed(then)))

    def _computing(self, names: set[str], masker: Masker) -> dict[str, Any]:
        parts = {name: part for name, part in masker.data(self.parts).items() if name in names}
        # What the engine resolved speaks for the option, whether or not that was spelled out.
        resolved = {name for name, value in flat(parts.get("settings", {})) if value is not None}
        parts["options"] = {k: v for k, v in parts.get("options", {}).items() if k not in resolved}
        parts["command"] = _as_table(parts.get("command", []))
        parts["request"] = {str(at): part for at, part in enumerate(parts.get("request", []))}
        return {path: value for path, value in flat(parts) if not _is_inert(path, value)}

    def _had_a_new_cache(self) -> bool:
        return Path(self.lane.cache_root or "").parent.name == OWN_CACHES

    def _address(self) -> tuple[str | None, int | None, str]:
        url = urlsplit(self.lane.base_url or "")
        host = None if url.hostname in THIS_MACHINE else url.hostname
        return host, url.port, url.path.rstrip("/").removesuffix("/v1")


def _is_inert(path: str, value: object) -> bool:
    name = path.rpartition(".")[2].lstrip("-").replace("-", "_").lower()
    if re.search(_CHOOSES_A_GPU, name) and value in _NO_GPU:
        return False  # other kernels run
    return bool(_INERT.search(name))


def _as_table(command: Sequence[str]) -> dict[str, Any]:
    """Each flag or variable with its value, in no order, and under "words" all the rest."""
    table: dict[str, Any] = {}
    for name, value in _pairs(" ".join(command).split()):
        table[name] = f"{table[name]} {value}" if name in table else value
    return table


def _pairs(words: list[str]) -> Iterator[tuple[str, str]]:
    while words:
        word = words.pop(0)
        if named := re.fullmatch(r"([\w.-]+)=(.*)", word):
            yield named[1], named[2]
        elif _is_flag(word):
            yield word, words.pop(0) if words and not _is_flag(words[0]) else ""
        elif Path(word).name != "env":
            yield "words", word


def _is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z]", word))
