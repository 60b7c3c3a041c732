"""The built-in scenarios, made to fit a lane's resolved settings.

One is left out only where those rule its feature out. What an engine does not tell is probed.
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from laneproof.definitions.scenario import (
    BUILT_IN_SCENARIOS,
    BuiltIn,
    Scenario,
    ScenarioRequest,
    Scenarios,
)
from laneproof.runner.prompts import sentence
from laneproof.worker.wire import EngineInfo

LONG_ANSWER = 1100

_PROBED_SLOTS, _PROBED_BLOCK, _PROBED_CHUNK = 64, 256, 512
_USUAL_WIDEST, _MIXED_WIDTH = 256, 8
_LOWEST_RUNG, _SHORT_RUNG, _QUESTION_ROOM = 768, 1024, 48
_MOST_PRESSED_TOKENS = 65_536

_FORMS = ["a long story", "a long letter", "a detailed report", "a long speech", "a travel diary"]
_SUBJECTS = ["a ferry", "an orchard", "a night market", "a lighthouse", "a glacier", "a bakery"]
_SUBJECTS += ["a choir", "a canal", "an observatory", "a railway", "a library", "a vineyard"]
_SETTINGS = ["in winter", "after a flood", "in the far future", "on its last day", "at harvest"]
_SETTINGS += ["during a strike", "a century ago", "in a heat wave", "under new owners"]
_NAMES = "Matilda Jerome Priya Anders Beatrice Samuel Noor Tobias Ingrid Kwame Lucia Hiro".split()  # noqa: SIM905
_PLACES = "boathouse archive cellar workshop tower greenhouse mill stable chapel dairy forge attic"

Request = dict[str, Any]
"""The fields of a `ScenarioRequest`, and under "short" whether the short form has it."""


class _Composer:
    """Each public method gives the requests of the scenario that it is named for."""

    def __init__(self, plan: Scenarios, info: EngineInfo, overhead: int, samples: bool) -> None:
        self._plan, self._overhead, self._samples = plan, overhead, samples
        self._has, self._slots = info.features, info.slots()
        if not plan.is_automatic:  # one that is asked for by name is run on any lane
            own = self._has
            self._has = replace(own, prefix_cache=None, speculation=None, chunk=own.chunk or None)
            self._slots = None if self._slots == 1 else self._slots
        limits = (plan.max_context, info.context_length, plan.reference_context)
        self._context = min(filter(None, limits))
        self._has_a_limit, self._pick = bool(info.context_length), random.Random()

    def compose(self, name: BuiltIn) -> list[Request]:
        self._pick.seed(f"{name} {self._plan.seed}")
        requests: Callable[[], Iterator[Request]] = getattr(self, name)
        return [*requests()]

    def _topic(self, form: str | None = None) -> str:
        """What even a small model answers at length, and differently each time."""
        parts = [self._pick.choice(each) for each in (_FORMS, _SUBJECTS, _SETTINGS, _NAMES)]
        return "Write {} about {} {}, for {}.".format(form or parts[0], *parts[1:])

    def _ask(self, max_tokens: int, **more: object) -> Request:
        return {"prompt": self._topic(), "max_tokens": max_tokens, **more}

    def _width(self, wanted: int) -> int:
        return min(wanted, self._slots or _PROBED_SLOTS, self._plan.max_in_flight)

    def overlap(self) -> Iterator[Request]:
        if (width := self._width(_MIXED_WIDTH)) == 1:
            return
        # Requests of unequal lengths join as others leave.
        for n in range(2 * width):
            padded = {"prompt_tokens": self._overhead + 64 * (n % 4)} if n % 4 else {}
            timing = {"wave": 1, "after": max(n - width + 1, 0), "short": n < 4}
            yield self._ask(20 + 7 * (n % 4), logprobs=True, **padded, **timing)
        # Greedy, sampled and constrained requests share a batch.
        tasks = self._plan.tasks
        for n in range(max(12, 3 * len(tasks))):
            own = self._ask(24, wave=2, after=max(n - width + 1, 0), short=n < 6)
            if n % 3 == 1 and tasks:
                own |= {"prompt": None, "task": tasks[n // 3 % len(tasks)], "max_tokens": 96}
            yield own | {"sampled": self._samples and n % 3 == 0}
        # The widest batch drains through both sides of each size that has a graph of its own.
        captured = self._has.capture_sizes or [1 << power for power in range(10)]
        widest = self._width(max(_USUAL_WIDEST, max(self._has.capture_sizes, default=0) + 1))
        stops = {size + side for size in captured for side in (0, 1) if size < widest}
        for n in range(1, widest + 1):
            yield self._ask(24 + sum(stop >= n for stop in stops), wave=3)

    def prefix_cache(self) -> Iterator[Request]:
        if self._has.prefix_cache is False:
            return
        block = self._has.block_size or min(_PROBED_BLOCK, self._context // 4)
        edge = block * math.ceil((self._overhead + 8) / block)
        for offset in (0, -1, 1):
            shared = {"shared_tokens": edge + offset, "filler": f"edge {offset}"}
            for n, verb in enumerate(["Write", "Compose", "Give"]):
                own = self._ask(16, **shared, logprobs=n == 1, short=not offset and n < 2)
                own["prompt"] = own["prompt"].replace("Write", verb)
                yield own | ({"wave": offset} if n and self._width(2) > 1 else {})
        # A whole prompt that ends on an edge, when it is new, cached, and kept out of the cache.
        same = self._ask(16, prompt_tokens=edge + block * math.ceil(32 / block), filler="whole")
        yield from (same, same | {"logprobs": True}, same | {"cold": True})
        first = 13
        yield self._ask(32, short=True)
        yield {"prompt": "Go on from there.", "continues": first, "short": True}
        yield {"prompt": "Now say how it ends.", "continues": first + 1, "logprobs": True}
        yield {"prompt": "Tell it again, more simply.", "continues": first}

    def chunked_prefill(self) -> Iterator[Request]:
        chunk = _PROBED_CHUNK if self._has.chunk is None else self._has.chunk
        if not 0 < chunk < (longest := self._context - 25):
            return
        yield self._ask(24, prompt_tokens=chunk + 1, logprobs=True, short=True)
        if self._width(2) > 1:  # which decodes while the other is read
            yield self._ask(32, wave=1)
        yield self._ask(24, prompt_tokens=min(2 * chunk + chunk // 4 + 3, longest), wave=1)

    def speculation(self) -> Iterator[Request]:
        if self._has.speculation is False:
            return
        lines = [sentence(self._pick) for _ in range(5)]
        passage = " ".join(lines)
        easy = [
            f"Repeat this text exactly, word for word:\n\n{passage}",
            "Copy this list, and go on in the same pattern:\n\n" + "\n".join(lines[:2] * 4),
        ]
        # Each of these begins as the prompt does, so that drafts are made, and then turned down.
        hard = f"Rewrite this text, changing every number and every place:\n\n{passage}"
        yield {"prompt": easy[0], "max_tokens": 80, "short": True}
        yield {"prompt": easy[1], "max_tokens": 80, "logprobs": True, "short": True}
        yield {"prompt": hard, "max_tokens": 48}
        wave = {"wave": 1} if self._width(2) > 1 else {}
        yield {"prompt": easy[1], "max_tokens": 48, "sampled": self._samples, **wave}
        yield self._ask(32, **wave)

    def long_answer(self) -> Iterator[Request]:
        prompt = self._topic("a story of 2000 words")
        budget = min(LONG_ANSWER, self._context - self._overhead - _QUESTION_ROOM)
        yield {"prompt": prompt, "max_tokens": max(budget, 1), "ignore_eos": True}

    def long_context(self) -> Iterator[Request]:
        """The rungs share one text, so a prefix cache reads it only once."""
        places, keepers = _PLACES.split(), self._pick.sample(_NAMES, len(_NAMES))
        facts = (f"{who} keeps the {what}." for who, what in zip(keepers, places, strict=True))
        lead = f"Remember this. {' '.join(facts)}\n\n{{{{padding}}}}\n\n"
        # Where the lane's limit is unknown, any rung may be the last that it takes.
        steps = range(12, -1, -2 if self._has_a_limit else -1)
        rungs = [rung for step in steps if (rung := self._context >> step) >= _LOWEST_RUNG]
        if self._plan.is_short:
            rungs = [min(rung, _SHORT_RUNG) for rung in rungs[:1]]
        for rung in rungs:
            count, budget = (2, 24) if self._has_a_limit else (4, 40)
            if rung == rungs[-1]:  # a shift of twice the noise takes about so many tokens to show
                count, budget = (4, 96) if self._has.prefix_cache is False else (12, 40)
            for n, place in enumerate(self._pick.sample(places, count)):
                yield {
                    "prompt": f"{lead}Who keeps the {place}? Then write a story about that person.",
                    "shared_tokens": rung - budget - _QUESTION_ROOM,
                    "filler": "ladder",
                    "max_tokens": budget,
                    "logprobs": n != 1,
                    "short": n < 2,
                }

    def kv_pressure(self) -> Iterator[Request]:
        """The prompts just fit the cache together, and their answers do not."""
        has = self._has
        if not (has.preempts and has.kv_tokens and has.kv_tokens <= _MOST_PRESSED_TOKENS):
            return
        block, count = has.block_size or 1, self._width(max(8, 2 * has.kv_tokens // self._context))
        # All must have been admitted before the first needs another block.
        lag = has.kv_tokens // (has.chunk or has.kv_tokens) + 8
        length = (has.kv_tokens - block) // count // block * block - lag
        budget = 2 * lag + 16
        if count > 1 and self._overhead + _QUESTION_ROOM < length < self._context - budget:
            for _ in range(count):
                prompt = self._topic("a story of 2000 words")
                yield {"prompt": prompt, "max_tokens": budget, "prompt_tokens": length} | {
                    "ignore_eos": True,
                    "wave": 1,
                }

    def cancellation(self) -> Iterator[Request]:
        shared = {"shared_tokens": self._overhead + 64, "filler": "cancelled"}
        given_up = [self._ask(128, **shared, cancel_after=n) for n in (3, 6, 10)]
        width = self._width(4)
        bystanders = [self._ask(40, **shared), self._ask(40, logprobs=True)]
        retries = [own | {"cancel_after": None, "max_tokens": 24} for own in given_up[:2]]
        for n, own in enumerate([bystanders[0], *given_up, bystanders[1], *retries]):
            yield own | {"wave": 1, "after": max(n - width + 1, 0)}
        yield self._ask(24)


def scenarios_for(
    plan: Scenarios, info: EngineInfo, overhead: int = 0, *, samples: bool = True
) -> Iterator[Scenario]:
    """`overhead` is the tokens that the chat template adds to a prompt."""
    composer = _Composer(plan, info, overhead, samples)
    for name in plan.built_in:
        requests = composer.compose(name) if _applies(name, plan, info) else []
        short = [place for place, own in enumerate(requests) if own.get("short")]
        if not (short if plan.is_short else requests):
            continue
        whole = Scenario(
            name=name,
            seed=plan.seed * len(BUILT_IN_SCENARIOS) + BUILT_IN_SCENARIOS.index(name),
            requests=[_request(own, plan) for own in requests],
        )
        yield whole.only(short) if plan.is_short else whole


def _applies(name: BuiltIn, plan: Scenarios, info: EngineInfo) -> bool:
    if name == "cancellation" and not info.capabilities.concurrent:
        return False
    return not (plan.only_tasks and name in ("speculation", "long_answer"))


def _request(own: Request, plan: Scenarios) -> ScenarioRequest:
    fields = {name: value for name, value in own.items() if name != "short"}
    if plan.only_tasks:
        for_prompts = ("prompt", "max_tokens", "sampled", "continues", "logprobs", "ignore_eos")
        fields = {n: value for n, value in fields.items() if n not in for_prompts}
        fields["task"] = plan.tasks[0]
    return ScenarioRequest(**fields)
