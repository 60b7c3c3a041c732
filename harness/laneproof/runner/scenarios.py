"""Running a scenario, wave by wave, and reading the engine's counters meanwhile."""

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from laneproof.definitions.conversation import Conversation
from laneproof.definitions.filling import MARKER, uses
from laneproof.definitions.scenario import Scenario
from laneproof.definitions.task import Task
from laneproof.engines.protocol import counters_of, messages
from laneproof.errors import Cancelled, DefinitionError, EngineError
from laneproof.markers import marker_for
from laneproof.records.attempt import Attempt, Part, Prompt
from laneproof.records.manifest import ScenarioRun
from laneproof.runner.attempts import Abandoned, Attempts, PreparedTask, Staged
from laneproof.runner.context import Observer
from laneproof.runner.prompts import (
    FilledPrompt,
    exact,
    length_of,
    padding,
    prompt_of,
    shared_length,
)
from laneproof.worker.wire import Counters

_FIRST_POLL_S, _SLOWEST_POLL_S = 0.01, 0.25
_MISCOUNT = 1.05  # by so much another prompt may differ
# A lane's deadlines are meant for one request of about this much work, in prompt tokens.
_USUAL_WORK, _WORK_OF_A_NEW_TOKEN = 4096, 16


class _NoRoom(Exception):
    """A prompt does not fit the lane's context."""


@dataclass(frozen=True)
class _Ready:
    """A request whose prompt is rendered, so that nothing holds it up once its wave begins."""

    place: int
    prepared: PreparedTask
    prompt: FilledPrompt
    prompt_tokens: int

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.prompt.max_tokens


class Performance:
    """One scenario on one launch."""

    def __init__(self, scenario: Scenario, attempts: Attempts, observer: Observer) -> None:
        self._scenario, self._attempts, self._observer = scenario, attempts, observer
        self._engine, self._info = attempts.engine, attempts.engine.info
        plan = attempts.definitions.plan.scenarios
        limits = [self._info.context_length, plan and plan.reference_context]
        self._room = min((each for each in limits if isinstance(each, int)), default=math.inf)
        self._prepared: dict[str, PreparedTask] = {}
        self._fillers: dict[object, str] = {}
        self.answers: dict[int, Attempt] = {}
        """By the request's place."""
        self._cancelled: list[int] = []
        self._running: list[int] = []

    def run(self) -> ScenarioRun:
        """If the launch is told to stop, it ends early and is not over."""
        scenario, before, cut_short = self._scenario, counters_of(self._engine), None
        self._observer.doing(f"scenario {scenario.name}")
        try:
            for wave in scenario.waves():
                if not self._attempts.stopping.is_set():
                    self._send([*map(self._ready, wave)])
                    self._observer.progress(wave[-1] + 1, len(scenario.requests))
        except _NoRoom as error:
            cut_short = str(error)
        except DefinitionError as error:
            # This is how a context that the server does not tell of is found.
            if error.code != "request_refused" or self._info.context_length:
                raise
            self._attempts.stopping.clear()
            cut_short = str(error)
        totals = zip(*map(dataclasses.astuple, (before, counters_of(self._engine))), strict=True)
        grown = Counters(*(None if None in pair else pair[1] - pair[0] for pair in totals))
        return ScenarioRun(
            scenario=scenario,
            is_over=not self._attempts.stopping.is_set(),
            cut_short=cut_short,
            cancelled=len(self._cancelled),
            counters=replace(grown, running=max(self._running, default=None)),
        )

    def _ready(self, place: int) -> _Ready:
        request, number = self._scenario.requests[place], self._scenario.number_of(place)
        prepared = self._prepare(request.task_name)
        task = prepared.task
        task = task.model_copy(update={"prompt": request.prompt}) if request.prompt else task
        case = task.case_for(number)
        marker = marker_for(task.name, number) if uses(task, MARKER) else None
        usual = task.asking(case).max_tokens
        budget = min(request.max_tokens or usual, usual if request.task else math.inf)

        def with_filler(filler: str) -> Prompt:
            prompt = prompt_of(task, case, marker, filler)
            earlier = self.answers[request.continues - 1] if request.continues else None
            return _following(earlier, prompt) if earlier else prompt

        room, filler = self._room / self._undercount(), ""
        if wanted := request.prompt_tokens or request.shared_tokens:
            measure = self._shared_length if request.shared_tokens else self._whole_length
            rest = self._whole_length(with_filler, "a") - measure(with_filler, "a")
            name, target = request.filler or str(number), int(min(wanted, room - budget - rest - 1))
            lead = with_filler("\0").text().partition("\0")[0]
            key = name, target, lead if request.shared_tokens else place
            if key not in self._fillers:
                tokens_with = partial(measure, with_filler)
                self._fillers[key] = exact(padding(name, target, tokens_with), target, tokens_with)
            filler = self._fillers[key]
        rendered = self._engine.render(with_filler(filler))
        length = len(rendered.token_ids or ()) or length_of(self._engine, rendered.prompt)
        if (budget := min(budget, room - length - 1)) < 1:  # scoring needs one token more
            raise _NoRoom(f"a prompt of {length:,} tokens does not fit a context of {room:,.0f}")
        budgeted = replace(prepared, task=task.model_copy(update={"max_tokens": int(budget)}))
        return _Ready(place, budgeted, FilledPrompt(case, marker, rendered, int(budget)), length)

    def _undercount(self) -> float:
        """Where lengths can only be estimated, the answers so far show how far off that is."""
        guessed = [a for a in self.answers.values() if a.prompt_token_ids is None]
        longest = max(guessed, key=lambda answer: answer.prompt_tokens or 0, default=None)
        if not (longest and longest.prompt_tokens):
            return 1
        return max(
            _MISCOUNT * longest.prompt_tokens / max(length_of(self._engine, longest.prompt), 1), 1
        )

    def _prepare(self, name: str) -> PreparedTask:
        if name not in self._prepared:
            task = next(each for each in self._attempts.definitions.tasks if each.name == name)
            self._prepared[name] = self._attempts.prepare(_unpadded(task))
        return self._prepared[name]

    def _whole_length(self, with_filler: Callable[[str], Prompt], filler: str) -> int:
        return length_of(self._engine, with_filler(filler))

    def _shared_length(self, with_filler: Callable[[str], Prompt], filler: str) -> int:
        """Of two prompts that part at the first word after the filler."""
        prompts = [with_filler(f"{filler}\n\n{word}") for word in ("Alpha", "Zulu")]
        one, other = (self._engine.render(prompt).token_ids for prompt in prompts)
        if one is None or other is None:
            return length_of(self._engine, prompts[0])
        return shared_length(one, other)

    def _send(self, wave: list[_Ready]) -> None:
        features = self._info.features
        is_together = len(wave) > 1 and self._info.capabilities.concurrent
        work = sum(r.prompt_tokens + _WORK_OF_A_NEW_TOKEN * r.prompt.max_tokens for r in wave)
        # An engine that cannot preempt would fail the requests that overflow its cache.
        turns = _Turns(features.kv_tokens if not features.preempts else None)
        send = partial(self._send_one, turns, is_together, max(work / _USUAL_WORK, 1))
        if is_together:
            self._attempts.together([partial(send, each) for each in wave], self._poller())
        else:
            for each in wave:
                with contextlib.suppress(Abandoned):
                    send(each)

    def _send_one(self, turns: "_Turns", overlap: bool, patience: float, ready: _Ready) -> None:
        scenario, place = self._scenario, ready.place
        request = scenario.requests[place]
        changes = request.model_dump(include={"cold", "ignore_eos", "logprobs", "cancel_after"})
        changes |= {"overlap": overlap, "patience": patience}
        staged = Staged(ready.prompt, changes, Part(scenario=scenario.name, place=place))
        with turns.taken(request.after, ready.tokens):
            time.sleep(request.delay_s)
            try:
                number = scenario.number_of(place)
                self.answers[place] = self._attempts.make(
                    ready.prepared, "scenario", number, 0, staged
                )
            except Cancelled:
                self._cancelled.append(place)

    def _poller(self) -> Callable[[], float]:
        """How many are running is a gauge, and a small batch is soon over."""
        started = time.monotonic()

        def poll() -> float:
            with contextlib.suppress(EngineError):  # which the requests will meet too
                if (running := counters_of(self._engine).running) is not None:
                    self._running.append(running)
            return min(max((time.monotonic() - started) / 8, _FIRST_POLL_S), _SLOWEST_POLL_S)

        return poll


class _Turns:
    """When each request of a wave may go."""

    def __init__(self, kv_tokens: int | None) -> None:
        self._room, self._held, self._ended = kv_tokens or math.inf, 0, 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def taken(self, after: int, tokens: int) -> Iterator[None]:
        def is_due() -> bool:
            return self._ended >= after and (not self._held or self._held + tokens <= self._room)

        with self._changed:
            self._changed.wait_for(is_due)
            self._held += tokens
        try:
            yield
        finally:
            with self._changed:
                self._held, self._ended = self._held - tokens, self._ended + 1
                self._changed.notify_all()


def _unpadded(task: Task) -> Task:
    return task.model_copy(update={"pad_to_tokens": None})


def _following(earlier: Attempt, prompt: Prompt) -> Prompt:
    """`prompt` as the next turn after an earlier one and its answer."""
    if prompt.format == "raw":
        user = f"{earlier.prompt.user}{earlier.text}\n\n{prompt.user}"
        return prompt.model_copy(update={"user": user})
    answer = {"role": "assistant", "content": earlier.text.strip() or "..."}
    turns = [*messages(earlier.prompt), answer, *messages(prompt)]
    return Prompt(user="", conversation=Conversation(messages=turns), keep_thinking=True)
