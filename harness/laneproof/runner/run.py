"""Starting a run, or resuming one. Either gives a result, however the run ends.

Only a mistake found before anything was started is raised.
"""

import contextlib
import importlib.util
import json
import os
from collections.abc import Sequence
from pathlib import Path

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.files import shown
from laneproof.definitions.request import Definitions, RunRequest, resolve
from laneproof.definitions.suite import Suite
from laneproof.engines.fingerprint import changed_in
from laneproof.engines.worker_engine import package_folder
from laneproof.errors import DefinitionError, StoreError
from laneproof.grammar.commands import grammar_warnings
from laneproof.masking import MASK
from laneproof.metrics.summary import summarise
from laneproof.records.attempt import Problem
from laneproof.records.result import Result
from laneproof.records.store import RunStore
from laneproof.runner.launch import Afterwards, Launcher
from laneproof.runner.observer import Observer
from laneproof.runner.publishing import publish, refuse_taken
from laneproof.runner.repeats import Work
from laneproof.runner.setup import Setup


def run(
    request: RunRequest,
    run_dir: Path | None = None,
    observer: Observer | None = None,
    command: Sequence[str] = (),
) -> Result:
    observer = observer or Observer()
    request, choice = with_default_lane(request)
    if choice:
        observer.say(choice)
    request = request.in_its_suite()
    setup = Setup(request, resolve(request))
    for warning in grammar_warnings(setup.definitions.tasks, setup.definitions.lane.model):
        observer.say(warning)
    return run_prepared(setup, run_dir, observer, command)


def run_prepared(
    setup: Setup,
    run_dir: Path | None,
    observer: Observer,
    command: Sequence[str] = (),
    afterwards: Afterwards | None = None,
) -> Result:
    manifest = setup.new_manifest(command)
    folder = (run_dir or Path("runs", manifest.run_id)).absolute()
    refuse_taken(setup.request, manifest.run_id, setup.definitions.tasks, folder)
    with setup.judge() as judge, contextlib.closing(RunStore.create(folder, manifest)) as store:
        return _complete(setup, store, judge, observer, afterwards)


def resume(
    run_dir: Path, request: RunRequest | None = None, observer: Observer | None = None
) -> Result:
    """`request` holds whatever flags were given again; the rest are the run's own."""
    with contextlib.closing(RunStore.reopen(run_dir)) as store:
        manifest = store.manifest()
        again = request.anchored().given() if request else {}
        request = RunRequest.model_validate(manifest.request).with_changes(again)
        setup = Setup(request, resolve(request))
        _refuse_changes(store.folder, manifest.definitions, setup)
        refuse_taken(setup.request, manifest.run_id, setup.definitions.tasks, store.folder)
        with setup.judge() as judge:
            return _complete(setup, store, judge, observer or Observer())


def _refuse_changes(folder: Path, stored: Definitions, setup: Setup) -> None:
    waiting = {"lane": {"deadlines": True, "name": True}}  # these change no output
    old, new = (d.model_dump(exclude=waiting) for d in (stored, setup.stored_definitions()))
    if changed := changed_in(old, new):
        raise DefinitionError(
            f"{shown(folder)}: cannot resume, for its definitions have changed: "
            f"{changed}. Put them back, or start a new run"
        )
    refuse_masked_options(folder, setup.request)


def refuse_masked_options(folder: Path, request: RunRequest) -> None:
    """For a request that was read back from the run in `folder`."""
    if MASK in json.dumps(request.lane_flags.options):
        raise DefinitionError(f"{shown(folder)}: a secret --option was not stored; give it again")


def _complete(
    setup: Setup,
    store: RunStore,
    judge: CheckerProcess,
    observer: Observer,
    afterwards: Afterwards | None = None,
) -> Result:
    observer.say(f"Run folder: {shown(store.folder)}")
    manifest = store.manifest().model_copy(update={"request": setup.stored_request()})
    work = Work.left(setup.definitions, store.attempts())
    failed = any(launch.error for launch in manifest.launches[-1:])  # even if only while stopping
    if failed or any(map(work.involves, work.expected)):
        manifest = Launcher(store, manifest, setup).run(work, judge, observer, afterwards)
    result = summarise(manifest, store.attempts(), str(store.folder))
    try:
        publish(store, setup.request, setup.definitions.tasks, result)
    except StoreError as error:
        problem = result.error or Problem.of(error)
        return result.model_copy(update={"passed": False, "status": "incomplete", "error": problem})
    return result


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
