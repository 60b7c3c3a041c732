"""A lane as the settings that take effect, which can be compared and changed one by one."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from laneproof.definitions.lane import Lane
from laneproof.engines.environment import lane_environment
from laneproof.masking.harmless import FLAG

Settings = dict[str, Any]
"""A lane file's tables, but with the whole environment, and a command by its flags."""

_PROGRAM = "program"


@dataclass(frozen=True)
class Absent:
    """A setting that a lane does not have. An option may well be None."""


@dataclass(frozen=True)
class Difference:
    path: tuple[str, ...]
    old: object
    new: object

    @property
    def name(self) -> str:
        return ".".join(self.path)


def settings_of(lane: Lane) -> Settings:
    not_settings = {"name", "environment", "deadlines", "traits", "public", "controls"}
    settings = lane.model_dump(exclude=not_settings, exclude_defaults=True)
    settings["env"] = env = lane_environment(lane)
    # One setting, whether a lane gives it by its key or by the engine's variable.
    if cache := env.pop(lane.traits.cache_variable or "", None):
        settings["cache_root"] = os.path.abspath(cache)
    if lane.patch:
        settings["patch"] = f"{lane.patch.path}:{lane.patch.function}"
    if lane.command:
        settings["command"] = _by_flag(lane.command) or lane.command
    return settings


def _by_flag(words: list[str]) -> dict[str, list[str]] | None:
    """None where a flag recurs, as in a wrapper's command, in which the order matters."""
    groups, name = {_PROGRAM: words[:1]}, _PROGRAM
    for word in words[1:]:
        if (flag := FLAG.match(word)) and (name := flag[0]) in groups:
            return None
        groups.setdefault(name, []).append(word)
    return groups


def differences(old: Settings, new: Settings, path: tuple[str, ...] = ()) -> Iterator[Difference]:
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key, Absent()), new.get(key, Absent())
        present = [value for value in (before, after) if value != Absent()]
        tables = all(isinstance(value, dict) and value for value in present)
        if tables and (len(present) == 2 or (*path, key) != ("command",)):
            yield from differences(old.get(key, {}), new.get(key, {}), (*path, key))
        elif before != after:
            yield Difference((*path, key), before, after)


def mixed(settings: Settings, changes: Iterable[Difference]) -> Settings:
    settings = copy.deepcopy(settings)
    # Removals last, or a table would go with its last old key before its new ones came.
    for change in sorted(changes, key=lambda change: change.new == Absent()):
        _put(settings, change.path, change.new)
    return settings


def _put(table: Settings, path: tuple[str, ...], value: object) -> None:
    key = path[0]
    if len(path) > 1:
        _put(table.setdefault(key, {}), path[1:], value)
        if not table[key]:
            del table[key]
    elif value == Absent():
        del table[key]
    else:
        table[key] = copy.deepcopy(value)


def as_file(settings: Settings, inherited: Mapping[str, str]) -> dict[str, Any]:
    """The tables of a lane file whose variables start from those `inherited`."""
    env, file = settings.get("env", {}), dict(settings)
    file["env"] = {name: value for name, value in env.items() if inherited.get(name) != value}
    file["unset"] = sorted(inherited.keys() - env.keys())
    if isinstance(command := file.get("command"), dict):
        file["command"] = [word for words in command.values() for word in words]
    return {key: value for key, value in file.items() if value}
