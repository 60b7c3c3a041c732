"""Measuring noise: by the reference's own output, and by its controls, while a verdict needs it.

The cheapest evidence comes first, and each control scores at most once in an audit.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from laneproof.definitions.engine_registry import registered
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import load_lane
from laneproof.definitions.request import Definitions, Plan
from laneproof.definitions.scenario import SAMPLED
from laneproof.definitions.suite import Suite
from laneproof.differences import differences
from laneproof.engines.controls import Control
from laneproof.engines.fingerprint import CACHE_SETTINGS
from laneproof.engines.launch import EngineSpec
from laneproof.errors import DefinitionError
from laneproof.fidelity.precision import precision_of
from laneproof.fidelity.records import FAILING_VERDICTS, Fidelity
from laneproof.records.attempt import Attempt
from laneproof.records.scores import ControlScores, output_key
from laneproof.records.store import RunStore, StoredRun
from laneproof.runner.context import Context
from laneproof.runner.launch import ActiveLaunch, launched
from laneproof.runner.setup import Setup
from laneproof.worker.wire import Precision

CONTROLS = "controls"

_TOKENS_A_REQUEST = 64
_SAMPLE_TOKENS, _SAMPLE_OF_A_SCENARIO, _MOST_SUSPECTS = 1500, 450, 4

Judge = Callable[[], Sequence[Fidelity | None]]
"""Gives the verdict on each lane that is being audited, by what has been stored so far."""


@dataclass(frozen=True)
class _OwnShare:
    """How much the reference writes, as a share of what is audited."""

    share: float
    least: int
    most: int

    def tokens(self, audited: int) -> int:
        return min(max(int(audited * self.share), self.least), self.most)


# Generating is the slow part, so most of it waits until there is a doubt or a failure.
_AT_FIRST, _IN_DOUBT = _OwnShare(0.15, 12, 256), _OwnShare(0.4, 64, 1024)


def measure_noise(reference: ActiveLaunch, runs: Sequence[StoredRun], judge: Judge) -> None:
    """All that can be done while the reference runs, once it has scored `runs`."""
    if not reference.engine.info.capabilities.score:
        return
    audited = sum({output_key(a): a.tokens or 0 for run in runs for a in run.attempts()}.values())
    _write(reference, _AT_FIRST.tokens(audited))
    if wanting := _wanting(verdicts := judge()):
        score_as_controls(reference, runs, wanting)
        verdicts = judge()
    if _wanting(verdicts) or any(found and found.fidelity == "corrupted" for found in verdicts):
        _write(reference, _IN_DOUBT.tokens(audited))
    _under_like_load(reference, runs, _wanting(verdicts))


def _under_like_load(
    reference: ActiveLaunch, runs: Sequence[StoredRun], verdicts: Sequence[Fidelity]
) -> None:
    """Has the reference run the scenarios in doubt, since a batch may round in a way of its own."""
    unsettled = (each for found in verdicts for each in found.noise_floor.unsettled().items())
    wanted = {name for name, own in unsettled if not own.is_answered}
    performed = (each.scenario for run in runs for each in run.manifest().scenarios())
    for scenario in {each.name: each for each in performed if each.name in wanted}.values():
        own = scenario.only(at for at, request in enumerate(scenario.requests) if request.prompt)
        plain = {"sampled": False, "logprobs": True}
        requests = [request.model_copy(update=plain) for request in own.requests]
        if reference.engine.info.slots() != 1 and len(requests) > len(own.waves()):
            reference.perform([scenario.model_copy(update={"requests": requests})])
            reference.score([reference.store])


def score_as_controls(
    reference: ActiveLaunch, runs: Sequence[StoredRun], verdicts: Sequence[Fidelity]
) -> None:
    """By those that need no launch."""
    if not reference.engine.info.capabilities.score:
        return
    sample = _sample([*runs, reference.store], verdicts)
    for precision in sorted({found.noise_floor.precision for found in verdicts}):
        _score_in_place(reference, sample, precision)


def launch_controls(
    reference: ActiveLaunch, runs: Sequence[StoredRun], judge: Judge, context: Context
) -> None:
    """Once the reference has stopped, since a real one fills every GPU. Ctrl-C is raised."""
    if reference.record.ending != "finished" or not reference.engine.info.capabilities.score:
        return
    tried: set[str] = set()
    while wanting := _wanting(judge()):
        done = tried | set.intersection(*map(_heard, wanting))
        precisions = (found.noise_floor.precision for found in wanting)
        left = (
            each for p in precisions for each in _lanes(reference, p) if each[0].name not in done
        )
        if not (chosen := next(left, None)):
            return
        tried.add(chosen[0].name)
        if not all(_is_under_test(chosen[0], found) for found in wanting):
            _launch(*chosen, reference, _sample([*runs, reference.store], wanting), context)


def _heard(found: Fidelity) -> set[str]:
    """The controls that have nothing to add."""
    floor = found.noise_floor
    names = {control.name for control in floor.controls}
    if found.fidelity in FAILING_VERDICTS and not found.scenario:
        return names
    return names.intersection(*(own.controls for own in floor.unsettled().values() if own.is_long))


def _wanting(verdicts: Sequence[Fidelity | None]) -> list[Fidelity]:
    return [found for found in verdicts if found and found.noise_floor.wants_controls]


def _write(reference: ActiveLaunch, tokens: int) -> None:
    """Has the reference write until it has given so many log-probabilities, and score itself."""
    attempts, own = reference.attempts, reference.store.attempts()
    if attempts.definitions.plan.logprobs:  # it has answered the lane's own requests
        return
    reference.observer.doing("measuring the reference's own noise")
    done = [attempt.tokens or 1 for attempt in own if attempt.phase == "logprobs"]
    tasks = [task for task in attempts.definitions.tasks if task.name != SAMPLED]
    turns = ((task, index) for index in itertools.count() for task in tasks)
    turns_left, written = itertools.islice(turns, len(done), None), sum(done)
    while written < tokens:
        task, index = next(turns_left)
        budget = min(task.max_tokens, tokens - written, _TOKENS_A_REQUEST)
        prepared = attempts.prepare(task.model_copy(update={"max_tokens": budget}))
        written += attempts.ask_for_logprobs(prepared, index, budget).tokens or budget
    reference.score([reference.store])


def _sample(runs: Sequence[StoredRun], verdicts: Sequence[Fidelity]) -> list[Attempt]:
    """What a control scores: the suspects, and then the outputs that best show noise, of ordinary
    requests and of each scenario that has not passed."""
    room: dict[str | None, int] = {None: _SAMPLE_TOKENS}
    room |= {name: _SAMPLE_OF_A_SCENARIO for f in verdicts for name in f.noise_floor.unsettled()}
    worst = (token for found in verdicts for token in found.worst_tokens[:_MOST_SUSPECTS])
    suspects = {(token.task, token.request_number) for token in worst}
    rescored: dict[str, Attempt] = {}
    by_worth: list[dict[str, Attempt]] = [{}, {}, {}]
    for attempt in (
        a for run in runs for a in run.attempts() if a.token_ids and a.scenario in room
    ):
        if (attempt.task, attempt.request_number) in suspects:
            rescored[output_key(attempt)] = attempt
        outputs = by_worth[0 if attempt.logprobs else 2 if attempt.grammar else 1]
        if len(outputs) < _SAMPLE_TOKENS or attempt.part:
            outputs[output_key(attempt)] = attempt
    sample = dict(itertools.islice(rescored.items(), 2 * len(suspects)))
    for key, attempt in (item for outputs in by_worth for item in outputs.items()):
        if room[attempt.scenario] > 0:
            sample[key] = attempt
            room[attempt.scenario] -= len(attempt.token_ids or ())
    # Neighbours share a prefix, which a cache of one prompt then reads only once.
    return sorted(sample.values(), key=lambda a: (a.part.scenario, a.part.place) if a.part else ())


def _known(reference: ActiveLaunch, precision: Precision) -> Iterator[Control]:
    lane = reference.setup.definitions.lane
    coarser = precision if precision != precision_of(reference.manifest) else None
    controls = registered(lane.engine, EngineSpec).controls
    return controls(lane, reference.engine, coarser) if controls else iter(())


def _score_in_place(reference: ActiveLaunch, sample: list[Attempt], precision: Precision) -> None:
    for control in (each for each in _known(reference, precision) if each.score):
        reference.observer.doing(f"measuring noise with {control.name}")
        line = partial(
            ControlScores,
            name=control.name,
            changes={f"options.{name}": to for name, to in control.options.items()},
            precision=precision if control.rounds else precision_of(reference.manifest),
            is_shape=control.is_shape,
            scale=control.scale,
        )
        try:
            reference.scorer.as_a_control(sample, line, reference.store, control.score)
        except DefinitionError as error:
            reference.observer.say(f"Could not use {control.name}: {error}")


def _lanes(
    reference: ActiveLaunch, precision: Precision
) -> Iterator[tuple[Control, Lane, Precision]]:
    """The user's, and then the engine's own, unless a command or an address fixes the server."""
    lane, request = reference.setup.definitions.lane, reference.setup.request
    flags = request.lane_flags.model_copy(update={"base_url": None})
    for file in lane.controls:
        named = load_lane(Suite.at(request.suite), file, flags)
        yield Control(named.name), named, precision
    for control in () if lane.base_url or lane.command else _known(reference, precision):
        if not control.score:
            yield (
                control,
                lane.model_copy(update={"options": lane.options | control.options}),
                precision,
            )


def _is_under_test(control: Control, found: Fidelity) -> bool:
    """Then it would be left out, and a launch is saved."""
    differing = found.settings_differences
    changes = ((differing.get(f"options.{name}"), to) for name, to in control.options.items())
    return any(pair and pair[0] == to for pair, to in changes)


def _launch(
    control: Control,
    lane: Lane,
    precision: Precision,
    reference: ActiveLaunch,
    sample: list[Attempt],
    context: Context,
) -> None:
    tasks = reference.setup.definitions.tasks
    plan = Plan(warmup_runs=0, repeats_of={task.name: 0 for task in tasks})
    bare = [task.model_copy(update={"validators": [], "grammar": None}) for task in tasks]
    definitions = Definitions(lane=lane, tasks=bare, plan=plan)
    setup = Setup(reference.setup.request, definitions, is_scoring=True)
    folder = reference.store.folder / CONTROLS / re.sub(r"\W+", "-", control.name)
    context.observer.say(f"Measuring noise with a control: {control.name}")
    with launched(setup, folder, context, with_result=False) as launch:
        launch.start()
        apart = differences(launch.record.fingerprint_parts, reference.record.fingerprint_parts)
        line = partial(
            ControlScores,
            name=control.name,
            changes={name: to for name, (to, _) in apart.items() if name not in CACHE_SETTINGS},
            precision=precision
            if control.rounds
            else precision_of(launch.manifest, reference.manifest),
            is_shape=control.is_shape,
            scale=control.scale,
        )
        with closing(RunStore.reopen(reference.store.folder)) as store:
            launch.scorer.as_a_control(sample, line, store)
    if launch.record.ending == "interrupted":
        raise KeyboardInterrupt
    if launch.record.error:
        context.observer.say(f"Could not use {control.name}: {launch.record.error.message}")
