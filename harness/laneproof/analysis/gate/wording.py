"""Short ways to state a requirement's standing."""

from collections.abc import Iterable, Sequence

from laneproof.records.promotion import Requirement, Showing

Finding = tuple[Showing, str, str]
"""A status, a code for the cause, and a sentence."""

PENDING: Finding = ("pending", "not_reached", "not reached")

_WORST_FIRST: Sequence[Showing] = ("failed", "unknown", "pending", "proven")
_MOST_LISTED = 12


def proven(detail: str) -> Finding:
    return "proven", "proven", detail


def requirement(name: str, findings: Iterable[Finding]) -> Requirement:
    """It stands as its worst finding does."""
    status, code, detail = min(findings, key=lambda f: _WORST_FIRST.index(f[0]), default=PENDING)
    return Requirement(name=name, status=status, code=code, detail=detail)


def requests(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:_MOST_LISTED])) + ", ..." * (len(numbers) > _MOST_LISTED)
    return f"request{'s' if numbers[1:] else ''} {listed}"
