"""How many requests a mix must answer before an intermittent fault is taken to be absent."""

import math
from collections.abc import Sequence

from laneproof.records.bisection import Sensitivity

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
