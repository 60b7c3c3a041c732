"""Starting a run, or resuming one. Either gives a result, however the run ends.

Only what is found before the run has a folder is raised.
"""

import contextlib
from functools import partial
from pathlib import Path

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.files import shown
from laneproof.definitions.request import Plan, RunRequest, resolve
from laneproof.grammar.commands import grammar_warnings
from laneproof.records.attempt import Attempt
from laneproof.records.result import Result
from laneproof.records.store import RunStore
from laneproof.runner.contact import with_default_lane, with_its_engine
from laneproof.runner.context import Context
from laneproof.runner.launch import ActiveLaunch
from laneproof.runner.publishing import publish, refuse_taken
from laneproof.runner.repeats import Work
from laneproof.runner.setup import Setup, refuse_changed_definitions, refuse_masked_options


def run(request: RunRequest, run_dir: Path | None, context: Context) -> Result:
    request, choice = with_default_lane(request)
    if choice:
        context.observer.say(choice)
    request = with_its_engine(request, context.observer)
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
