"""What a lane was really seen to do, by its engine's counters, and what it was not."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from laneproof.definitions.scenario import BUILT_IN_SCENARIOS, Scenarios
from laneproof.definitions.task import Sampling
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import Conditions, Coverage, Feature
from laneproof.fidelity.tokens import Comparisons, TokenComparison
from laneproof.metrics.rows import Row
from laneproof.printable import plural
from laneproof.records.manifest import ScenarioRun
from laneproof.records.result import Note
from laneproof.worker.wire import EngineInfo

NOT_EXERCISED = "not_exercised"

_SCENARIOS: dict[Feature, str] = {
    "batching": "overlap",
    "prefix cache": "prefix_cache",
    "chunked prefill": "chunked_prefill",
    "speculation": "speculation",
    "preemption": "kv_pressure",
    "cancellation": "cancellation",
}
_SETTINGS: dict[Feature, str] = {
    "batching": r"max_num_seqs|max_running|slots$|\.parallel$|cont_batching",
    "prefix cache": r"prefix_cach|radix_cache|cache_reuse",
    "chunked prefill": r"batched_tokens|chunked_prefill|batch_size",
    "speculation": r"spec[_u]|draft",
    "preemption": r"gpu_blocks|kv_cache_memory|KVCACHE_SPACE|max_total_tokens",
}


def coverage_of(run: Evidence, comparisons: Comparisons) -> Coverage:
    roles = Counter(compared.role for compared in comparisons.tokens)
    judged = [token for token in comparisons.tokens if token.role in ("free", "sampled")]
    info = _engine(run)
    return Coverage(
        outputs=len(run.outputs),
        unaudited_outputs=len(comparisons.unaudited),
        free_tokens=roles["free"],
        forced_tokens=roles["forced"],
        sampled_tokens=roles["sampled"],
        unjudged_tokens=roles["unjudged"],
        tokens_with_logprobs=sum(each.difference is not None for each in comparisons.tokens),
        forced_share=roles["forced"] / roles.total() if roles else None,
        longest_context=max((token.context for token in judged), default=None),
        tasks={task: dict(own) for task, own in comparisons.roles().items()},
        conditions=_conditions(run, info, judged) if info and judged else None,
    )


def _engine(run: Evidence) -> EngineInfo | None:
    launch = run.manifest.last_started()
    return launch.engine if launch else None


def _conditions(run: Evidence, info: EngineInfo, judged: list[TokenComparison]) -> Conditions:
    performed, rows = run.manifest.scenarios(), [row for row in run.rows if row.judged]

    def total(counter: str, by_request: Iterable[int] = ()) -> int:
        counted = sum(getattr(each.counters, counter) or 0 for each in performed)
        return max(counted, sum(by_request))

    in_flight = max([_streamed_together(rows), *(e.counters.running or 0 for e in performed)])
    cached = total("cached_tokens", (row.cached_tokens or 0 for row in rows))
    accepted = total("accepted_draft_tokens", (row.drafts[0] for row in rows if row.drafts))
    drafted = total("draft_tokens", (row.drafts[1] for row in rows if row.drafts))
    read = max(((row.prompt_tokens or 0) - (row.cached_tokens or 0) for row in rows), default=0)
    chunk = info.features.chunk or math.inf
    counts: dict[Feature, tuple[int, str]] = {
        "batching": (in_flight - 1, f"{in_flight} requests ran together"),
        "prefix cache": (cached, f"{cached:,} prompt tokens came from the cache"),
        "chunked prefill": (read > chunk, f"{read:,} tokens were read in chunks of {chunk:,}"),
        "speculation": (accepted, f"{accepted:,} of {drafted:,} drafted tokens were accepted"),
        "preemption": (n := total("preemptions"), f"{plural(n, 'request')} preempted"),
        "cancellation": (
            n := sum(each.cancelled for each in performed),
            f"{plural(n, 'request')} cancelled in mid-stream",
        ),
    }
    seen = {feature: said for feature, (count, said) in counts.items() if count > 0}
    outputs = {id(token.output): token.output for token in judged}.values()
    samplings = {_named(output.attempt.sampling): None for output in outputs}
    return Conditions(
        context_limit=info.context_length,
        longest_answer=max(token.index for token in judged) + 1,
        in_flight=max(in_flight, 1),
        sampling=[*samplings] if len(samplings) < 4 else [*[*samplings][:2], "other samplers"],
        seen=seen,
        unseen={
            feature: _why_unseen(feature, performed)
            for feature, has in _features(info).items()
            if has is not False and feature not in seen
        },
    )


def _named(sampling: Sampling) -> str:
    own = sampling.model_dump(exclude={"seed"}, exclude_defaults=True)
    if sampling.greedy:
        own = {name: value for name, value in own.items() if name == "repetition_penalty"}
    said = ", ".join(f"{name} {value:g}" for name, value in own.items())
    return ("greedy" if sampling.greedy else "sampled") + f" ({said})" * bool(own)


def _streamed_together(rows: Sequence[Row]) -> int:
    """For an engine with no counter. Only the middles of streams count, as their ends come late."""
    edges: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)
    for row in rows:
        if (
            row.first_token_s is not None
            and (quarter := (row.elapsed_s - row.first_token_s) / 4) > 0
        ):
            begun = row.started_at + row.first_token_s
            edges[row.launch] += [(begun + quarter, 1), (begun + 3 * quarter, -1)]
    counts = (itertools.accumulate(step for _, step in sorted(own)) for own in edges.values())
    return max(itertools.chain(*counts), default=0)


def _features(info: EngineInfo) -> dict[Feature, Any]:
    """False for what the lane is known not to have, and None where that is unknown."""
    own, slots = info.features, info.slots()
    is_chunked = own.chunk != 0 and (own.chunk or 0) < (info.context_length or math.inf) - 32
    return {
        "batching": slots != 1 and slots,
        "prefix cache": own.prefix_cache and (own.block_size or True),
        "chunked prefill": is_chunked and own.chunk,
        "speculation": own.speculation,
        "preemption": own.preempts and slots != 1,
        "cancellation": info.capabilities.concurrent,
    }


def _why_unseen(feature: Feature, performed: Sequence[ScenarioRun]) -> str:
    own = [each for each in performed if each.scenario.name == _SCENARIOS[feature]]
    if not own:
        return "not tried"
    return f"cut short: {own[-1].cut_short}" if own[-1].cut_short else "never seen to run"


def uncovered(
    run: Evidence, reference: Evidence, coverage: Coverage, differing: Mapping[str, Any]
) -> Iterator[Note]:
    """Each feature that sets the lanes apart, and never ran."""
    for each in run.manifest.scenarios():
        if each.cut_short and each.scenario.name not in BUILT_IN_SCENARIOS:
            said = f"the scenario {each.scenario.name} was cut short: {each.cut_short}"
            yield Note(code=NOT_EXERCISED, message=said)
    plans = (manifest.definitions.plan.scenarios for manifest, _ in run.parts)
    plan = next((each for each in plans if each and each.is_automatic), None)
    ours, theirs = _engine(run), _engine(reference)
    if not (plan and ours and theirs and coverage.conditions):
        return
    has, other = _features(ours), _features(theirs)
    for feature, why in coverage.conditions.unseen.items():
        named = [name for name in differing if re.search(_SETTINGS.get(feature, "^$"), name)]
        is_apart = has[feature] and other[feature] is not None and has[feature] != other[feature]
        if feature == "preemption":  # which takes more tokens than most caches make affordable
            named, is_apart = named * (why != "not tried"), False
        if (named or is_apart) and feature != "cancellation":
            how = f" ({named[0].rpartition('.')[2]})" if named else ""
            said = f"the lanes differ in {feature}{how}, which was {why}"
            yield Note(code=NOT_EXERCISED, message=f"{said}; {_way_out(feature, why)}")
    yield from _past_the_reference(plan, ours, theirs)


def _way_out(feature: Feature, why: str) -> str:
    if why == "not tried":
        return f"let the scenario {_SCENARIOS[feature]} run"
    return "turn on the engine's metrics, or add a task or a scenario that uses it"


def _past_the_reference(plan: Scenarios, ours: EngineInfo, theirs: EngineInfo) -> Iterator[Note]:
    wanted, limit = min(plan.max_context, ours.context_length or 0), theirs.context_length
    if limit and limit < 0.9 * wanted and "long_context" in plan.built_in and not plan.is_short:
        said = f"the lane takes {ours.context_length:,} tokens, and the reference only {limit:,}"
        way_out = f"give both the same context, or set scenarios.max_context = {limit} in a policy"
        yield Note(code=NOT_EXERCISED, message=f"{said}; {way_out}")
