"""Launching a lane only to put it through the whole of preflight."""

import contextlib
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.lane_file import load_lane
from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import PromptFormat
from laneproof.engines.environment import lane_environment, masker_for
from laneproof.engines.failures import refuse_survivors, with_retries
from laneproof.engines.preflight import Needs, preflight
from laneproof.engines.protocol import Engine, Request
from laneproof.errors import DefinitionError
from laneproof.processes.log import Log
from laneproof.records import disk
from laneproof.records.attempt import Prompt
from laneproof.records.preflight import DoctorResult, Preflight
from laneproof.records.store import new_run_id
from laneproof.runner.contact import with_its_engine
from laneproof.runner.context import Context
from laneproof.worker.wire import Mode, ResolvedMode


def examine(request: RunRequest, context: Context) -> DoctorResult:
    observer = context.observer
    request = with_its_engine(request, observer)
    lane = load_lane(Suite.at(request.suite), request.lane, request.lane_flags)
    env = lane_environment(lane)
    path = Path("runs", f"{new_run_id(lane.name)}-doctor.log").absolute()
    if not lane.attaches:
        with disk.writing(path):
            path.parent.mkdir(exist_ok=True)
        observer.say(f"Engine log: {shown(path)}")
    log = Log(path, masker_for(lane, env))
    observer.doing("starting the engine")
    engine, _ = context.started(lane, env, log)
    with contextlib.closing(engine):
        observer.doing("preflight")
        prompt_format = request.task_flags.prompt_format or _format_it_takes(engine)
        # A lane is sound without GBNF and Lark. A run that uses them tries them.
        needs = Needs(("regex", "json_schema"), prefill=True, format=prompt_format)
        found = preflight(lane, engine, needs, log.mask)
    refuse_survivors(log)
    return DoctorResult(
        lane=lane.name,
        requested_mode=lane.mode,
        engine=engine.info,
        preflight=_held_to_its_mode(found, lane.mode, engine.info.mode),
    )


def _held_to_its_mode(found: Preflight, asked: Mode | None, ran: ResolvedMode) -> Preflight:
    """A run goes on, labelled with the mode that ran. But that lane could not be promoted."""
    if asked is None or ran in (asked, "unknown", "not_applicable"):
        return found
    failed = {"status": "failed"}
    findings = [f.model_copy(update=failed) if f.check == "mode" else f for f in found.findings]
    return found.model_copy(update={"findings": findings})


def _format_it_takes(engine: Engine) -> PromptFormat:
    try:
        request = Request(engine.render(Prompt(user="Hello")), max_tokens=1)
        with_retries(lambda: engine.generate(request))
    except DefinitionError:
        return "raw"
    return "chat"
