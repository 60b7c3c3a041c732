"""Whether identical greedy requests gave identical outputs."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from laneproof.analysis.rows import Row
from laneproof.definitions.task import HASH_LEVELS, HashLevel
from laneproof.records.result import Stability


def stability(rows: Sequence[Row]) -> dict[HashLevel, Stability]:
    """Rejected attempts count too: a retry must not hide that the lane gave something else."""
    comparable = [row for row in rows if row.measured and row.judged and row.greedy_request]
    return {level: _at(level, comparable) for level in HASH_LEVELS}


def _at(level: HashLevel, rows: Sequence[Row]) -> Stability:
    requests: defaultdict[str | None, Counter[str | None]] = defaultdict(Counter)
    for row in rows:
        digest = row.hashes.get(level)
        if digest is None and level == "parsed":
            requests[row.greedy_request][None] += 1  # not parsing is a variant of its own
        elif digest is not None:
            requests[row.greedy_request][digest] += 1
    known = [counts for counts in requests.values() if set(counts) != {None}]
    commonest = known[0].most_common(1)[0][0] if len(known) == 1 else None
    repeated = [counts for counts in known if counts.total() > 1]
    compared = sum(counts.total() for counts in repeated)
    distinct = max(map(len, repeated), default=None)
    return Stability(
        compared=compared,
        distinct=distinct,
        commonest_share=sum(max(c.values()) for c in repeated) / compared if compared else None,
        commonest_sha256=commonest,
        stable=None if distinct is None else distinct == 1,
    )
