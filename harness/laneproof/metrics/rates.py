"""Speed and pass rates, with every reject paid for."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from laneproof.metrics.rows import Row, by_repeat
from laneproof.metrics.statistics import pass_rate_lower_bound, percentiles
from laneproof.records.attempt import Outcome
from laneproof.records.result import Cache, Metrics


def metrics(all_rows: Sequence[Row], expected_outputs: int) -> Metrics:
    rows = [row for row in all_rows if row.measured]
    generated = [row for row in rows if row.outcome != "engine_error"]
    accepted = [row for row in rows if row.outcome == "accepted"]
    later = [row for row in rows if row.repeat_index > 0]
    repeats = by_repeat(rows)
    first_passes = len({(r.task, r.repeat_index) for r in accepted if r.attempt_index == 0})
    delivered = len({(row.task, row.repeat_index) for row in accepted})
    accepted_tokens = _total(row.tokens for row in accepted)
    all_tokens = _total(row.tokens for row in generated)
    elapsed, wall = _elapsed(rows), _wall_time(rows)
    drafts = [row.drafts for row in rows if row.drafts]
    streamed = [(row, row.first_token_s) for row in generated if row.first_token_s is not None]
    return Metrics(
        effective_accepted_output_tok_s=_ratio(accepted_tokens, elapsed),
        effective_accepted_normal_tok_s=_ratio(_total(r.normal_tokens for r in accepted), wall),
        seconds_per_accepted_output=_ratio(wall, delivered),
        accepted_output_tok_s=_ratio(accepted_tokens, _elapsed(accepted)),
        accepted_output_mean_decode_tok_s=_mean([_ratio(r.tokens, r.elapsed_s) for r in accepted]),
        post_first_effective_accepted_output_tok_s=_ratio(
            _total(row.tokens for row in later if row.outcome == "accepted"), _elapsed(later)
        ),
        effective_wall_accepted_output_tok_s=_ratio(accepted_tokens, wall),
        all_output_tok_s=_ratio(all_tokens, elapsed),
        all_total_tok_s_counting_prompt_per_candidate=_ratio(
            _total([all_tokens, *(row.prompt_tokens for row in generated)]), elapsed
        ),
        prefill_tok_s=_ratio(
            _total(_computed_prompt_tokens(row) for row, _ in streamed),
            math.fsum(first_s for _, first_s in streamed),
        ),
        decode_tok_s=_ratio(
            _total(row.tokens and row.tokens - 1 for row, _ in streamed),
            math.fsum(row.elapsed_s - first_s for row, first_s in streamed),
        ),
        latency_s=percentiles([row.elapsed_s for row in generated]),
        time_to_first_token_s=percentiles([first_s for _, first_s in streamed]),
        draft_acceptance_rate=_ratio(sum(a for a, _ in drafts), sum(n for _, n in drafts)),
        first_attempt_pass_rate=_ratio(first_passes, len(repeats)),
        first_attempt_pass_rate_lower_bound=pass_rate_lower_bound(first_passes, len(repeats)),
        repeats_one_greedy_request=_one_greedy_request_a_task(rows),
        expected_outputs=expected_outputs,
        judged_repeats=len(repeats),
        accepted_outputs=delivered,
        rejected_attempts=sum(row.outcome == "rejected" for row in rows),
        first_attempt_passes=first_passes,
        engine_errors=len(rows) - len(generated),
        transport_retries=sum(row.retried for row in rows),
        accepted_output_tokens=accepted_tokens,
        all_attempt_tokens=all_tokens,
        accepted_decode_elapsed_s=_elapsed(accepted),
        all_attempt_decode_elapsed_s=elapsed,
        cache=_cache(generated),
        failure_counts=_counts(rows, "rejected"),
        error_counts=_counts(rows, "engine_error"),
        failing_requests=_failing_requests(rows),
    )


def _total(counts: Iterable[int | None]) -> int | None:
    """Unknown if any part is."""
    total = 0
    for count in counts:
        if count is None:
            return None
        total += count
    return total


def _ratio(top: float | None, bottom: float) -> float | None:
    return top / bottom if top is not None and bottom else None


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return _ratio(math.fsum(known), len(known)) if len(known) == len(values) else None


def _elapsed(rows: Iterable[Row]) -> float:
    return math.fsum(row.elapsed_s for row in rows)


def _wall_time(rows: Iterable[Row]) -> float:
    """The time in which at least one request was in flight."""
    fresh, busy_until = [], -math.inf
    for row in sorted(rows, key=lambda row: row.started_at):
        overlap = max(busy_until - row.started_at, 0.0)
        fresh.append(max(row.elapsed_s - overlap, 0.0))
        busy_until = max(busy_until, row.started_at + row.elapsed_s)
    return math.fsum(fresh)


def _computed_prompt_tokens(row: Row) -> int | None:
    """Tokens out of the cache cost nothing, and would flatter the prefill rate."""
    if row.prompt_tokens is None or row.cached_tokens is None:
        return None
    return row.prompt_tokens - row.cached_tokens


def _one_greedy_request_a_task(rows: Sequence[Row]) -> bool:
    requests = {(row.task, row.greedy_request) for row in rows}
    tasks = {task for task, _ in requests}
    return bool(rows) and len(requests) == len(tasks) and all(key for _, key in requests)


def _cache(rows: Sequence[Row]) -> Cache:
    if any(row.cached_tokens for row in rows):
        return "warm"
    return "cold" if rows and all(row.cached_tokens == 0 for row in rows) else "unknown"


def _counts(rows: Iterable[Row], outcome: Outcome) -> dict[str, int]:
    """Attempts by code. An attempt counts once under each of its codes."""
    ended_so = (row for row in rows if row.outcome == outcome)
    codes = Counter(code for row in ended_so for code in sorted({f.code for f in row.failures}))
    return dict(codes.most_common())


def _failing_requests(rows: Iterable[Row]) -> dict[int, list[int]]:
    numbers: defaultdict[int, list[int]] = defaultdict(list)
    for row in rows:
        if row.outcome != "accepted":
            numbers[row.launch].append(row.request_number)
    return {launch: sorted(own) for launch, own in numbers.items()}
