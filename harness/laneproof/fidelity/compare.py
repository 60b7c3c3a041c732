"""A candidate against a reference: the same requests on each, one lane at a time, and the audit."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from laneproof.definitions.base import parse
from laneproof.definitions.files import shown
from laneproof.definitions.request import AUTOMATIC, Definitions, RunRequest, load_tasks, resolve
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import Task
from laneproof.definitions.task_file import load_task, tagged
from laneproof.errors import DefinitionError
from laneproof.fidelity.audit import (
    FIDELITY,
    assess_stored,
    audit,
    audit_against,
    reference_setup,
    saved,
)
from laneproof.fidelity.baseline import load_reference
from laneproof.fidelity.controls import measure_noise
from laneproof.fidelity.kept import recall_or_launch_controls
from laneproof.fidelity.records import CANDIDATE, REFERENCE, Fidelity, Strictness
from laneproof.records import disk
from laneproof.records.scores import output_key
from laneproof.records.store import MANIFEST, StoredRun, new_run_id
from laneproof.runner.contact import with_its_engine
from laneproof.runner.context import Context
from laneproof.runner.launch import launched
from laneproof.runner.setup import Setup, refuse_masked_options

PROBE_TAG, SAMPLED_PROBE_TAG = "fidelity", "sampling"

_LEAST_REPEATS, _LEAST_SAMPLED_REPEATS = 3, 16


def compare(
    candidate: RunRequest,
    reference: RunRequest,
    probes: Sequence[str] | None,
    strictness: Strictness,
    folder: Path | None,
    context: Context,
) -> Fidelity:
    """The tasks and the plan are those of `candidate`. Without `probes`, the suite's are used."""
    candidate, reference = (with_its_engine(r, context.observer) for r in (candidate, reference))
    sampled = []
    if probes is None:
        suite = Suite.at(candidate.suite)
        sampled = tagged(suite, SAMPLED_PROBE_TAG)
        probes = [*tagged(suite, PROBE_TAG), *sampled]
        if "scenarios" not in candidate.model_fields_set:
            candidate = candidate.with_changes({"scenarios": [AUTOMATIC]})
    request = with_probes(candidate, probes).with_changes({"plan": {"unseeded": True}})
    lane = reference.model_dump(include={"lane", "lane_flags"}, exclude_unset=True)
    other = RunRequest.model_validate({**request.given(), "lane_flags": {}, **lane})
    ours, suite = Setup(request, resolve(request)), Suite.at(other.suite)
    # The reference need only score these, and the scenarios: its own draws would tell nothing.
    repeats = ours.definitions.plan.repeats_of | {Path(name).stem: 0 for name in sampled}
    other = other.with_changes({"plan": {"repeats_of": repeats}, "scenarios": []})
    trusted, baseline = load_reference(suite, other.lane, other.lane_flags)
    # Two files that each name one server may ask it differently.
    is_by_address = not baseline and (request.lane_flags.base_url or other.lane_flags.base_url)
    if is_by_address and ours.definitions.lane.shares_a_server_with(trusted):
        raise DefinitionError(
            "the candidate and the reference are the same server, so a fault would be in both; "
            "name each by its own URL, or by a file with its own base_url",
            code="own_reference",
        )
    asked = Definitions(lane=trusted, tasks=ours.definitions.tasks, plan=other.plan)
    theirs = Setup(other, asked, is_scoring=True)
    name = f"{ours.definitions.lane.name}-vs-{theirs.definitions.lane.name}"
    folder = (folder or Path("runs", new_run_id(name))).absolute()
    if any((folder / name).exists() for name in (CANDIDATE, REFERENCE, FIDELITY)):
        raise DefinitionError(f"{shown(folder)}: already holds a comparison; choose another folder")
    context.observer.say(f"Comparison folder: {shown(folder)}")
    if any(task.private for task in ours.definitions.tasks):
        disk.ignore(folder)
    run, references = StoredRun(folder / CANDIDATE), list[StoredRun]()

    def verdicts() -> list[Fidelity]:
        return [assess_stored(run, references, strictness)]

    with launched(ours, run.folder, baseline.fitting(context) if baseline else context) as launch:
        launch.start()
        launch.run()
    if launch.record.ending != "finished":
        return saved(verdicts()[0], folder)
    references.append(StoredRun(folder / REFERENCE))
    with contextlib.suppress(KeyboardInterrupt):
        if baseline:
            scoring = reference_setup(other, trusted, [run])
            audit_against(baseline, scoring, [run], folder / REFERENCE, verdicts, context)
        else:
            with launched(theirs, folder / REFERENCE, context) as launch:
                launch.start()
                launch.run()
                launch.score([run, *references])
                measure_noise(launch, [run], verdicts)
            recall_or_launch_controls(launch, [run], verdicts, context)
    return saved(verdicts()[0], folder)


def compare_runs(
    candidate: Path,
    reference: Path,
    changes: RunRequest | None,
    strictness: Strictness,
    folder: Path | None,
    context: Context,
) -> Fidelity:
    """Unless the reference run holds the scores already, its lane is started again to give them."""
    run, other = StoredRun(candidate), StoredRun(reference)
    scored = {scores.key for scores in other.scores()}
    if scored and all(a.token_ids is None or output_key(a) in scored for a in run.attempts()):
        found = assess_stored(run, [other], strictness)
        return saved(found, folder.absolute()) if folder else found
    lane = parse(RunRequest, other.manifest().request, shown(other.folder / MANIFEST))
    lane = lane.with_changes(changes.anchored().given() if changes else {})
    if lane.suite and not Path(lane.suite).is_dir():
        raise DefinitionError(
            f"{shown(other.folder)}: its suite, {lane.suite}, is not here; give --suite, "
            "or name a reference with audit --reference"
        )
    refuse_masked_options(other.folder, lane)
    return audit(candidate, lane, strictness, folder, context, beside=reference)


def with_probes(request: RunRequest, probes: Sequence[str] | None) -> RunRequest:
    """Each case of a probe runs once. `repeat` is for the tasks, or else for the short probes."""
    suite, repeat = Suite.at(request.suite), request.plan.repeat
    probes = tagged(suite, PROBE_TAG) if probes is None else probes
    tasks = load_tasks(suite, request) if request.tasks or request.tags or not probes else []
    repeats = {task.name: repeat or max(len(task.cases), _least_repeats(task)) for task in tasks}
    for task in (load_task(suite, probe) for probe in probes):
        cases = len(task.every_case())
        repeated = not (tasks or task.pad_to_tokens)
        repeats.setdefault(task.name, max(cases, repeat or 0) if repeated else cases)
    plan = {"warmup_runs": 0, **request.given().get("plan", {})}  # preflight has warmed the engine
    plan |= {"repeats_of": repeats, "logprobs": True}
    changes: dict[str, object] = {"tasks": [*request.tasks, *probes], "plan": plan}
    if {task.prompt_format for task in tasks} == {"raw"}:  # the model may have no template
        changes["task_flags"] = {"prompt_format": "raw"}
    return request.with_changes(changes).anchored()


def _least_repeats(task: Task) -> int:
    """Each repeat of a sampled task is new evidence, and a short answer gives little."""
    return _LEAST_SAMPLED_REPEATS if task.is_sampled else _LEAST_REPEATS
