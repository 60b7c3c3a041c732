"""Holding an output to the hashes that its task pins."""

from collections.abc import Iterable, Iterator, Mapping

from laneproof.definitions.task import HASH_LEVELS, HashLevel, Pin
from laneproof.records.validation import Failure


def pin_failures(pins: Iterable[Pin], hashes: Mapping[HashLevel, str | None]) -> Iterator[Failure]:
    for pin in pins:
        for level in HASH_LEVELS:
            pinned, actual = getattr(pin, level), hashes[level]
            if pinned and actual is None:
                yield Failure("pin_unchecked", f"the {level} hash is pinned, but is not known")
            elif pinned and actual != pinned:
                yield Failure("pin_mismatch", f"the {level} hash is {actual}, not {pinned}")
