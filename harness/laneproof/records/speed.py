"""A speed or a ratio of speeds, as several launches show it."""

from laneproof.records.base import Record
from laneproof.records.preflight import Proof


class Estimate(Record):
    value: float
    low: float | None
    high: float | None
    """One launch gives no interval."""
    launches: int

    def at_least(self, bound: float) -> Proof:
        if self.low is not None and self.low >= bound:
            return "proven"
        return "failed" if self.high is not None and self.high < bound else "unknown"
