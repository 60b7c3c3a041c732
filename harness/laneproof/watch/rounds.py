"""One round: is the server there, is it what was promoted, and does it write what it should?

A round asks a few of the baseline's prompts. Whatever looks wrong is confirmed by asking many, and
is then judged so strictly that a month of rounds has the risk of one audit.
"""

import contextlib
import itertools
import random
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from scipy.special import bdtrc

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.files import shown
from laneproof.differences import flat
from laneproof.engines.fingerprint import fingerprint_parts
from laneproof.engines.protocol import Engine
from laneproof.errors import LANE_CHANGED, DefinitionError, EngineError
from laneproof.fidelity.baseline import Baseline
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.excess import DOUBT_A_MEAN
from laneproof.fidelity.oracle import Judgement, Oracle
from laneproof.fidelity.records import BROKEN, Strictness, TokenInContext
from laneproof.fidelity.verdict import IN_DOUBT
from laneproof.hashing import sha256_json
from laneproof.keys import key_of
from laneproof.masking.seals import could_be
from laneproof.processes.log import Log
from laneproof.promotion.ledger import Entry
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Manifest
from laneproof.records.result import Note
from laneproof.records.scores import output_key
from laneproof.runner.attempts import Attempts, Staged
from laneproof.runner.context import Context
from laneproof.runner.launch import new_launch
from laneproof.runner.prompts import FilledPrompt
from laneproof.runner.setup import Setup
from laneproof.worker.wire import EngineInfo

State = Literal["healthy", "unsure", "corrupted", "changed", "unreachable"]

A_FEW, MANY, TOKENS = 4, 32, 32
FALSE_ALARMS = 0.01
"""The most often that a healthy server raises one, in all the rounds that share the risk."""

_LONGEST_PROMPT, _MOST_PROBES, _FEWEST_PROBES = 600, 64, 8
_REMEMBERED, _REVIEW_EVERY = 256, 32
_TESTS = 3  # of the confirmation, of what is remembered, and of the checks
_USUAL_REJECTS = 0.05  # a small model loops on about so many of its answers
_ANOTHER_MODEL = ("prompts_differ", "tokenizers_differ", "model_not_served", LANE_CHANGED)


@dataclass(frozen=True)
class Finding:
    state: State
    reasons: list[Note] = field(default_factory=list)
    worst: TokenInContext | None = None
    tokens: int = 0
    attempts: Sequence[Attempt] = ()
    """The evidence of a fault."""


class Rounds:
    """It holds a bounded number of answers, and nothing else that grows."""

    def __init__(
        self,
        setup: Setup,
        baseline: Baseline,
        promotions: Sequence[Entry],
        checker: CheckerProcess,
        context: Context,
        rounds_a_month: float,
    ) -> None:
        self._setup, self._promotions, self._checker = setup, promotions, checker
        self._probes, self.baseline = _probes_of(baseline)
        self._context, self._looks = self.baseline.fitting(context), _TESTS * rounds_a_month
        own = Evidence.of("", self.baseline.manifest, self.baseline.attempts)
        # The server has other clients, so the noise of a batch is allowed for.
        self._oracle = Oracle(own, self.baseline.scores, Strictness(), load="overlap")
        self._launch = new_launch(setup)
        self.manifest: Manifest = setup.new_manifest(context.command)
        self._first: dict[str, Any] | None = None
        self._turns, self._numbers = itertools.count(), itertools.count(1)
        self._remembered: deque[tuple[Attempt, int | None]] = deque(maxlen=_REMEMBERED)
        """Each answer, with the number of its round if that round looked wrong."""
        self._luck, self.count = random.Random(0), 0

    @property
    def is_controlled(self) -> bool:
        return self._oracle.floor.controlled

    def next(self, *, thorough: bool) -> Finding:
        """Raises only for a mistake that shows before the server has once been checked."""
        self.count += 1
        lane, is_first = self._setup.definitions.lane, self._first is None
        try:
            log = Log(None, self._setup.masker)
            with contextlib.closing(
                self._context.start_engine(lane, self._setup.env, log)
            ) as engine:
                if changes := self._identify(engine):
                    self._remembered.clear()
                    return Finding("changed", [Note(code=LANE_CHANGED, message=changes)])
                return self._examine(engine, thorough)
        except (EngineError, DefinitionError) as error:
            is_another = error.code in _ANOTHER_MODEL
            if (
                is_first
                and isinstance(error, DefinitionError)
                and not (is_another and self._promotions)
            ):
                raise
            reason = Note(code=error.code, message=self._setup.masker.text(str(error)))
            return Finding("changed" if is_another else "unreachable", [reason])

    def _identify(self, engine: Engine) -> str | None:
        """How the server differs from what was promoted, or else from what it was at first."""
        lane, info = self._setup.definitions.lane, engine.info
        if not info.capabilities.token_ids:
            raise DefinitionError(
                f"lane {lane.name}: the server gives no token ids, so nothing could be checked; "
                "use the engine vllm-server, llama-server or sglang"
            )
        parts = self._setup.masker.data(fingerprint_parts(lane, self._launch.environment, info))
        started = {"engine": info, "fingerprint": sha256_json(parts), "fingerprint_parts": parts}
        self._launch = self._launch.model_copy(update=started | {"concurrency": A_FEW})
        self.manifest = self.manifest.model_copy(update={"launches": [self._launch]})
        now = _visible(parts, is_attached=True)
        each = ([*_changes_since(entry, info, now)] for entry in self._promotions)
        if changes := min(each, key=len, default=[]):
            return f"the server is not what was promoted: it has {'; '.join(changes)}"
        if self._first is None:
            self._first = now
            self._oracle.allow_for(self.manifest)
            self._checker.learn_special_tokens(info.special_tokens)
        if changes := [*_changes(self._first, now)]:
            return f"the server is not what it was at first: it has {'; '.join(changes)}"
        return None

    def _examine(self, engine: Engine, thorough: bool) -> Finding:
        few = [] if thorough else self._ask(engine, self._in_turn(A_FEW))
        is_slight = False
        if few:
            found = self._judge(few)
            self._remember(few, found)
            if self.count % _REVIEW_EVERY == 0 and found.state == "healthy":
                found = replace(self._judge([a for a, _ in self._remembered]), tokens=found.tokens)
                is_slight = found.state == "corrupted"
            if found.state == "healthy":
                return found
        suspects = [probe for probe in self._probes if any(probe.prompt == a.prompt for a in few)]
        many = self._ask(engine, [*suspects, *self._in_turn(MANY - len(suspects))])
        found = self._judge(many)
        self._remember(many, found)
        sightings = {number for _, number in self._remembered if number}
        # A fault that is rare or slight escapes the confirmation, but adds up over the rounds.
        is_pooled = is_slight or (len(sightings) > 1 and self.count in sightings)
        for attempts in [many, *[[a for a, _ in self._remembered]] * is_pooled]:
            if (strictly := self._judge(attempts, self._looks)).state == "corrupted":
                self._remembered.clear()
                return replace(strictly, attempts=attempts)
        return replace(found, state="unsure") if is_slight or found.state == "corrupted" else found

    def _remember(self, attempts: Sequence[Attempt], found: Finding) -> None:
        number = self.count if found.state == "corrupted" else None
        self._remembered.extend((attempt, number) for attempt in attempts)

    def _in_turn(self, count: int) -> list[Attempt]:
        count = min(count, len(self._probes))
        return [self._probes[next(self._turns) % len(self._probes)] for _ in range(count)]

    def _ask(self, engine: Engine, probes: Sequence[Attempt]) -> list[Attempt]:
        answers: list[Attempt] = []
        definitions = self._setup.definitions
        attempts = Attempts(definitions, self._launch, engine, self._checker, answers.append)
        prepared, asks = attempts.prepare(definitions.tasks[0]), []
        for probe in probes:
            number, budget = next(self._numbers), min(probe.max_tokens, TOKENS)
            prompt = FilledPrompt(None, None, engine.render(probe.prompt), budget)
            # Asking for log-probabilities may change the path, and a cache may hide a fault.
            changes = {"logprobs": self._luck.random() < 0.75, "cold": self._luck.random() < 0.5}
            asks.append(
                partial(attempts.make, prepared, "measured", number, 0, Staged(prompt, changes))
            )
        try:
            attempts.together(asks)
        except EngineError as error:
            if error.code != "nan_logprobs":  # which is an answer, and a corrupt one
                raise
        return [each.model_copy(update={"request_number": each.repeat_index}) for each in answers]

    def _judge(self, attempts: Sequence[Attempt], looks: float = 1) -> Finding:
        found = self._oracle.judge(self.manifest, attempts, {}, looks)
        reasons = found.faults or [*self._rejects(attempts, looks)]
        if looks > 1 and found.is_shifted and not reasons:
            reasons = self._shift(attempts, looks)
        if reasons:
            return Finding("corrupted", reasons, found.worst, found.tokens)
        doubts = [*_doubts(found)]
        return Finding("unsure" if doubts else "healthy", doubts, None, found.tokens)

    def _shift(self, attempts: Sequence[Attempt], looks: float) -> list[Note]:
        """The prompts are the same all month, so the luck of their choice is risked only once.
        Each round risks only the luck of its rounding."""
        judge = partial(self._oracle.judge, self.manifest, attempts, {})
        is_past_luck = judge(looks * DOUBT_A_MEAN / FALSE_ALARMS).is_shifted
        return [each for each in judge().faults if each.code == "mean_difference" and is_past_luck]

    def _rejects(self, attempts: Sequence[Attempt], looks: float) -> Iterator[Note]:
        """Past its first harmless departure from the baseline, only the checks see an answer."""
        answers = {
            key_of(a.prompt): a for a in sorted(attempts, key=lambda a: a.outcome == "rejected")
        }
        failed = [a.validation.failures[0] for a in answers.values() if a.outcome == "rejected"]
        if failed and bdtrc(len(failed) - 1, len(answers), _USUAL_REJECTS) < FALSE_ALARMS / looks:
            said = (
                f"{len(failed)} of {len(answers)} answers fail a check that the baseline's passed"
            )
            yield Note(code=failed[0].code, message=f"{said}: {failed[0].message}")


def _doubts(found: Judgement) -> Iterator[Note]:
    yield from (each for each in found.reasons if each.code in (*IN_DOUBT, BROKEN))
    if not found.tokens:
        yield Note(code="unaudited", message="no token of its answers could be judged")


def _probes_of(baseline: Baseline) -> tuple[list[Attempt], Baseline]:
    """Short, greedy free text that passed every check, and as much of the baseline as they need."""
    private = {task.name for task in baseline.manifest.definitions.tasks if task.private}
    probes: dict[str, Attempt] = {}
    for each in sorted(baseline.attempts, key=lambda attempt: attempt.logprobs is None):
        is_plain = each.sampling.greedy and each.sampling.repetition_penalty == 1
        is_free = not (each.grammar or each.parsed or each.stop or each.ignore_eos)
        is_sound = each.outcome == "accepted" and output_key(each) in baseline.scores
        is_short = 0 < len(each.prompt_token_ids or ()) <= _LONGEST_PROMPT
        if is_plain and is_free and is_sound and is_short and each.task not in private:
            probes.setdefault(key_of(each.prompt), each)
    if len(chosen := [*probes.values()][:_MOST_PROBES]) < _FEWEST_PROBES:
        raise DefinitionError(
            f"{shown(baseline.folder)}: the baseline has only {len(chosen)} short answers in free "
            f"text, and {_FEWEST_PROBES} are needed; make one with the default policy"
        )
    keys = {output_key(each) for each in chosen}
    keys |= {line.control.of for line in baseline.scores.values() if line.control}
    scores = {key: line for key, line in baseline.scores.items() if key in keys or line.control}
    return chosen, replace(baseline, attempts=chosen, scores=scores)


def _visible(parts: dict[str, Any], *, is_attached: bool) -> dict[str, Any]:
    """What a running server tells of itself. A launched one has a hash in place of its model."""
    told = {name: parts.get(name) for name in ("mode", "settings", "versions")}
    told |= {"model": parts.get("model")} if is_attached else {}
    return {name: value for name, value in flat(told) if value not in (None, "unknown")}


def _changes_since(promotion: Entry, info: EngineInfo, now: dict[str, Any]) -> Iterator[str]:
    lane = promotion.lane
    yield from _changes(_visible(promotion.fingerprint_parts, is_attached=lane.attaches), now)
    if info.asked_model and not lane.attaches:
        yield f"model {info.model}, not {lane.model}"


def _changes(then: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for name in (name for name in then if name in now and not could_be(then[name], now[name])):
        yield f"{name.rpartition('.')[2]} {now[name]}, not {then[name]}"
