"""The bad lane with the guilty settings reverted, as a lane file that is seen to load to it."""

import contextlib
import copy
import os
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from laneproof.bisect.lanes import Absent, Lanes, Settings, as_file, differences, mixed, settings_of
from laneproof.bisect.search import Mix
from laneproof.definitions.engine_registry import traits_of
from laneproof.definitions.lane import Deadlines, EnvironmentStep, Lane
from laneproof.definitions.lane_file import LaneFile, load_lane, merged
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.errors import DefinitionError
from laneproof.masking.seals import unsealed

File = dict[str, Any]

_BY_MODE = ("env", "unset", "options")
_WHERE_A_SERVER_IS = {"command", "base_url"}  # a file that gives one replaces both


def reverted_lane(lanes: Lanes, kept: Mix, deadlines: Deadlines) -> tuple[str, list[str]]:
    """The file's text, and the secrets that it lacks."""
    wanted, bad = lanes.settings(kept), lanes.bad.definitions.lane
    reverted = ", ".join(lanes.names(lanes.everything - kept))
    heading: File = {"description": f"{bad.name}, with {reverted} reverted"}
    heading |= {"public": lanes.public} if lanes.public else {}
    for base in _bases(lanes, wanted):
        # TOML has no null, and a file that is sourced out of its order may fail.
        with contextlib.suppress(DefinitionError, TypeError):
            for whole in _completed(lanes, base, wanted):
                file, shell = _without_secret_variables(lanes, heading | whole)
                lane = _load(lanes, file, shell)
                if any(differences(settings_of(lane), wanted)):
                    continue
                if others := {key: s for key, s in deadlines if s != getattr(lane.deadlines, key)}:
                    file["deadlines"] = others
                masked = unsealed(lanes.masker.data(file))  # any other is there to be filled in
                secrets = [secret.name for secret in differences(file, masked)]
                return tomli_w.dumps(masked), [*(f"env.{name}" for name in shell), *secrets]
    raise DefinitionError(f"no lane file can say what {bad.name} is; revert {reverted} by hand")


def fit_to_commit(text: str, path: Path, suite: Suite) -> str:
    """The file for `path`. It extends by name where that is sure to mean the same lane."""
    file = tomllib.loads(text)
    parent = Path(file.get("extends", path))
    found = {s.seen_from(path).names("lane").get(parent.stem) for s in (suite, Suite((BUILT_IN,)))}
    if found == {parent} and parent.stem != path.stem:
        return tomli_w.dumps(file | {"extends": parent.stem})
    return text


def _bases(lanes: Lanes, wanted: Settings) -> Iterator[File]:
    """Best is to extend the bad lane. That cannot take an option away, nor leave to the shell a
    variable that the bad lane sets, so then it is spelt out."""
    steps = lanes.bad.definitions.lane.environment
    mode = {"mode": wanted["mode"]} if "mode" in wanted else {}
    yield {"extends": str(lanes.suite.find("lane", lanes.request.bad)), **mode}
    whole = as_file(wanted, os.environ)
    env = wanted.get("env", {})
    # Even what this shell has already, for the next shell may not.
    whole["env"] = {name: env[name] for step in steps for name in step.env if name in env}
    whole["unset"] = [name for step in steps for name in step.unset if name not in env]
    yield whole | {"env_files": [file.path for step in steps for file in step.env_files]}
    yield whole


def _completed(lanes: Lanes, base: File, wanted: Settings) -> Iterator[File]:
    """`base` with what it lacks: at its top, or else in its mode's table, which applies later."""
    rest = _lacking(settings_of(_load(lanes, base, {})), wanted)
    if unset := sorted({*base.get("unset", []), *rest.get("unset", [])}):
        rest["unset"] = unset
    base = {key: value for key, value in base.items() if value}
    yield merged(base, rest)
    if "mode" in wanted:
        table = {key: rest.pop(key) for key in _BY_MODE if key in rest}
        yield merged(base, rest) | {"modes": {wanted["mode"]: table}}


def _lacking(loaded: Settings, wanted: Settings) -> File:
    changes = mixed({}, (d for d in differences(loaded, wanted) if d.new != Absent()))
    if changes.keys() & _WHERE_A_SERVER_IS:
        changes |= {key: wanted[key] for key in wanted.keys() & _WHERE_A_SERVER_IS}
    gone, inherited = loaded.keys() - wanted.keys(), loaded["env"]
    if "cache_root" in gone and (variable := traits_of(loaded["engine"]).cache_variable):
        inherited = {**inherited, variable: loaded["cache_root"]}
    file = as_file(changes | {"env": wanted.get("env", {})}, inherited)
    return file | {"patch": ""} if "patch" in gone else file


def _load(lanes: Lanes, file: File, shell: dict[str, str]) -> Lane:
    """As it would be in a shell that also has those variables."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reverted.toml")
        path.write_text(tomli_w.dumps(file), encoding="utf-8")
        lane = load_lane(lanes.suite, str(path), LaneFile())
    return lane.model_copy(update={"environment": [EnvironmentStep(env=shell), *lane.environment]})


def _without_secret_variables(lanes: Lanes, file: File) -> tuple[File, dict[str, str]]:
    """The file, and what it leaves to the shell."""
    file, shell = copy.deepcopy(file), {}
    for table in [file, *file.get("modes", {}).values()]:
        env = table.get("env", {})
        for secret in list(differences(env, lanes.masker.data(env, "env"))):
            shell[secret.name] = env.pop(secret.name)
    return file, shell
