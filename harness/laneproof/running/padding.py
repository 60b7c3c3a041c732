"""Filler that brings a prompt up to a length in tokens."""

import bisect
import random
from collections.abc import Callable

_WHO = ["The ferry", "A courier", "The night shift", "Our surveyor", "The depot", "An inspector"]
_DID = ["logged", "moved", "counted", "labelled", "weighed", "returned", "stacked", "sealed"]
_WHAT = ["crates", "barrels", "parcels", "sacks", "pallets", "reels", "drums", "cartons"]
_WHERE = ["at the quay", "in the yard", "by the gate", "near the bridge", "on the upper floor"]
_WHEN = ["before dawn", "on Monday", "after lunch", "last spring", "during the storm", "at dusk"]


def padding(seed: str, target: int, tokens_with: Callable[[str], int]) -> str:
    """The most filler with which the prompt stays within `target` tokens.

    It is varied prose, for a repeated phrase would teach the model to loop, and would flatter
    n-gram speculation.
    """
    pick = random.Random(seed)
    words: list[str] = []
    while len(words) < target:  # a word is at least a token
        parts = [pick.choice(choices) for choices in (_WHO, _DID, _WHAT, _WHERE, _WHEN)]
        parts.insert(2, str(pick.randrange(2, 90)))
        words += f"{' '.join(parts)}.".split()
    fitting = bisect.bisect_right(
        range(1, len(words)), target, key=lambda count: tokens_with(" ".join(words[:count]))
    )
    return " ".join(words[:fitting])


def exact(filler: str, target: int, tokens_with: Callable[[str], int]) -> str:
    """`filler`, with scraps in the room that was too small for its next word."""
    for scrap in (" a", "."):
        while tokens_with(filler) < tokens_with(filler + scrap) <= target:
            filler += scrap
    return filler
