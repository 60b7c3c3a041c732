"""The repeat loop: generate, judge, record, and try again until the cap."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any

from laneproof.analysis.rows import Row, by_repeat, is_settled
from laneproof.checks.judge_process import JudgeProcess
from laneproof.definitions.request import Definitions
from laneproof.definitions.task import Task
from laneproof.engines.protocol import Engine, Request
from laneproof.errors import CheckError, DefinitionError, EngineError
from laneproof.hashing import sha256_text
from laneproof.records.attempt import Attempt, GrammarUse, Phase, Problem, Sample
from laneproof.records.validation import Failure, FailureClass, Validation
from laneproof.running.observer import Observer
from laneproof.running.questions import Questions
from laneproof.worker.wire import Completion

Work = dict[str, dict[int, int]]
"""For each task, its unsettled repeats and the attempts that each has used."""


def work_left(definitions: Definitions, attempts: Iterable[Attempt]) -> Work:
    plan, done = definitions.plan, by_repeat(map(Row.of, attempts))
    return {
        task.name: {
            index: len(done.get((task.name, index), []))
            for index in range(plan.repeats(task))
            if not is_settled(done.get((task.name, index), []), plan.retry_until_pass)
        }
        for task in definitions.tasks
    }


@dataclasses.dataclass(frozen=True)
class _Ready:
    """A task that this engine is known to be able to run."""

    task: Task
    questions: Questions
    grammar: GrammarUse | None


@dataclasses.dataclass
class Repeats:
    """The work of one launch."""

    definitions: Definitions
    launch: int
    engine: Engine
    judge: JudgeProcess
    record: Callable[[Attempt], None]
    observer: Observer

    def __post_init__(self) -> None:
        self._request_numbers = itertools.count(1)

    def run(self, work: Work) -> None:
        plan, tasks = self.definitions.plan, self.definitions.tasks
        total = sum(map(plan.repeats, tasks))
        settled = total - sum(map(len, work.values()))
        # All before any: the last task's grammar should not be refused an hour into the run.
        for ready in [self._prepare(task) for task in tasks if work[task.name]]:
            self.observer.doing(f"{ready.task.name}: warming up")
            for index in range(plan.warmup_runs):
                self._attempt(ready, "warmup", index, 0)
            self.observer.doing(ready.task.name)
            self.observer.progress(settled, total)
            for index, used in work[ready.task.name].items():
                self._repeat(ready, index, used)
                settled += 1
                self.observer.progress(settled, total)

    def _prepare(self, task: Task) -> _Ready:
        questions = Questions(task, self.engine)
        questions.ask("measured", 0)
        if task.grammar is None:
            return _Ready(task, questions, None)
        if task.grammar.kind not in self.engine.info.capabilities.grammars:
            raise DefinitionError(
                f"task {task.name}: lane {self.definitions.lane.name} cannot enforce a "
                f"{task.grammar.kind} grammar; choose another lane, or pass --no-grammar"
            )
        self.observer.doing(f"compiling the grammar {task.grammar.name}")
        backend = self.engine.compile_grammar(task.grammar)
        use = GrammarUse(name=task.grammar.name, sha256=task.grammar.sha256, backend=backend)
        return _Ready(task, questions, use)

    def _repeat(self, ready: _Ready, repeat_index: int, used: int) -> None:
        for attempt_index in range(used, self.definitions.plan.retry_until_pass):
            if self._attempt(ready, "measured", repeat_index, attempt_index).outcome == "accepted":
                return

    def _attempt(
        self, ready: _Ready, phase: Phase, repeat_index: int, attempt_index: int
    ) -> Attempt:
        task, plan = ready.task, self.definitions.plan
        question = ready.questions.ask(phase, repeat_index)
        request = Request(
            prompt=question.rendered,
            max_tokens=task.max_tokens,
            sampling=plan.sampling(task, repeat_index, attempt_index),
            stop=task.stop,
            grammar=task.grammar,
            cold=plan.is_cold(attempt_index),
        )
        request_number = next(self._request_numbers)
        completion, error = self._generate(request)
        fields: dict[str, Any] = {
            "task": task.name,
            "case": question.case.id if question.case else None,
            "marker": question.marker,
            "prompt": question.rendered.prompt,
            "thinking_open": question.rendered.thinking_open,
            "grammar": ready.grammar,
            "stop": task.stop,
            **vars(completion),
        }
        sample = Sample(**fields)
        validation, error = (unjudged(sample, error), error) if error else self._judge(sample)
        attempt = Attempt(
            **fields,
            phase=phase,
            repeat_index=repeat_index,
            attempt_index=attempt_index,
            launch=self.launch,
            request_number=request_number,
            prompt_token_ids=question.rendered.token_ids,
            sampling=request.sampling,
            max_tokens=request.max_tokens,
            cold=request.cold,
            validation=validation,
            error=Problem.of(error) if error else None,
        )
        self.record(attempt)
        self.observer.attempt(attempt)
        if error:
            raise error
        return attempt

    def _generate(self, request: Request) -> tuple[Completion, EngineError | CheckError | None]:
        started_at, clock = time.time(), time.perf_counter()
        try:
            return self.engine.generate(request), None
        except EngineError as error:
            return Completion("", None, None, None, started_at, time.perf_counter() - clock), error

    def _judge(self, sample: Sample) -> tuple[Validation, CheckError | None]:
        try:
            return self.judge.judge(sample), None
        except CheckError as error:
            return unjudged(sample, error), error


def unjudged(sample: Sample, error: EngineError | CheckError) -> Validation:
    """So that a script which reads only `validation.passed` never takes an error for a pass."""
    text = sample.prompt.prefill + sample.text
    class_: FailureClass = "engine" if isinstance(error, EngineError) else "behaviour"
    failure = Failure(error.code, str(error), 0, class_)
    return Validation(failures=[failure], sha256=sha256_text(text), chars=len(text))
