"""How a run says what it is doing, without printing."""

from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch


class Enough(Exception):
    """Raised by an observer from `launched` or `attempt`, to end the launch with nothing amiss."""


class Observer:
    """Hears nothing. Subclass it to listen."""

    def say(self, message: str) -> None:
        """Something worth keeping on the screen."""

    def doing(self, activity: str) -> None:
        """What the run is now waiting for."""

    def launched(self, launch: Launch) -> None:
        """Called once the engine is identified and has passed preflight."""

    def progress(self, settled: int, total: int | None) -> None:
        """How many repeats are delivered or given up. A soak run has no total."""

    def attempt(self, attempt: Attempt) -> None:
        """Called once the attempt is on disk."""


class Relay(Observer):
    """Passes everything on. Subclass it to listen in."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def say(self, message: str) -> None:
        self._observer.say(message)

    def doing(self, activity: str) -> None:
        self._observer.doing(activity)

    def launched(self, launch: Launch) -> None:
        self._observer.launched(launch)

    def progress(self, settled: int, total: int | None) -> None:
        self._observer.progress(settled, total)

    def attempt(self, attempt: Attempt) -> None:
        self._observer.attempt(attempt)
