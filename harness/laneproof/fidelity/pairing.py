"""Two runs of the same requests: their hashes, their settings and their speed."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from laneproof.definitions.task import HASH_LEVELS, HashLevel
from laneproof.differences import differences
from laneproof.fidelity.evidence import AuditedOutput, Evidence, request_key
from laneproof.fidelity.records import Agreement, SpeedRatio
from laneproof.metrics.rows import Row, place_of
from laneproof.metrics.statistics import mean_interval
from laneproof.records.result import Note


def _by_request(run: Evidence) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    for row, request in zip(run.rows, run.requests, strict=True):
        if row.judged and request:
            rows[request].append(row)
    return dict(rows)


def hash_agreement(candidate: Evidence, reference: Evidence) -> dict[HashLevel, Agreement]:
    """A request agrees when every answer to it, on both lanes, has the one hash."""
    theirs = _by_request(reference)
    shared = [[*own, *theirs[key]] for key, own in _by_request(candidate).items() if key in theirs]
    agreement = {}
    for level in HASH_LEVELS:
        variants = [{row.hashes[level] for row in rows} for rows in shared]
        # Not parsing is a variant of its own; having no token ids is only unknown.
        known = [v for v in variants if v != {None} and (level == "parsed" or None not in v)]
        agreement[level] = Agreement(compared=len(known), equal=sum(len(v) == 1 for v in known))
    return agreement


def answers_all(candidate: Evidence, reference: Evidence) -> bool:
    """Whether the reference answered some of the requests, and every greedy one."""
    ours, theirs = _by_request(candidate), _by_request(reference).keys()
    greedy = {request for request, rows in ours.items() if rows[0].greedy_request}
    return bool(ours.keys() & theirs) and greedy <= theirs


def first_parting(
    candidate: Evidence, reference: Evidence
) -> tuple[AuditedOutput, AuditedOutput, int] | None:
    """The earliest output that differs from the reference's, that one, and the token's index."""
    theirs = defaultdict(list)
    for output in reference.outputs.values():
        theirs[request_key(output.attempt)].append(output)
    for output in candidate.outputs.values():
        sampling = output.attempt.sampling
        is_repeatable = (sampling.greedy or sampling.seed is not None) and not output.attempt.part
        for other in theirs[request_key(output.attempt)] if is_repeatable else ():
            pairs = zip(output.attempt.token_ids or (), other.attempt.token_ids or (), strict=False)
            for index, (own, expected) in enumerate(pairs):
                if own != expected:
                    return output, other, index
    return None


def speed_ratio(candidate: Evidence, reference: Evidence) -> SpeedRatio | None:
    """The geometric mean over pairs of like requests, in retokenized text if that is known."""
    theirs, launch = _by_request(reference), reference.manifest.last_started()
    slowed_past = (launch and launch.engine and launch.engine.scoring_chunk) or math.inf
    ratios = []
    for request, own in _by_request(candidate).items():
        timed = ([row for row in rows if row.measured] for rows in (own, theirs.get(request, [])))
        for a, b in zip(*timed, strict=False):
            normal = a.normal_tokens and b.normal_tokens
            ours, others = (a.normal_tokens, b.normal_tokens) if normal else (a.tokens, b.tokens)
            is_fair = (b.prompt_tokens or 0) <= slowed_past
            if is_fair and ours and others and a.elapsed_s and b.elapsed_s:
                ratios.append(math.log(ours / a.elapsed_s * b.elapsed_s / others))
    if not ratios:
        return None
    low, high = map(math.exp, interval) if (interval := mean_interval(ratios)) else (None, None)
    return SpeedRatio(
        ratio=math.exp(statistics.fmean(ratios)), low=low, high=high, pairs=len(ratios)
    )


def settings_differences(candidate: Evidence, reference: Evidence) -> dict[str, tuple[Any, Any]]:
    launches = candidate.manifest.last_started(), reference.manifest.last_started()
    if not (launches[0] and launches[1]):
        return {}
    return differences(launches[0].fingerprint_parts, launches[1].fingerprint_parts)


_FEWEST_REQUESTS = 6


@dataclass(frozen=True)
class BitAgreement:
    """Between lanes that share their arithmetic."""

    is_whole: bool
    parting: Note | None


def bit_agreement(candidate: Evidence, reference: Evidence) -> BitAgreement | None:
    """Another kernel shows at the first decode step, or from some length of context on. So lanes
    that begin every request with the same bits have no harmless reason to part sooner."""
    theirs = {request_key(o.attempt): o.logprobs for o in reference.outputs.values() if o.logprobs}
    equal_at, partings, requests = 0, [], 0
    for output in candidate.outputs.values():
        attempt = output.attempt
        if output.logprobs and not attempt.part and (other := theirs.get(request_key(attempt))):
            same = [ours == own for ours, own in zip(output.logprobs, other, strict=False)]
            steps = same.index(False) if False in same else len(same)
            if steps < min(2, len(same)):
                return None
            context, requests = (attempt.prompt_tokens or 0) + steps, requests + 1
            equal_at = max(equal_at, context)
            partings += [(context, steps, attempt)] * (steps < len(same))
    if requests < _FEWEST_REQUESTS:
        return None
    early = [(steps, attempt) for context, steps, attempt in partings if context < equal_at]
    if not early:
        return BitAgreement(not partings, None)
    steps, attempt = early[0]
    said = (
        "log-probabilities match the reference's exactly at the start of every request, but "
        f"{len(early)} of {requests} diverge later ({place_of(attempt)}, token {steps}), as when a "
        "cache is damaged. If that is expected, allow it with --limit difference=NATS"
    )
    return BitAgreement(False, Note(code="parts_midway", message=said))
