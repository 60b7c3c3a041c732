"""One attempt: generate, check, record."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import ValidationError

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.request import Definitions
from laneproof.definitions.task import Sampling, Task
from laneproof.engines.failures import wait_before_retry
from laneproof.engines.preflight import refuse_if_ignored
from laneproof.engines.protocol import Engine, Request
from laneproof.engines.thinking import generate_after_thinking
from laneproof.errors import CheckError, DefinitionError, EngineError
from laneproof.hashing import sha256_text
from laneproof.records.attempt import (
    Attempt,
    Generation,
    GrammarUse,
    Part,
    Phase,
    Problem,
    Sample,
)
from laneproof.records.manifest import Launch
from laneproof.records.scores import KEY_VERSION
from laneproof.records.validation import Failure, FailureClass, Validation
from laneproof.runner.prompts import FilledPrompt, TaskPrompts
from laneproof.worker.wire import Completion, EngineInfo

_LONGEST_PAUSE_S = 0.5
_ABANDON_WAIT_S = 15


class Abandoned(Exception):
    """The run is ending, so this attempt will not be made, or will not be believed."""


@dataclass(frozen=True)
class PreparedTask:
    """A task that this engine is known to be able to run."""

    task: Task
    prompts: TaskPrompts
    grammar: GrammarUse | None


@dataclass(frozen=True)
class Staged:
    """What is decided of one request in place of its task and the plan, as by a scenario."""

    prompt: FilledPrompt
    changes: Mapping[str, Any]
    """To the `Request`."""
    part: Part | None = None


class _Slot:
    """A place among the requests in flight."""

    def __init__(self, slots: threading.Semaphore, stopping: threading.Event) -> None:
        self._slots, self._stopping = slots, stopping
        self._held_s: float | None = None

    def __enter__(self) -> Self:
        self._slots.acquire()
        self.taken_at, self._clock = time.time(), time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        if self._held_s is None:
            self._slots.release()

    def held_s(self) -> float:
        return time.perf_counter() - self._clock if self._held_s is None else self._held_s

    def hand_on(self) -> None:
        """Replies end in bursts. Read at once, they would keep the next requests from starting."""
        self._held_s = self.held_s()
        self._slots.release()
        self._stopping.wait(random.uniform(0, min(self._held_s / 2, _LONGEST_PAUSE_S)))


@dataclass
class Attempts:
    """Makes the attempts of one launch, from any number of threads."""

    definitions: Definitions
    launch: Launch
    engine: Engine
    checker: CheckerProcess
    record: Callable[[Attempt], None]

    def __post_init__(self) -> None:
        self.stopping = threading.Event()
        self._abandoned = False
        self._slots = threading.Semaphore(self.launch.concurrency)
        self._request_numbers = itertools.count(1)

    def abandon(self) -> None:
        """End the requests in flight. What that does to them is not the engine's fault."""
        self._abandoned = True
        self.stopping.set()
        self.engine.close()

    def together(
        self, calls: Sequence[Callable[[], object]], meanwhile: Callable[[], float] | None = None
    ) -> None:
        """Each in a thread. The first error stops the others, and is raised once they have ended.

        `meanwhile` is called again after as many seconds as it returns.
        """
        errors: list[BaseException] = []
        # Starting a thread beside busy ones is slow, and the first requests would trickle out.
        all_started = threading.Event()

        def work(call: Callable[[], object]) -> None:
            try:
                all_started.wait()
                call()
            except Abandoned:
                pass
            except BaseException as error:
                errors.append(error)
                self.stopping.set()

        # Not Thread.join: once interrupted, it takes a thread that still runs for finished.
        pool, working = ThreadPoolExecutor(len(calls)), []
        try:
            for call in calls:
                working.append(pool.submit(work, call))
            all_started.set()
            while wait(working, meanwhile() if meanwhile else None).not_done:
                pass
        except KeyboardInterrupt:
            self.abandon()
            all_started.set()
            wait(working, _ABANDON_WAIT_S)
            raise
        finally:
            pool.shutdown(wait=False)
        if errors:
            raise errors[0]

    def prepare(self, task: Task) -> PreparedTask:
        if task.model_sampling and task.sampling.greedy:
            given = task.sampling.model_dump(exclude_defaults=True)
            own = _of_the_model(self.engine.info).model_copy(update=given)
            task = task.model_copy(update={"sampling": own})
        if skipped := self.launch.skipped.get(task.name):
            task = task.model_copy(update={"cases": [c for c in task.cases if c.id not in skipped]})
        prompts = TaskPrompts(task, self.engine)
        # Fitting filler takes many calls, which would hold up overlapping requests later.
        for index in range(len(task.every_case()) if task.fixed_shape else 1):
            prompts.of("measured", index)
        if task.grammar is None:
            return PreparedTask(task, prompts, None)
        if task.grammar.kind not in self.engine.info.capabilities.grammars:
            way = "use a lane that can" if task.grammar.has_rules else "give the lane a regex_field"
            raise DefinitionError(
                f"task {task.name}: lane {self.definitions.lane.name} cannot enforce its "
                f"{task.grammar.kind}; {way}, or pass --no-grammar"
            )
        backend = self.engine.compile_grammar(task.grammar)
        if task.grammar.has_rules and "gbnf" in (backend, self.definitions.lane.regex_syntax):
            refuse_if_ignored(self.engine, task.grammar, task.prompt_format)
        use = GrammarUse(name=task.grammar.name, sha256=task.grammar.sha256, backend=backend)
        return PreparedTask(task, prompts, use)

    def ask_for_logprobs(
        self, prepared: PreparedTask, repeat_index: int, max_tokens: int
    ) -> Attempt:
        """Greedy and with no grammar or penalty, so that every engine means the same by them."""
        plain = {"grammar": None, "sampling": Sampling(), "max_tokens": max_tokens}
        task = prepared.task.model_copy(update=plain)
        return self.make(PreparedTask(task, prepared.prompts, None), "logprobs", repeat_index, 0)

    def make(
        self,
        prepared: PreparedTask,
        phase: Phase,
        repeat_index: int,
        attempt_index: int,
        staged: Staged | None = None,
    ) -> Attempt:
        task, plan, preflight = prepared.task, self.definitions.plan, self.launch.preflight
        filled = staged.prompt if staged else prepared.prompts.of(phase, repeat_index)
        grammar, is_alone = prepared.grammar, self.launch.concurrency == 1
        # Log-probabilities are wanted without a mask, and a chat endpoint may have one.
        is_the_tasks = bool(task.conversation or (filled.case and filled.case.request))
        if is_chat := phase != "logprobs" and is_the_tasks:
            task = task.asking(filled.case)
            if own := task.grammar:
                grammar = GrammarUse(name=own.name, sha256=own.sha256, backend=None)
        request = Request(
            prompt=filled.rendered,
            max_tokens=min(task.max_tokens, filled.max_tokens),
            sampling=plan.sampling(task, repeat_index, attempt_index),
            stop=task.stop,
            grammar=task.grammar,
            cold=plan.is_cold(attempt_index),
            overlap=not is_alone,
            logprobs=phase == "logprobs",
            ignore_eos=task.fixed_shape,
            echoed=bool(preflight and preflight.echoes_prefill),
            parses=is_chat and self.definitions.lane.traits.is_server,
            both_ways=is_chat and is_alone and _is_asked_twice(repeat_index),
        )
        if staged:
            request = replace(request, both_ways=False, **staged.changes)
        asked = Generation(
            task=task.name,
            case=filled.case.id if filled.case else None,
            marker=filled.marker,
            prompt=filled.rendered.prompt,
            prompt_token_ids=filled.rendered.token_ids,
            thinking_open=filled.rendered.thinking_open,
            grammar=grammar,
            stop=task.stop,
            sampling=request.sampling,
            max_tokens=request.max_tokens,
            cold=request.cold,
            ignore_eos=request.ignore_eos,
            phase=phase,
            part=staged.part if staged else None,
            repeat_index=repeat_index,
            attempt_index=attempt_index,
            launch=self.launch.index,
            request_number=1,
            key_version=KEY_VERSION,
            **vars(_nothing(0, 0)),
        )
        generation = self._generate(request, asked)
        try:
            attempt = Attempt(**dict(generation), validation=self.checker.check(generation))
        except CheckError as error:
            self._record_error(generation, error)
            raise
        self.record(attempt)
        return attempt

    def _generate(self, request: Request, asked: Generation) -> Generation:
        """Each try that fails is an attempt on the record, charged with the wait after it."""
        limit, retries_made = self.definitions.plan.transport_retries, 0
        slots = (
            threading.Semaphore() if asked.part else self._slots
        )  # a scenario keeps its own time
        while True:
            with _Slot(slots, self.stopping) as slot:
                if self.stopping.is_set():
                    raise Abandoned
                number = next(self._request_numbers)
                try:
                    sent = request if asked.part else replace(request, answered=slot.hand_on)
                    done = generate_after_thinking(self.engine, sent)
                    _refuse_overrun(done, request.max_tokens)
                    return asked.answered(number, done)
                except EngineError as error:
                    wait_s = wait_before_retry(error, retries_made, limit)
                    nothing = _nothing(slot.taken_at, slot.held_s() + (wait_s or 0))
                    self._record_error(asked.answered(number, nothing, wait_s), error)
                    if wait_s is None:
                        self.stopping.set()  # now, or a waiting thread would take the freed slot
                        raise
                self.stopping.wait(wait_s)
            retries_made += 1

    def _record_error(self, generation: Generation, error: EngineError | CheckError) -> None:
        if self._abandoned:
            raise Abandoned
        validation = unjudged(generation, error)
        self.record(Attempt(**dict(generation), validation=validation, error=Problem.of(error)))


def _is_asked_twice(repeat_index: int) -> bool:
    """The first few, and then one in six. All are even, and so have a seed."""
    return repeat_index % (2 if repeat_index < 32 else 6) == 0


def _of_the_model(info: EngineInfo) -> Sampling:
    """The model's own settings, or usual ones if it has none that sample."""
    with contextlib.suppress(ValidationError):
        own = Sampling.model_validate({"temperature": 1, **info.model_sampling})
        if info.model_sampling and not own.greedy:
            return own
    return Sampling(temperature=0.7, top_p=0.95, top_k=40)


def _nothing(started_at: float, elapsed_s: float) -> Completion:
    return Completion("", None, None, None, started_at, elapsed_s)


def _refuse_overrun(done: Completion, budget: int) -> None:
    """Every rate would be built on that count. Some servers count an end token past the budget."""
    if (count := len(done.token_ids or ()) or done.generated_tokens or 0) > budget + 1:
        message = f"the engine reported {count} tokens for a budget of {budget}"
        raise EngineError(message, code="over_budget")


def unjudged(sample: Sample, error: EngineError | CheckError) -> Validation:
    """So that a script which reads only `validation.passed` never takes an error for a pass."""
    text = sample.prompt.prefill + sample.text
    class_: FailureClass = "engine" if isinstance(error, EngineError) else "behaviour"
    failure = Failure(error.code, str(error), 0, class_)
    return Validation(failures=[failure], sha256=sha256_text(text), chars=len(text))
