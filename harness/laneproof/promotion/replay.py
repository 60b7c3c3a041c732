"""The bug report for a fault that needs a scenario: the fewest of its requests that show it.

Finding them takes one more launch of the lane. Its outputs are no part of the campaign's evidence.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from laneproof.definitions.derived import origin
from laneproof.definitions.files import shown
from laneproof.definitions.request import Definitions, Plan, RunRequest
from laneproof.definitions.scenario import FREE, Scenario
from laneproof.definitions.suite import Suite
from laneproof.engines.environment import lane_environment, masker_for
from laneproof.errors import EngineError
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import CANDIDATE, REFERENCE
from laneproof.fidelity.signals import GROSS_MARGIN
from laneproof.fidelity.suspects import Suspect, suspects
from laneproof.fidelity.tokens import compare_tokens
from laneproof.fidelity.verdict import defects
from laneproof.masking.seals import unsealed
from laneproof.promotion.audit import CampaignAudit
from laneproof.promotion.plan import PreparedPromotion
from laneproof.promotion.records import REPLAY, Replay, StoredCampaign
from laneproof.promotion.state import CampaignState
from laneproof.records import disk
from laneproof.records.attempt import Attempt
from laneproof.runner.context import Context
from laneproof.runner.launch import ActiveLaunch, launched
from laneproof.runner.scenarios import Performance
from laneproof.runner.setup import Setup

_TRIES = 2  # of each selection, for no two batches are quite alike


@dataclass(frozen=True)
class _Fault:
    scenario: Scenario
    suspects: list[Suspect]
    """Those of its requests that went wrong, in order. A broad shift or a crash has none."""
    places: list[int]
    """Theirs, or those of the requests that a crash left unanswered."""
    limit: float = 0


def write_replay(prepared: PreparedPromotion, context: Context) -> Replay | None:
    """None where no scenario is needed to show the fault."""
    stored = StoredCampaign(prepared.folder)
    state = CampaignState.of(stored)
    if (known := stored.replay()) or not (fault := _fault_in(state)):
        return known
    replay = _written(prepared, fault.scenario, is_confirmed=False)
    if not (fault.places and fault.scenario.requests[1:]):
        return replay
    context.observer.say(f"Looking for the smallest replay of the scenario {fault.scenario.name}")
    needed = {request.task_name for request in fault.scenario.requests}
    tasks = [task for task in prepared.campaign.tasks.values() if task.name in needed]
    plan = Plan(warmup_runs=0, repeats_of=dict.fromkeys(needed, 0), unseeded=True)
    definitions = Definitions(lane=prepared.lanes[CANDIDATE], tasks=tasks, plan=plan)
    setup = Setup(prepared.request.candidate, definitions)
    context = prepared.baseline.fitting(context) if prepared.baseline else context
    with launched(setup, prepared.folder / REPLAY / "search", context, with_result=False) as launch:
        launch.start(state.identity(CANDIDATE))
        for smaller in _Search(launch, fault).smaller_and_smaller():
            replay = _written(prepared, smaller, is_confirmed=True)
    return replay


def _fault_in(state: CampaignState) -> _Fault | None:
    audit, evidence = CampaignAudit.of(state), state.evidence(CANDIDATE)
    if evidence is None:
        return None
    performed = {each.scenario.name: each.scenario for each in evidence.manifest.scenarios()}
    if (failure := audit.failure) and (name := failure.scenario):
        floor = failure.noise_floor
        failing = suspects(evidence, compare_tokens([evidence], audit.scores, {}), floor)
        own = [each for each in failing if each.output.attempt.scenario == name]
        own *= failure.fidelity == "corrupted"
        places = [part.place for each in own if (part := each.output.attempt.part)]
        return _Fault(performed[name], own, places, floor.margin_in(name))
    for launch in (each for each in evidence.manifest.launches if each.error):
        for crashed in (each for each in launch.scenarios if not each.is_over):
            parts = (row.part for run in state.candidate_runs for row in run.attempts if row.error)
            places = [p.place for p in parts if p and p.scenario == crashed.scenario.name]
            return _Fault(crashed.scenario, [], places)
    return None


class _Search:
    """From the smallest selection upwards, since a fault may leave the engine damaged."""

    def __init__(self, launch: ActiveLaunch, fault: _Fault) -> None:
        self._launch, self._fault, self._scenario = launch, fault, fault.scenario
        places, self._has_crashed = fault.places, False
        self._victim = victim = min(places)
        wave = next(wave for wave in self._scenario.waves() if victim in wave)
        requests = self._scenario.requests
        kin = [at for at in range(wave[0]) if self._shares_a_prefix(at)]
        cancelled = [at for at in range(wave[-1] + 1) if requests[at].cancel_after]
        mates = sorted(wave, key=lambda at: (at not in places, abs(at - victim)))
        self._likeliest_first = [
            *dict.fromkeys([victim, *kin[:1], *cancelled[:1], *mates, *reversed(range(wave[0]))])
        ]

    def _shares_a_prefix(self, place: int) -> bool:
        own = self._scenario.requests[self._victim].filler
        return own is not None and own == self._scenario.requests[place].filler

    def smaller_and_smaller(self) -> Iterator[Scenario]:
        most = len(self._likeliest_first)
        sizes = itertools.chain(
            [1, 2, 3], (1 << power for power in range(2, most.bit_length() + 1))
        )
        clean = 0
        for size in dict.fromkeys(min(size, most) for size in sizes):
            if self._shows(size):
                break
            clean = size
        else:
            return
        yield self._selection(size)
        if size - clean > 1 and not (self._has_crashed or self._shows(1)):
            while size - clean > 1 and not self._has_crashed:
                if self._shows(middle := (size + clean) // 2):
                    yield self._selection(size := middle)
                else:
                    clean = middle

    def _selection(self, size: int) -> Scenario:
        """All of a wave are sent at once, as few as they now are."""
        chosen = self._scenario.only(self._likeliest_first[:size])
        if any(request.cancel_after for request in chosen.requests):
            return chosen
        requests = [request.model_copy(update={"after": 0}) for request in chosen.requests]
        return chosen.model_copy(update={"requests": requests})

    def _shows(self, size: int) -> bool:
        # Asked again, a lone request would have its first try in the prefix cache.
        for _ in range(_TRIES if size > 1 else 1):
            performance = Performance(
                self._selection(size), self._launch.attempts, self._launch.observer
            )
            try:
                performance.run()
            except EngineError:
                self._has_crashed = True
                return True
            if self._has_gone_wrong([*performance.answers.values()]):
                return True
        return False

    def _has_gone_wrong(self, answers: Sequence[Attempt]) -> bool:
        """As before, or by the lane's own scores, which one request at a time leaves sound."""
        before = {
            (each.output.attempt.repeat_index, *ids[: each.token + 1])
            for each in self._fault.suspects
            if (ids := each.output.attempt.token_ids) and each.token is not None
        }
        return (
            any(
                (a.repeat_index, *(a.token_ids or [])[: len(b) - 1]) == b
                for a in answers
                for b in before
            )
            or bool(defects(Evidence.of("", self._launch.manifest, answers), {}))
            or any(map(self._disowns, answers))
        )

    def _disowns(self, answer: Attempt) -> bool:
        engine, ids = self._launch.engine, answer.token_ids
        is_plain = answer.sampling.greedy and answer.sampling.repetition_penalty == 1
        if not is_plain or answer.grammar or answer.parsed or answer.ignore_eos:
            return False
        if not (ids and answer.prompt_token_ids and engine.info.capabilities.score):
            return False
        limit = max(self._fault.limit, GROSS_MARGIN)
        scores = engine.score(answer.prompt_token_ids, ids, 2)
        return any(each.top and each.top[0][1] - each.logprob > limit for each in scores)


def _written(prepared: PreparedPromotion, scenario: Scenario, *, is_confirmed: bool) -> Replay:
    folder, campaign = prepared.folder / REPLAY, prepared.campaign
    requests = [request.model_dump(exclude_defaults=True) for request in scenario.requests]
    for request in (each for each in requests if "task" in each):
        request["task"] = campaign.task_references.get(origin(request["task"]), request["task"])
    said = f"From the scenario {scenario.name}, which lane {campaign.lanes[CANDIDATE].name} failed"
    file = folder / "replay.toml"
    disk.replace(
        file, tomli_w.dumps({"description": said, "seed": scenario.seed, "requests": requests})
    )
    lanes = [
        _lane_file(prepared, key, asked, folder / key)
        for key, asked in [
            (CANDIDATE, prepared.request.candidate),
            (REFERENCE, prepared.request.reference),
        ]
    ]
    command = ["laneproof", "compare", *lanes, "--scenario", shown(file), "--probe", "none"]
    if FREE in campaign.tasks and campaign.tasks[FREE].prompt_format == "raw":
        command += ["--prompt-format", "raw"]
    for name, value in campaign.task_flags.sampling.items():
        command += [f"--{name.replace('_', '-')}", str(value)]
    if (suite := Path(str(prepared.request.candidate.suite))) != Path.cwd():
        command += ["--suite", str(suite)]
    replay = Replay(
        scenario=scenario.name, requests=len(requests), is_confirmed=is_confirmed, command=command
    )
    disk.replace(folder / "replay.json", replay.model_dump_json(indent=2) + "\n")
    return replay


def _lane_file(prepared: PreparedPromotion, key: str, asked: RunRequest, folder: Path) -> str:
    """The lane as it was named, or a file that lays its flags over that, less any secret."""
    flags, lane = asked.lane_flags.model_dump(exclude_unset=True), prepared.lanes[key]
    if not flags or (key == REFERENCE and prepared.baseline):
        return shown(Path(str(asked.lane))) if "/" in str(asked.lane) else str(asked.lane)
    parent = asked.lane and str(Suite.at(asked.suite).find("lane", asked.lane))
    masked = unsealed(masker_for(lane, lane_environment(lane)).data(flags))
    path = folder / f"{lane.name}.toml"
    disk.replace(path, tomli_w.dumps(_without_nulls({"extends": parent, **masked})))
    return shown(path)


def _without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has none."""
    given = ((key, value) for key, value in table.items() if value is not None)
    return {key: _without_nulls(own) if isinstance(own, dict) else own for key, own in given}
