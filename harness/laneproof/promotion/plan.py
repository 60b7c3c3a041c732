"""From a request for a promotion to its campaign, checked before any engine starts."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from laneproof.definitions.base import Definition, parse
from laneproof.definitions.derived import origin
from laneproof.definitions.files import beside, shown
from laneproof.definitions.lane import Lane, server_name
from laneproof.definitions.lane_file import FLAGS, LaneFile, lane_chain, load_lane, merged
from laneproof.definitions.request import RunRequest, load_tasks
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.definitions.task import Task
from laneproof.differences import first_few, flat
from laneproof.engines.environment import lane_environment, masker_for, masker_for_all
from laneproof.engines.fingerprint import OWN_CACHES
from laneproof.errors import DefinitionError
from laneproof.fidelity.baseline import Baseline, baseline_named, load_reference
from laneproof.fidelity.kept import KeptBaseline
from laneproof.fidelity.records import CANDIDATE, REFERENCE
from laneproof.masking.masker import Masker
from laneproof.masking.seals import MASK, could_be, is_foreign, is_sealed, unsealed
from laneproof.promotion.estimate import estimate
from laneproof.promotion.ledger import Entry, Ledger, ledger_at, promoted
from laneproof.promotion.policy import Policy, read_policy
from laneproof.promotion.records import CAMPAIGN, DRIFT, Campaign, StoredCampaign, TimeEstimate
from laneproof.promotion.steps import Planner
from laneproof.records import disk
from laneproof.records.store import new_run_id
from laneproof.runner.contact import with_its_engine
from laneproof.runner.context import Observer
from laneproof.runner.setup import refuse_changed_definitions, refuse_masked_options, refuse_tools


class PromotionRequest(Definition):
    """Names and flags, not contents: a resumed campaign resolves them again to see what changed."""

    candidate: RunRequest
    """The lane, the suite and the tasks."""
    reference: RunRequest
    policy: str | Policy = Policy()
    """A file, or the policy itself."""
    ledger: str | None = None

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def anchored(self) -> Self:
        """The same request, meaning the same from any other folder."""
        candidate = self.candidate.in_its_suite()
        reference = self.reference.with_changes({"suite": candidate.suite})
        if folder := baseline_named(reference.lane, Suite.at(candidate.suite)):
            reference = reference.with_changes({"lane": str(folder)})
        changes: dict[str, Any] = {
            "candidate": candidate,
            "reference": reference.anchored(),
            "ledger": str(ledger_at(self.ledger, candidate.suite).folder),
        }
        if isinstance(self.policy, str):
            changes["policy"] = str(beside(Path.cwd(), self.policy))
        return self.model_copy(update=changes)

    def read_policy(self) -> tuple[Policy, Path | None]:
        if isinstance(self.policy, Policy):
            return self.policy, None
        path = Path(self.policy)
        if not (policy := read_policy(path)).model_fields_set:
            raise DefinitionError(
                f"{shown(path)}: the policy is empty; write one, or name none to get the default"
            )
        return policy, path


DEFAULT_TASK = "port_json"


@dataclass(frozen=True)
class PreparedPromotion:
    request: PromotionRequest
    campaign: Campaign
    folder: Path
    lanes: dict[str, Lane]
    """As the campaign has them, but with their secrets."""
    baseline: Baseline | None

    @property
    def ledger(self) -> Ledger:
        return Ledger(Path(str(self.request.ledger)))

    @cached_property
    def estimate(self) -> TimeEstimate:
        kept = KeptBaseline(self.lanes[REFERENCE], self.request.reference.suite)
        return estimate(self.campaign, self.baseline or kept.read())


def prepare(
    request: PromotionRequest, folder: Path | None = None, command: Sequence[str] = ()
) -> PreparedPromotion:
    prepared = _prepare(request.anchored(), folder, command)
    prepared.campaign.policy.fidelity.as_given("the policy's [fidelity]")
    disk.refuse_unless_empty(prepared.folder, "continue its campaign with --resume")
    return prepared


def prepare_all(
    request: PromotionRequest,
    lanes: Sequence[str],
    folder: Path | None = None,
    command: Sequence[str] = (),
    observer: Observer | None = None,
) -> list[PreparedPromotion]:
    """A campaign for each of the `lanes`. Several get a folder each, within `folder`."""
    observer = observer or Observer()
    asked = [with_its_engine(request.candidate.with_changes({"lane": n}), observer) for n in lanes]
    names = [
        Path(each.lane).name.removesuffix(".toml")
        if each.lane
        else server_name(str(each.lane_flags.base_url))
        for each in asked
    ]
    if not names:
        raise DefinitionError("name a lane to promote")
    for name in (name for name in names if names.count(name) > 1):
        raise DefinitionError(f'two of the lanes are named "{name}"; drop or rename one')
    if names[1:] and (speed := request.read_policy()[0].speed) and speed.speedup:
        raise DefinitionError(
            "speed.speedup: each lane is timed against the last one promoted; promote one at a time"
        )
    reference = with_its_engine(request.anchored().reference, observer)
    return [
        prepare(
            request.model_copy(update={"candidate": candidate, "reference": reference}),
            folder / name if folder and names[1:] else folder,
            command,
        )
        for candidate, name in zip(asked, names, strict=True)
    ]


def prepare_again(folder: Path, changes: dict[str, Any]) -> PreparedPromotion:
    """`changes` are whatever flags were given again, in the shape of a `PromotionRequest`."""
    stored = StoredCampaign(folder)
    campaign = stored.campaign()
    place = FLAGS if changes else shown(stored.folder / CAMPAIGN)
    request = parse(PromotionRequest, merged(campaign.request, changes), place).anchored()
    for each in (request.candidate, request.reference):
        refuse_masked_options(stored.folder, each)
    today = _prepare(request, stored.folder, campaign.command)
    refuse_changed_definitions(stored.folder, _defining(campaign), _defining(today.campaign))
    suite, lane = Suite.at(request.candidate.suite), today.lanes[CANDIDATE]
    promoted_lanes = (key for key in campaign.baselines if key != REFERENCE)
    baselines = {key: _runnable(campaign.lanes[key], lane, suite) for key in promoted_lanes}
    return replace(today, campaign=campaign, lanes=today.lanes | baselines)


def _defining(campaign: Campaign) -> dict[str, Any]:
    own = {k: lane for k, lane in campaign.lanes.items() if k in (CANDIDATE, REFERENCE, DRIFT)}
    return {
        **campaign.model_dump(include={"policy", "tasks", "reference_run"}),
        **{key: lane.model_dump(exclude={"deadlines", "name"}) for key, lane in own.items()},
    }


def _prepare(
    request: PromotionRequest, folder: Path | None, command: Sequence[str]
) -> PreparedPromotion:
    ours, theirs, suite = request.candidate, request.reference, Suite.at(request.candidate.suite)
    policy, policy_file = request.read_policy()
    lane = load_lane(suite, ours.lane, ours.lane_flags)
    campaign_id = new_run_id(f"promote-{lane.name}")
    folder = (folder or Path("runs", campaign_id)).absolute()
    reference, baseline = load_reference(suite, theirs.lane, theirs.lane_flags)
    lanes = {
        CANDIDATE: lane,
        REFERENCE: with_own_cache(reference, lane, folder / OWN_CACHES / REFERENCE),
    }
    if policy.drift:
        flags = LaneFile(python=theirs.lane_flags.python)
        full, _ = load_reference(suite, policy.drift.reference, flags, policy_file)
        lanes[DRIFT] = with_own_cache(full, lane, folder / OWN_CACHES / DRIFT)

    def found(reference: str) -> str:
        return str(suite.find("task", reference, policy_file))

    tasks, named = promoted_tasks(suite, ours, policy, policy_file)
    references = {Path(r).stem: r for r in [*map(found, policy.reference.known_answers), *named]}
    model, entries = model_name(lane, suite), Ledger(Path(str(request.ledger))).read().sound()
    holders = promoted(entries)
    # A running server's promotion is filed under the model that it had loaded.
    holders = {(model, t): e for (_, t), e in holders.items() if e.lane.model == model} | holders
    baselines = _baselines(policy, lane, [holders.get((model, task.name)) for task in tasks])
    lanes |= {key: _runnable(entry.lane, lane, suite) for key, entry in baselines.items() if entry}
    planner = Planner(policy, tasks, suite, policy_file)
    steps = list(planner.steps(list(baselines), from_a_baseline=baseline is not None))
    for step in steps:
        refuse_tools(lanes[step.lane], map(planner.tasks.__getitem__, step.plan.repeats_of))
    launched = {key: (each, lane_environment(each)) for key, each in lanes.items()}
    masker = masker_for_all(*launched.values())
    stored = {key: masker_for(*own).data(own[0].model_dump()) for key, own in launched.items()}
    campaign = Campaign(
        campaign_id=campaign_id,
        command=masker.arguments(command),
        request=masker.data(request.given()),
        roots=[str(suite.roots[0]), str(BUILT_IN)],
        ledger=os.path.relpath(str(request.ledger), folder),
        model=model,
        policy=policy,
        lanes={key: Lane.model_validate(own) for key, own in stored.items()},
        lane_changes=_changes(masker.data(ours.lane_flags.model_dump(exclude_unset=True))),
        lane_files=masker_for(*launched[CANDIDATE]).data(lane_files(suite, ours.lane)),
        baselines={key: entry.fingerprint if entry else None for key, entry in baselines.items()},
        promoted_for=[task.name for task in tasks],
        task_references={task.name: task.name for task in tasks} | references,
        tasks=planner.tasks,
        steps=steps,
        reference_run=baseline.manifest.run_id if baseline else None,
    )
    return PreparedPromotion(request, campaign, folder, lanes, baseline)


def promoted_tasks(
    suite: Suite, request: RunRequest, policy: Policy, policy_file: Path | None
) -> tuple[list[Task], list[str]]:
    """With the names or paths of those that were not found by a tag."""
    named = [*request.tasks, *(str(suite.find("task", t, policy_file)) for t in policy.tasks)]
    named = named or ([] if request.tags else [DEFAULT_TASK])
    tasks = load_tasks(suite, request.with_changes({"tasks": named}))
    for task in tasks:
        if origin(task.name) != task.name:
            raise DefinitionError(
                f'{task.place()}: a campaign keeps "@" for its own tasks; rename it'
            )
    return tasks, named


def _changes(flags: dict[str, Any]) -> list[str]:
    telling = {
        name: value
        for name, value in flags.items()
        if name not in ("deadlines", "python", "controls")
    }
    return [f"{name}={value}" for name, value in flat(telling)]


def model_name(lane: Lane, suite: Suite) -> str | None:
    """A model in the suite has the same name in every clone."""
    model: str | None = Masker().data(lane.model, "model")
    return model and unsealed(model).removeprefix(f"{suite.roots[0]}/")


def lane_files(suite: Suite, reference: str | None) -> list[dict[str, Any]]:
    """What a lane's files say, which can be compared on a machine that could not run it."""
    chain = lane_chain(suite, suite.find("lane", reference)) if reference else []
    idle = {"description", "deadlines"}
    return [file.model_dump(exclude_defaults=True, exclude=idle) for _, file in chain]


def with_own_cache(reference: Lane, candidate: Lane, folder: Path) -> Lane:
    """A stale compile cache gives stable, wrong output, and would give it to both lanes."""
    variable = reference.traits.cache_variable
    if variable is None or reference.attaches or reference.cache_root:
        return reference
    if lane_environment(reference).get(variable) != lane_environment(candidate).get(variable):
        return reference
    return reference.model_copy(update={"cache_root": str(folder)})


def _baselines(policy: Policy, lane: Lane, holders: list[Entry | None]) -> dict[str, Entry | None]:
    """The lanes now promoted for the tasks. The reference stands in where no other is."""
    if not (policy.speed and policy.speed.speedup):
        return {}
    if lane.model is None:
        raise DefinitionError(f'lane {lane.name}: give its "model", to find the lane now promoted')
    baselines: dict[str, Entry | None] = {}
    for holder in {entry and entry.fingerprint: entry for entry in holders}.values():
        if holder is None or _is_stored_as(holder.lane, lane):
            baselines[REFERENCE] = None
        else:
            baselines[f"promoted-{holder.id}"] = holder
    return baselines


def _is_stored_as(stored: Lane, lane: Lane) -> bool:
    """Under another key that cannot be told, and the faster lane may be the promoted one."""
    return could_be(stored.model_dump(), lane.model_dump()) and not is_foreign(stored)


def _runnable(stored: Lane, candidate: Lane, suite: Suite) -> Lane:
    """A promoted lane with what the ledger withheld, from its own file or the candidate's.

    A credential that neither has is left to the shell.
    """
    known = [candidate]
    with contextlib.suppress(DefinitionError):
        known.append(load_lane(suite, stored.name, LaneFile()))
        if could_be(stored.model_dump(), known[-1].model_dump()):
            return known[-1]
    data = Masker([each.model_dump() for each in known]).restored(stored.model_dump())
    for step in data["environment"]:
        step["env"] = {name: value for name, value in step["env"].items() if value != MASK}
    settings = {
        **data,
        "environment": {k: v for s in data["environment"] for k, v in s["env"].items()},
    }
    if lost := [name for name, value in flat(settings) if is_sealed(value)]:
        raise DefinitionError(
            f"the promoted lane {stored.name} cannot be timed, because the ledger withholds its "
            f"{first_few(lost)}; put its file back in the suite, or drop speedup from the policy"
        )
    return Lane.model_validate(data)
