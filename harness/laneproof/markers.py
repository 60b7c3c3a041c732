"""Markers that tell one request's answer from another's, such as LP-482913-7305.

The last group is a checksum, so a marker that a weak model miscopied is not taken for a leak.
"""

import re
from collections.abc import Iterator

from laneproof.hashing import sha256_text

_MARKER = re.compile(r"LP-([0-9]{6})-([0-9]{4})")
_SERIALS = 1_000_000
_STRIDE = 738_917  # shares no factor with _SERIALS, so a task's markers never recur


def marker_for(task: str, number: int) -> str:
    """The same on every lane, so that two runs of a task send the same prompts."""
    serial = f"{(int(sha256_text(task), 16) + number * _STRIDE) % _SERIALS:06}"
    return f"LP-{serial}-{_checksum(serial)}"


def markers_in(text: str) -> Iterator[re.Match[str]]:
    return (found for found in _MARKER.finditer(text) if found[2] == _checksum(found[1]))


def _checksum(serial: str) -> str:
    return f"{int(sha256_text(serial), 16) % 10_000:04}"
