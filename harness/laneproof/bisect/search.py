"""Which mixes to try, and for how many requests. Nothing here knows of engines."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from laneproof.bisect.records import Outcome, Sensitivity

Mix = frozenset[int]
"""The settings, by number, that are taken from the bad lane."""

_MOST_HALVES, _DRAWS = 10, 40


class Unrepeatable(Exception):
    """A mix of all the bad lane's settings does not show its fault."""


@dataclass
class Search:
    """`trial` is asked at most once about a mix."""

    settings: int
    trial: Callable[[Mix], Outcome]
    causes: list[Mix] = field(default_factory=list)
    """Each was seen to be faulty as a mix, and with any one setting less was not."""
    dependents: Mix = frozenset()
    """Not guilty, but the bad lane cannot be run with them once the guilty are reverted."""
    cleared: Mix | None = None
    """What is left of the bad lane, once that has been seen to be clean."""

    def __post_init__(self) -> None:
        self._everything = Mix(range(self.settings))
        # On the bad lane's word, which is enough to steer by, and not to convict.
        self._seen: dict[Mix, Outcome] = {self._everything: "faulty"}
        self._recurs = False

    def run(self) -> None:
        """One cause among n settings takes at most ceil(log2 n) + 2 trials."""
        rest = self._everything
        while (outcome := self._try(rest)) != "clean":
            # Until a mix is clean, the good lane may have the fault too, at this many requests.
            doubt = self.causes and "clean" not in self._seen.values()
            if doubt and self._try(Mix()) != "clean":
                self.causes.clear()
                return
            if not rest:
                return
            found = self._smallest(rest, outcome)
            if outcome == "faulty":
                self.causes.append(found)
            else:
                self.dependents |= found
            rest -= found
        self.cleared = rest

    def inseparable(self, cause: Mix) -> Mix:
        """Those that may be innocent: without them, the others could not be judged."""
        return Mix(one for one in cause if self._seen.get(cause - {one}) == "skipped")

    def _smallest(self, pool: Mix, outcome: Outcome) -> Mix:
        found, rest = Mix(), sorted(pool)
        while not found or self._try(found) != outcome:
            self._see_it_recur(found)
            needed, rest = self._narrow(found, rest, outcome)
            found |= needed
        self._see_it_recur(found)
        while smaller := next((m for m in _one_less(found) if self._try(m) == outcome), None):
            found = smaller
        return found

    def _see_it_recur(self, found: Mix) -> None:
        """A fault that no mix has would otherwise be put down to all the settings together."""
        unseen = len(found) > 1 and [*self._seen.values()].count("faulty") == 1
        if (unseen or found == self._everything) and not self._recurs:
            self._recurs = self.trial(self._everything) == "faulty"
            if not self._recurs:
                raise Unrepeatable

    def _narrow(self, found: Mix, suspects: list[int], outcome: Outcome) -> tuple[Mix, list[int]]:
        """The suspect that completes the outcome, and the others that were there when it did."""
        kept: list[int] = []
        while len(suspects) > 1:
            for part in _splits(suspects):
                seen = self._guess(found.union(kept, part))
                if seen == outcome:
                    suspects = part
                    break
                if seen != "skipped":
                    kept, suspects = kept + part, [one for one in suspects if one not in part]
                    break
            else:
                break
        return Mix(suspects), kept

    def _guess(self, mix: Mix) -> Outcome:
        """Part of a clean mix is taken as clean. That only steers: every finding is tried."""
        within = any(mix <= other for other, seen in self._seen.items() if seen == "clean")
        return "clean" if within and mix not in self._seen else self._try(mix)

    def _try(self, mix: Mix) -> Outcome:
        if mix not in self._seen:
            self._seen[mix] = self.trial(mix)
        return self._seen[mix]


def _one_less(mix: Mix) -> list[Mix]:
    return [mix - {one} for one in sorted(mix) if len(mix) > 1]


def _splits(suspects: Sequence[int]) -> Iterator[list[int]]:
    """The first half; then, for settings that only start together, other halves and each alone."""
    half, draw = len(suspects) // 2, random.Random(0)
    halves = [suspects[:half], *(draw.sample(suspects, half) for _ in range(_DRAWS))]
    sides = (side for one in map(Mix, halves) for side in (one, Mix(suspects) - one))
    yield from map(sorted, itertools.islice(dict.fromkeys(sides), _MOST_HALVES))
    yield from ([one] for one in suspects)


RISK = 0.01
"""That a mix with the bad lane's fault is called clean."""
FAULTS_FOR_A_RATE = 5


def sensitivity(shown: Sequence[bool], first_round: int, most: int) -> Sensitivity:
    """`shown` says, of each request to the bad lane in turn, whether it showed the fault."""
    numbers = [number for number, faulty in enumerate(shown, 1) if faulty]
    if len(numbers) >= FAULTS_FOR_A_RATE:  # it may have been asked on, before they came to light
        shown = shown[: max(numbers[FAULTS_FOR_A_RATE - 1], first_round)]
    faults, among = sum(shown), len(shown)
    if not faults:
        return Sensitivity(faults=0, among=among, requests=among, chance_of_missing=None)
    # Never fewer than the bad lane needed, for its fault may only begin late.
    enough = (n for n in range(among, most) if _chance_of_missing(faults, among, n) <= RISK)
    requests = next(enough, max(among, most))
    chance = _chance_of_missing(faults, among, requests)
    return Sensitivity(faults=faults, among=among, requests=requests, chance_of_missing=chance)


def _chance_of_missing(faults: int, among: int, asked: int) -> float:
    """That all the faults in two launches with one rate fall in the first (Fisher's exact test)."""
    return math.prod((among - n) / (among + asked - n) for n in range(faults))
