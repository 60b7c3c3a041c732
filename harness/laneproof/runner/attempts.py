"""One attempt: generate, judge, record."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.request import Definitions
from laneproof.definitions.task import Sampling, Task
from laneproof.engines.failures import wait_before_retry
from laneproof.engines.protocol import Engine, Request
from laneproof.errors import CheckError, DefinitionError, EngineError
from laneproof.hashing import sha256_text
from laneproof.records.attempt import Attempt, GrammarUse, Phase, Problem, Sample
from laneproof.records.manifest import Launch
from laneproof.records.validation import Failure, FailureClass, Validation
from laneproof.runner.prompts import Questions
from laneproof.worker.wire import Completion

_LONGEST_PAUSE_S = 0.5


class Abandoned(Exception):
    """The run is ending, so this attempt will not be made, or will not be believed."""


@dataclass(frozen=True)
class Ready:
    """A task that this engine is known to be able to run."""

    task: Task
    questions: Questions
    grammar: GrammarUse | None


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
    judge: CheckerProcess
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

    def prepare(self, task: Task) -> Ready:
        questions = Questions(task, self.engine)
        # Fitting filler takes many calls, which would hold up overlapping requests later.
        for index in range(len(task.every_case()) if task.fixed_shape else 1):
            questions.ask("measured", index)
        if task.grammar is None:
            return Ready(task, questions, None)
        if task.grammar.kind not in self.engine.info.capabilities.grammars:
            raise DefinitionError(
                f"task {task.name}: lane {self.definitions.lane.name} cannot enforce its "
                f"{task.grammar.kind}; give the lane a regex_field, or pass --no-grammar"
            )
        backend = self.engine.compile_grammar(task.grammar)
        use = GrammarUse(name=task.grammar.name, sha256=task.grammar.sha256, backend=backend)
        return Ready(task, questions, use)

    def ask_for_logprobs(self, ready: Ready, repeat_index: int, max_tokens: int) -> Attempt:
        """Greedy and with no grammar or penalty, so that every engine means the same by them."""
        plain = {"grammar": None, "sampling": Sampling(), "max_tokens": max_tokens}
        task = ready.task.model_copy(update=plain)
        return self.make(Ready(task, ready.questions, None), "logprobs", repeat_index, 0)

    def make(self, ready: Ready, phase: Phase, repeat_index: int, attempt_index: int) -> Attempt:
        task, plan, preflight = ready.task, self.definitions.plan, self.launch.preflight
        question = ready.questions.ask(phase, repeat_index)
        request = Request(
            prompt=question.rendered,
            max_tokens=task.max_tokens,
            sampling=plan.sampling(task, repeat_index, attempt_index),
            stop=task.stop,
            grammar=task.grammar,
            cold=plan.is_cold(attempt_index),
            overlap=self.launch.concurrency > 1,
            logprobs=phase == "logprobs",
            ignore_eos=task.fixed_shape,
            echoed=bool(preflight and preflight.echoes_prefill),
        )
        asked: dict[str, Any] = {
            "task": task.name,
            "case": question.case.id if question.case else None,
            "marker": question.marker,
            "prompt": question.rendered.prompt,
            "prompt_token_ids": question.rendered.token_ids,
            "thinking_open": question.rendered.thinking_open,
            "grammar": ready.grammar,
            "stop": task.stop,
            "sampling": request.sampling,
            "max_tokens": request.max_tokens,
            "cold": request.cold,
            "ignore_eos": request.ignore_eos,
            "phase": phase,
            "repeat_index": repeat_index,
            "attempt_index": attempt_index,
            "launch": self.launch.index,
        }
        fields = self._generate(request, asked)
        try:
            attempt = Attempt(**fields, validation=self.judge.check(Sample(**fields)))
        except CheckError as error:
            self._record_error(fields, error)
            raise
        self.record(attempt)
        return attempt

    def _generate(self, request: Request, asked: dict[str, Any]) -> dict[str, Any]:
        """Each try that fails is an attempt on the record, charged with the wait after it."""
        limit, retries_made = self.definitions.plan.transport_retries, 0
        while True:
            with _Slot(self._slots, self.stopping) as slot:
                if self.stopping.is_set():
                    raise Abandoned
                fields = {**asked, "request_number": next(self._request_numbers)}
                try:
                    done = self.engine.generate(replace(request, answered=slot.hand_on))
                    _refuse_overrun(done, request.max_tokens)
                    return fields | vars(done)
                except EngineError as error:
                    wait_s = wait_before_retry(error, retries_made, limit)
                    elapsed_s = slot.held_s() + (wait_s or 0)
                    nothing = Completion("", None, None, None, slot.taken_at, elapsed_s)
                    self._record_error({**fields, **vars(nothing), "backoff_s": wait_s}, error)
                    if wait_s is None:
                        self.stopping.set()  # now, or a waiting thread would take the freed slot
                        raise
                self.stopping.wait(wait_s)
            retries_made += 1

    def _record_error(self, fields: dict[str, Any], error: EngineError | CheckError) -> None:
        if self._abandoned:
            raise Abandoned
        validation = unjudged(Sample(**fields), error)
        self.record(Attempt(**fields, validation=validation, error=Problem.of(error)))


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
