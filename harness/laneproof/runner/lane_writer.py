"""Writing settings out as a lane file that is seen to load to them, and that holds no secret."""

import contextlib
import copy
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from laneproof.definitions.engine_registry import traits_of
from laneproof.definitions.lane import EnvironmentStep, Lane
from laneproof.definitions.lane_file import LaneFile, load_lane, merged
from laneproof.definitions.suite import Suite
from laneproof.errors import DefinitionError
from laneproof.masking.masker import Masker
from laneproof.masking.seals import unsealed
from laneproof.runner.settings import Absent, Settings, as_file, differences, mixed, settings_of

File = dict[str, Any]

_BY_MODE = ("env", "unset", "options")
_WHERE_A_SERVER_IS = {"command", "base_url"}  # a file that gives one replaces both


@dataclass(frozen=True)
class LaneWriter:
    suite: Suite
    masker: Masker
    leaves_to_the_shell: bool = False
    """A secret variable. Otherwise it is written as any other secret is, to be filled in."""

    def write(
        self, wanted: Settings, like: Lane, parent: Path | None, description: str
    ) -> tuple[str, list[str]] | None:
        """The file's text and the secrets that it lacks, if any file can say what is `wanted`.

        Its deadlines, controls and public names are those of `like`, whose own file is `parent`.
        """
        heading: File = {"description": description}
        heading |= {"public": like.public} if like.public else {}
        for base in _bases(wanted, like, parent):
            # TOML has no null, and a file that is sourced out of its order may fail.
            with contextlib.suppress(DefinitionError, TypeError):
                for whole in self._completed(base, wanted):
                    file, shell = self._without_secret_variables(heading | whole)
                    lane = self._load(file, shell)
                    if any(differences(settings_of(lane), wanted)):
                        continue
                    if others := dict(set(like.deadlines) - set(lane.deadlines)):
                        file["deadlines"] = dict(sorted(others.items()))
                    if like.controls != lane.controls:
                        file["controls"] = like.controls
                    masked = unsealed(self.masker.data(file))
                    secrets = [secret.name for secret in differences(file, masked)]
                    return tomli_w.dumps(masked), [*(f"env.{name}" for name in shell), *secrets]
        return None

    def _completed(self, base: File, wanted: Settings) -> Iterator[File]:
        """`base` with what it lacks: at its top, or else in its mode's table, which comes later."""
        rest = _lacking(settings_of(self._load(base, {})), wanted)
        if unset := sorted({*base.get("unset", []), *rest.get("unset", [])}):
            rest["unset"] = unset
        base = {key: value for key, value in base.items() if value}
        yield merged(base, rest)
        if "mode" in wanted:
            table = {key: rest.pop(key) for key in _BY_MODE if key in rest}
            yield merged(base, rest) | {"modes": {wanted["mode"]: table}}

    def _load(self, file: File, shell: dict[str, str]) -> Lane:
        """As it would be in a shell that also has those variables."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "written.toml")
            path.write_text(tomli_w.dumps(file), encoding="utf-8")
            lane = load_lane(self.suite, str(path), LaneFile())
        steps = [EnvironmentStep(env=shell), *lane.environment]
        return lane.model_copy(update={"environment": steps})

    def _without_secret_variables(self, file: File) -> tuple[File, dict[str, str]]:
        """The file, and what it leaves to the shell."""
        file, shell = copy.deepcopy(file), {}
        for table in [file, *file.get("modes", {}).values()] if self.leaves_to_the_shell else ():
            env = table.get("env", {})
            for secret in list(differences(env, self.masker.data(env, "env"))):
                shell[secret.name] = env.pop(secret.name)
        return file, shell


def _bases(wanted: Settings, like: Lane, parent: Path | None) -> Iterator[File]:
    """Best is to extend the parent. That cannot take an option away, nor leave to the shell a
    variable that the parent sets, so then it is spelt out."""
    if parent:  # which may be no whole lane without the flags that it was given
        given: File = {key: wanted[key] for key in ("engine", "model", "base_url") if key in wanted}
        mode = {"mode": wanted["mode"]} if "mode" in wanted else {}
        yield {"extends": str(parent), **mode}
        yield {"extends": str(parent), **mode, **given}
    whole, env, steps = as_file(wanted, os.environ), wanted.get("env", {}), like.environment
    # Even what this shell has already, for the next shell may not.
    whole["env"] = {name: env[name] for step in steps for name in step.env if name in env}
    whole["unset"] = [name for step in steps for name in step.unset if name not in env]
    yield whole | {"env_files": [file.path for step in steps for file in step.env_files]}
    yield whole


def _lacking(loaded: Settings, wanted: Settings) -> File:
    changes = mixed({}, (d for d in differences(loaded, wanted) if d.new != Absent()))
    if changes.keys() & _WHERE_A_SERVER_IS:
        changes |= {key: wanted[key] for key in wanted.keys() & _WHERE_A_SERVER_IS}
    gone, inherited = loaded.keys() - wanted.keys(), loaded["env"]
    if "cache_root" in gone and (variable := traits_of(loaded["engine"]).cache_variable):
        inherited = {**inherited, variable: loaded["cache_root"]}
    file = as_file(changes | {"env": wanted.get("env", {})}, inherited)
    return file | {"patch": ""} if "patch" in gone else file
