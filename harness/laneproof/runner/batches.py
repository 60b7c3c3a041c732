"""Scoring outputs several at a time, by calls that overlap, which an engine puts in one batch."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial

from laneproof.errors import DefinitionError
from laneproof.records.attempt import Attempt
from laneproof.runner.prompts import shared_length
from laneproof.worker.wire import EngineInfo, TokenScore

_MOST_OUTPUTS, _LONG_PREFIX = 16, 256
_MOST_TOKENS = 4096
"""So a batch takes no more memory or time than one output in a context of this length."""


@dataclass(frozen=True)
class Output:
    attempt: Attempt
    prompt_ids: list[int]

    @property
    def token_ids(self) -> list[int]:
        return self.attempt.token_ids or []

    @property
    def length(self) -> int:
        return len(self.prompt_ids) + len(self.token_ids)

    def shares_much_with(self, other: "Output") -> bool:
        return shared_length(self.prompt_ids, other.prompt_ids) >= _LONG_PREFIX


def scored_in_batches(
    outputs: Iterable[Output], score: Callable[[Output], list[TokenScore]], engine: EngineInfo
) -> Iterator[tuple[Output, list[TokenScore], float]]:
    """In their order, each with its share of the seconds. At each yield the engine is idle."""
    # llama.cpp's slots may share one context.
    room = min(_MOST_TOKENS, engine.context_length or _MOST_TOKENS)
    for batch in _batches(outputs, engine.most_at_once(_MOST_OUTPUTS), room):
        clock = time.perf_counter()
        results = _together([partial(score, output) for output in batch])
        per_token_s = (time.perf_counter() - clock) / max(sum(each.length for each in batch), 1)
        for output, result in zip(batch, results, strict=True):
            yield output, result(), per_token_s * output.length


def _batches(outputs: Iterable[Output], width: int, room: int) -> Iterator[list[Output]]:
    """An output that is longer than the `room` goes alone. One that shares a long prefix with the
    last waits for it, and then finds that in the cache."""
    batch: list[Output] = []
    try:
        for output in outputs:
            is_full = len(batch) == width or sum(o.length for o in [*batch, output]) > room
            if batch and (is_full or output.shares_much_with(batch[-1])):
                yield batch
                batch = []
            batch.append(output)
    except DefinitionError:  # those before it may yet show a fault
        yield batch
        raise
    yield batch


def _together(calls: list[Callable[[], list[TokenScore]]]) -> list[Callable[[], list[TokenScore]]]:
    """Waits for all, even if one fails. Each outcome returns or raises what its call did."""
    pool = ThreadPoolExecutor(_MOST_OUTPUTS)
    try:
        futures = [pool.submit(call) for call in calls]
        wait(futures)
    finally:
        pool.shutdown(wait=False)  # after Ctrl-C, closing the engine ends them
    return [future.result for future in futures]
