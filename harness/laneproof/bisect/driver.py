"""A bisection from start to end. It gives a result however it ends, unless it cannot begin."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from laneproof.bisect.lanes import BisectRequest, Lanes
from laneproof.bisect.launches import Stop
from laneproof.bisect.records import BISECTION, Bisection, Cause
from laneproof.bisect.reverted import fit_to_commit, reverted_lane
from laneproof.bisect.search import Mix, Search, Unrepeatable
from laneproof.bisect.trials import Trials
from laneproof.definitions.base import parse
from laneproof.definitions.engine_registry import traits_of
from laneproof.definitions.files import read_text, shown
from laneproof.definitions.lane import Deadlines
from laneproof.definitions.request import RunRequest
from laneproof.errors import DefinitionError, LaneproofError
from laneproof.records import disk
from laneproof.records.attempt import Problem
from laneproof.records.result import Note
from laneproof.records.store import new_run_id, read_versioned
from laneproof.runner.context import Context
from laneproof.runner.setup import refuse_changed_definitions, refuse_masked_options

REVERTED = "reverted.toml"


def plan(request: BisectRequest) -> Bisection:
    """Starts nothing, and writes nothing."""
    return _planned(Lanes(request))


def bisect(request: BisectRequest, folder: Path | None, context: Context) -> Bisection:
    lanes = Lanes(request)
    folder = folder or Path("runs", new_run_id(f"bisect-{lanes.bad.definitions.lane.name}"))
    disk.refuse_unless_empty(folder, "continue a bisection with --resume")
    if lanes.request.out and os.path.lexists(lanes.request.out):
        raise DefinitionError(f"{request.out}: exists, and is never overwritten")
    with disk.locked(folder):
        return _carry_out(lanes, folder.absolute(), context)


def resume(
    folder: Path, given: Mapping[str, object], flags: RunRequest | None, context: Context
) -> Bisection:
    """`given` and `flags` hold what was asked again, as a secret option must be."""
    stored = read_versioned(folder / BISECTION, Bisection, "a bisection")
    request = parse(BisectRequest, {**stored.request, **given}, shown(folder / BISECTION))
    run = request.run.with_changes(flags.anchored().given() if flags else {})
    refuse_masked_options(folder, run)
    lanes = Lanes(request.model_copy(update={"run": run}))
    hashes = stored.definitions_sha256, lanes.definitions_sha256()
    refuse_changed_definitions(folder, *({"its lanes, tasks or limits": each} for each in hashes))
    with disk.locked(folder):
        return _carry_out(lanes, folder.absolute(), context)


def _planned(lanes: Lanes) -> Bisection:
    definitions = lanes.good.definitions
    return Bisection(
        status="planned",
        good=definitions.lane.name,
        bad=lanes.bad.definitions.lane.name,
        settings=lanes.stored_settings(),
        round={task.name: definitions.plan.repeats(task) for task in definitions.tasks},
        request=lanes.stored_request(),
        definitions_sha256=lanes.definitions_sha256(),
    )


def _carry_out(lanes: Lanes, folder: Path, context: Context) -> Bisection:
    result = _saved(_planned(lanes), folder)
    context.observer.say(f"Bisection folder: {shown(folder)}")
    trials = Trials(lanes, folder, context)
    search = Search(len(lanes.differences), trials.of)
    found: dict[str, Any] = {"status": "inconclusive"}
    try:
        trials.begin()
        search.run()
        if search.cleared is None:
            raise Stop("even with none of the bad lane's settings, a longer launch is not clean")
        deadlines = trials.deadlines[search.cleared]
        found |= _written(lanes, search.cleared, deadlines, folder) | {"status": "found"}
    except Stop as stop:
        found |= {"reason": str(stop), "error": stop.error}
    except Unrepeatable:
        found["reason"] = (
            "a mix of all its settings does not show the fault; suspect a stale compile cache, "
            "a short deadline, or a fault that only some launches have"
        )
    except LaneproofError as error:
        found |= {"reason": "it could not be completed", "error": Problem.of(error)}
    except KeyboardInterrupt:
        found |= {"reason": "continue it with --resume", "interrupted": True}
    found |= {
        "causes": [
            Cause(settings=lanes.names(cause), inseparable=lanes.names(search.inseparable(cause)))
            for cause in search.causes
        ],
        "also_reverted": lanes.names(search.dependents),
        "sensitivity": trials.sensitivity,
        "noise_floor": trials.oracle.floor if trials.oracle else None,
        "trials": trials.every(),
    }
    return _saved(result.model_copy(update=found), folder)


def _written(lanes: Lanes, kept: Mix, deadlines: Deadlines, folder: Path) -> dict[str, Any]:
    text, secrets = reverted_lane(lanes, kept, deadlines)
    texts = {folder / REVERTED: text}
    out = Path(lanes.request.out or folder / REVERTED)
    texts.setdefault(out, fit_to_commit(text, out, lanes.suite))
    for path, wanted in texts.items():
        if not os.path.lexists(path):
            disk.replace(path, wanted)
        elif path == out and read_text(path) != wanted:
            raise DefinitionError(
                f"{shown(path)}: exists, and is never overwritten; resume with another --out"
            )
    return {"reverted_lane": str(out), "notes": list(_notes(lanes, kept, secrets))}


def _notes(lanes: Lanes, kept: Mix, secrets: list[str]) -> Iterator[Note]:
    if secrets:
        said = f"the lane file holds no secret, so supply {', '.join(secrets)} yourself"
        if reverted := [name for name in lanes.names(lanes.everything - kept) if name in secrets]:
            said += f", with {lanes.good.definitions.lane.name}'s value of {', '.join(reverted)}"
        yield Note(code="secrets_left_out", message=said)
    settings = lanes.settings(kept)
    traits = traits_of(settings["engine"])
    mode = settings.get("mode", traits.default_mode)
    if traits.cache_variable and mode != "eager" and not lanes.suspect_cache(kept):
        said = "it was clean with an empty compile cache, so start it with a new cache_root"
        yield Note(code="empty_cache", message=said)


def _saved(result: Bisection, folder: Path) -> Bisection:
    result = result.model_copy(update={"run_dir": str(folder)})
    disk.replace(folder / BISECTION, result.model_dump_json(indent=2) + "\n")
    return result
