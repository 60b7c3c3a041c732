"""Starting a run, or resuming one. Either gives a result, however the run ends.

Only a mistake found before anything was started is raised.
"""

import contextlib
import importlib.util
import os
from functools import partial
from pathlib import Path

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.files import shown
from laneproof.definitions.request import Plan, RunRequest, resolve
from laneproof.definitions.suite import Suite
from laneproof.engines.worker_engine import package_folder
from laneproof.grammar.commands import grammar_warnings
from laneproof.records.attempt import Attempt
from laneproof.records.result import Result
from laneproof.records.store import RunStore
from laneproof.runner.context import Context
from laneproof.runner.launch import ActiveLaunch
from laneproof.runner.publishing import publish, refuse_taken
from laneproof.runner.repeats import Work
from laneproof.runner.setup import Setup, refuse_changed_definitions, refuse_masked_options


def run(request: RunRequest, run_dir: Path | None, context: Context) -> Result:
    request, choice = with_default_lane(request)
    if choice:
        context.observer.say(choice)
    request = request.in_its_suite()
    setup = Setup(request, resolve(request))
    for warning in grammar_warnings(setup.definitions.tasks, setup.definitions.lane.model):
        context.observer.say(warning)
    manifest = setup.new_manifest(context.command)
    folder = (run_dir or Path("runs", manifest.run_id)).absolute()
    refuse_taken(request, manifest.run_id, setup.definitions.tasks, folder)
    with (
        setup.checker(context) as checker,
        contextlib.closing(RunStore.create(folder, manifest)) as store,
    ):
        return _complete(setup, store, checker, context)


def resume(run_dir: Path, request: RunRequest | None, context: Context) -> Result:
    """`request` holds whatever flags were given again; the rest are the run's own."""
    with contextlib.closing(RunStore.reopen(run_dir)) as store:
        manifest = store.manifest()
        again = request.anchored().given() if request else {}
        request = RunRequest.model_validate(manifest.request).with_changes(again)
        setup = Setup(request, resolve(request))
        idle = {"lane": {"deadlines": True, "name": True}}  # these change no output
        both = manifest.definitions, setup.stored_definitions()
        refuse_changed_definitions(store.folder, *(each.model_dump(exclude=idle) for each in both))
        refuse_masked_options(store.folder, request)
        refuse_taken(request, manifest.run_id, setup.definitions.tasks, store.folder)
        with setup.checker(context) as checker:
            return _complete(setup, store, checker, context)


def _complete(setup: Setup, store: RunStore, checker: CheckerProcess, context: Context) -> Result:
    context.observer.say(f"Run folder: {shown(store.folder)}")
    manifest, work = store.manifest(), Work.left(setup.definitions, store.attempts())
    failed = any(launch.error for launch in manifest.launches[-1:])  # even if only while stopping
    if failed or any(map(work.involves, work.expected)):
        with ActiveLaunch(setup, store, checker, context).held() as launch:
            launch.start(expect=manifest.last_started())
            launch.run(work, partial(_is_given_up, setup.definitions.plan))
        manifest = launch.manifest
    return publish(store, manifest, setup)


def _is_given_up(plan: Plan, attempt: Attempt) -> bool:
    is_last_try = attempt.phase == "measured" and attempt.attempt_index + 1 >= plan.retry_until_pass
    return plan.fail_fast and is_last_try and attempt.outcome == "rejected"


def with_default_lane(request: RunRequest) -> tuple[RunRequest, str | None]:
    """The request with the choice made, and a sentence about it unless the user made it."""
    if request.lane:
        return request, None
    suite, flags = Suite.at(request.suite), request.lane_flags
    if not flags.base_url and (named := suite.default_lane()):
        source = "LANEPROOF_LANE" if os.environ.get("LANEPROOF_LANE") else "the suite's suite.toml"
        return request.with_changes({"lane": named}), f"No --lane: using the one in {source}."
    if flags.engine:
        engine, chosen = flags.engine, f"--engine {flags.engine}"
    elif flags.base_url:
        engine, chosen = "openai", "the openai dialect, which any server speaks"
    elif _has_vllm(flags.python):
        engine, chosen = "vllm", "vLLM, which is installed"
    else:
        engine, chosen = "embedded", "the embedded engine (no vLLM here)"
    small = f"small-{engine}"
    if flags.model or flags.base_url or small not in suite.names("lane"):
        said = None if flags.engine else f"No --lane: using {chosen}."
        return request.with_changes({"lane_flags": {"engine": engine}}), said
    said = f"No --lane or --model: using {chosen}, with a small model."
    return request.with_changes({"lane": small}), said


def _has_vllm(python: str | None) -> bool:
    if python is None:
        return importlib.util.find_spec("vllm") is not None
    return package_folder(os.path.expanduser(python), "vllm") is not None
