"""Whether the failures of a launch keep a schedule, or begin at some request."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from laneproof.definitions.derived import in_words
from laneproof.metrics.rows import Row
from laneproof.records.result import Note

_BY_CHANCE = math.log(0.002)
_LONGEST_PERIOD, _MOST_PHASES = 1024, 4
_MOST_FAILURES = 256  # plenty to show a period, and it bounds the work on a long run


@dataclass(frozen=True)
class Schedule:
    period: int
    starts: list[int]
    """The first failing request of each series."""
    hits: int


def schedule(failed: Sequence[int], asked: Sequence[int]) -> Schedule | None:
    """Both are request numbers in order. Some of the failures may be off the schedule."""
    if len(failed) < 3:
        return None
    failed = failed[:_MOST_FAILURES]
    end = failed[-1] if len(failed) == _MOST_FAILURES else asked[-1]
    asked = [number for number in asked if failed[0] <= number <= end]
    periods = range(2, min((failed[-1] - failed[0]) // 2, _LONGEST_PERIOD) + 1)
    fits = (fit for period in periods for fit in _fits(period, failed, asked))
    chance, best = min(fits, key=lambda fit: fit[0], default=(0.0, None))
    # Every period and number of series has had its try at being lucky.
    return best if best and chance + math.log(len(periods) * _MOST_PHASES) < _BY_CHANCE else None


def _fits(
    period: int, failed: Sequence[int], asked: Sequence[int]
) -> Iterator[tuple[float, Schedule]]:
    """Each with a bound on the log of the chance that random failures fit this period as well."""
    by_phase = Counter(number % period for number in failed)
    commonest = [phase for phase, hits in by_phase.most_common(_MOST_PHASES) if hits > 1]
    hits, places, starts = 0, 0, []
    # Counting is the slow part. In a long run, each phase has very nearly its share.
    asked_at = Counter(n % period for n in asked) if commonest and len(asked) < 4096 else None
    for series, phase in enumerate(commonest, 1):
        hits += by_phase[phase]
        places += asked_at[phase] if asked_at else (asked[-1] - asked[0]) // period + 1
        starts.append(next(number for number in failed if number % period == phase))
        if 2 * hits > len(failed):
            ways = _log_ways(period, series) + _log_ways(len(failed), hits)
            chance = ways + _log_ways(places, hits) - _log_ways(len(asked), hits)
            yield chance, Schedule(period, sorted(starts), hits)


def onset(failed: Sequence[int], asked: Sequence[int]) -> int | None:
    """The first failure, if the clean stretch before it is too long to be chance."""
    if len(failed) < 3:
        return None
    since = sum(number >= failed[0] for number in asked)
    chance = _log_ways(since, len(failed)) - _log_ways(len(asked), len(failed))
    return failed[0] if chance < _BY_CHANCE else None


def _log_ways(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def patterns(rows: Sequence[Row], failed: Collection[int]) -> Iterator[Note]:
    """`rows` are those of one launch, and `failed` the numbers of the requests that went wrong."""
    if len(failed) < 3:
        return
    rows = _telling(rows, failed)
    asked = sorted(row.request_number for row in rows)
    failures = [number for number in asked if number in failed]
    if found := schedule(failures, asked):
        starts = " and ".join(map(str, found.starts))
        yield Note(
            code="periodic_failures",
            message=f"failures recur with a period of {found.period} requests, from "
            f"request{'s' if found.starts[1:] else ''} {starts}",
        )
        return
    for task in dict.fromkeys(row.task for row in rows):
        own = sorted(row.request_number for row in rows if row.task == task and not row.scenario)
        if first := onset([number for number in own if number in failed], own):
            later = [number in failed for number in own if number >= first]
            yield Note(
                code="late_failures",
                message=f"failures of {in_words(task)} begin at request {first}: none of "
                f"{len(own) - len(later)} before it, and {sum(later)} of {len(later)} from then on",
            )


def _telling(rows: Sequence[Row], failed: Collection[int]) -> list[Row]:
    """Retries come in bursts, and a case that always fails comes round like a schedule."""
    firsts = [row for row in rows if row.attempt_index == 0]
    outcomes: defaultdict[tuple[str, str | None], list[bool]] = defaultdict(list)
    for row in firsts:
        outcomes[row.task, row.case].append(row.request_number in failed)
    hopeless = {question for question, own in outcomes.items() if len(own) > 1 and all(own)}
    return [row for row in firsts if (row.task, row.case) not in hopeless]
