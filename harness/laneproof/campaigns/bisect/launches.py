"""A bisection's launches, each a stored run. One that the folder holds is not made again."""

from collections.abc import Callable
from pathlib import Path

from laneproof.errors import LANE_CHANGED, DefinitionError
from laneproof.records.attempt import Problem
from laneproof.records.bisection import Role
from laneproof.records.manifest import Launch
from laneproof.records.store import MANIFEST, StoredRun
from laneproof.running.observer import Observer

_ROLES: dict[str, Role] = {"good": "good", "bad": "bad", "audit": "audit"}


class Stop(Exception):
    """The bisection cannot go on."""

    def __init__(self, reason: str, error: Problem | None = None) -> None:
        super().__init__(reason)
        self.error = error


class Launches:
    def __init__(self, folder: Path, observer: Observer) -> None:
        self._folder, self._observer = folder, observer

    def folders(self) -> list[Path]:
        manifests = self._folder.glob(f"[0-9][0-9]*-*/{MANIFEST}")
        return sorted((path.parent for path in manifests), key=number_of)

    def get(
        self,
        name: str,
        start: Callable[[Path], None],
        keep: Callable[[Launch], bool] = lambda _: True,
        changed: Callable[[Launch], list[str]] = lambda _: [],
    ) -> StoredRun:
        """`keep` says whether an earlier launch of that name, which ran to its end, will do.
        `changed` names what a launch ran on that its lanes did not, and then it never will."""
        folders = self.folders()
        for run in (StoredRun(f) for f in folders if f.name.partition("-")[2] == name):
            if any(_is_whole(a) and keep(a) and not changed(a) for a in run.manifest().launches):
                return run
        number = max(map(number_of, folders), default=0) + 1
        run = StoredRun(self._folder / f"{number:02}-{name}")
        self._observer.say(f"Launch {number}: {name}")
        start(run.folder)
        launch = launch_of(run)
        if launch.ending == "interrupted":
            raise KeyboardInterrupt
        if not _is_whole(launch):
            raise Stop(f"launch {number} could not be completed", launch.error)
        if parts := changed(launch):
            raise DefinitionError(
                f"launch {number} ({name}) did not have the {' or '.join(parts)} that the "
                "bisection began with. Put that back and resume, or start a new bisection",
                code=LANE_CHANGED,
            )
        return run


def number_of(folder: Path) -> int:
    return int(folder.name.partition("-")[0])


def role_of(folder: Path) -> Role:
    return _ROLES.get(folder.name.split("-")[1], "mix")


def launch_of(run: StoredRun) -> Launch:
    if not (launches := run.manifest().launches):
        raise Stop(f"launch {number_of(run.folder)} could not be stored")
    return launches[-1]


def is_sound(launch: Launch) -> bool:
    return launch.error is None


def broke_down(launch: Launch) -> bool:
    """It started, and then crashed, hung or failed its preflight."""
    return bool(launch.engine and launch.error and launch.error.source in ("engine", "preflight"))


def ran(launch: Launch) -> bool:
    return is_sound(launch) or broke_down(launch)


def _is_whole(launch: Launch) -> bool:
    """It ended by its lane's doing or ours, and not by a signal, a validator or a full disk."""
    elsewhere = launch.error is not None and launch.error.source in ("check", "store")
    return launch.ending in ("finished", "stopped", "failed") and not elsewhere
