"""Whether a lane delivers as often as its reference does, request by request.

On real traffic the model itself misses, so only the requests on which they differ tell much.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from laneproof.definitions.traffic import about_traffic
from laneproof.fidelity.evidence import Evidence
from laneproof.metrics.rows import Row
from laneproof.metrics.statistics import CONFIDENCE
from laneproof.records.preflight import Proof
from laneproof.records.result import Note

MARGIN = 0.1
RISK = 0.01
"""Of calling a lane worse that is not."""

Answers = dict[str | None, list[Row]]
"""By case, in the order of the repeats."""


def answers(rows: Iterable[Row], task: str) -> Answers:
    """Each repeat's earliest attempt, so that asking again mends nothing."""
    first: dict[int, Row] = {}
    for row in rows:
        if row.task == task and row.measured and row.judged:
            first.setdefault(row.repeat_index, row)
    by_case = defaultdict(list)
    for _, row in sorted(first.items()):
        by_case[row.case].append(row)
    return dict(by_case)


@dataclass(frozen=True)
class PassRates:
    both: int
    only_ours: int
    only_theirs: int
    neither: int

    @classmethod
    def of(cls, ours: Answers, theirs: Answers, unasked: Collection[str] = ()) -> Self:
        """The lane has missed those cases that it could not be asked, and the reference could."""
        pairs = [pair for case in ours for pair in _trials(ours[case], theirs.get(case, []))]
        pairs += ((False, _passed(theirs[case][:1])) for case in unasked if case in theirs)
        return cls(*(pairs.count((a, b)) for a in (True, False) for b in (True, False)))

    @property
    def trials(self) -> int:
        return self.both + self.only_ours + self.only_theirs + self.neither

    @property
    def theirs(self) -> float:
        return (self.both + self.only_theirs) / self.trials

    def interval(self) -> tuple[float, float]:
        """Of the lane's rate less the reference's. Each end is Tango's one-sided score bound."""
        low = _lowest(self.only_ours, self.only_theirs, self.trials)
        return low, -_lowest(self.only_theirs, self.only_ours, self.trials)

    def is_worse(self, risk: float = RISK) -> bool:
        """By the exact sign test."""
        differing = self.only_ours + self.only_theirs
        ways = sum(math.comb(differing, count) for count in range(self.only_ours + 1))
        return bool(ways / 2**differing <= risk)

    def within(self, margin: float) -> Proof:
        if self.trials and self.interval()[0] >= -margin:
            return "proven"
        return "failed" if self.is_worse() else "unknown"

    def __str__(self) -> str:
        ours, theirs = self.both + self.only_ours, self.both + self.only_theirs
        low, high = self.interval()
        return (
            f"{ours}/{self.trials} at the first attempt, and the reference {theirs}: a difference "
            f"of {100 * (ours - theirs) / self.trials:+.1f} points ({100 * low:+.1f} to "
            f"{100 * high:+.1f}, each with {CONFIDENCE:.0%} confidence)"
        )


def beside(candidate: Evidence, reference: Evidence | None) -> tuple[list[Note], list[Note]]:
    """For two runs of the same traffic or sampled tasks: objections, and what else there is."""
    objections, notes = list[Note](), list[Note]()
    for task in candidate.manifest.definitions.tasks if reference else ():
        ours, skipped = answers(candidate.rows, task.name), candidate.manifest.skipped(task.name)
        theirs = answers(reference.rows if reference else (), task.name)
        said = [*about_traffic(task, skipped)] if theirs else []
        if (task.traffic or task.is_sampled) and (
            rates := PassRates.of(ours, theirs, skipped)
        ).trials:
            if rates.within(MARGIN) == "failed":
                objections.append(Note(code="not_delivered", message=f"{task.name}: {rates}"))
            said += filter(None, [str(rates), tool_agreement(ours, theirs)])
        notes += (Note(code="traffic", message=f"{task.name}: {each}") for each in said)
    return objections, notes


def _passed(rows: Sequence[Row]) -> bool:
    return all(row.outcome == "accepted" for row in rows)


def _trials(ours: Sequence[Row], theirs: Sequence[Row]) -> Iterator[tuple[bool, bool]]:
    """The repeats of one greedy request are one trial."""
    groups = defaultdict(list)
    for number, pair in enumerate(zip(ours, theirs, strict=False)):
        groups[pair[0].greedy_request or number].append(pair)
    for pairs in groups.values():
        yield _passed([own for own, _ in pairs]), _passed([other for _, other in pairs])


def _lowest(gained: int, lost: int, trials: int) -> float:
    from scipy.special import ndtri

    def is_refuted(difference: float) -> bool:
        b = (2 * trials - gained + lost) * difference - gained - lost
        c = -lost * difference * (1 - difference)
        losing = (math.sqrt(max(b * b - 8 * trials * c, 0)) - b) / (4 * trials)
        spread = math.sqrt(max(trials * (2 * losing + difference * (1 - difference)), 0))
        return bool(gained - lost - trials * difference > ndtri(CONFIDENCE) * spread)

    low, high = -1.0, (gained - lost) / trials
    while high - low > 1e-5:
        middle = (low + high) / 2
        low, high = (middle, high) if is_refuted(middle) else (low, middle)
    return low


def tool_agreement(ours: Answers, theirs: Answers) -> str | None:
    """How often the lane calls as the reference does, beside how often that agrees with itself."""
    across = _agreement(p for c in ours for p in zip(ours[c], theirs.get(c, ()), strict=False))
    itself = _agreement(
        p for own in theirs.values() for p in zip(own[::2], own[1::2], strict=False)
    )
    if across is None:
        return None
    said = "it agrees with the reference on whether to call a tool in {}, and on which in {}"
    beside = "; the reference agrees with itself in {} and {}".format(*itself) if itself else ""
    return said.format(*across) + beside


def _agreement(pairs: Iterable[tuple[Row, Row]]) -> tuple[str, str] | None:
    calls = [(a.calls, b.calls) for a, b in pairs if a.calls is not None and b.calls is not None]
    whether = sum(bool(a) == bool(b) for a, b in calls)
    both = [sorted(a) == sorted(b) for a, b in calls if a and b]
    return (f"{whether}/{len(calls)}", f"{sum(both)}/{len(both)}") if calls else None
