"""Reading a lane file and what it extends. The command line's flags are one more layer."""

import hashlib
import shlex
from collections.abc import Collection, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, JsonValue, field_validator

from laneproof.definitions.base import Definition, parse
from laneproof.definitions.files import (
    beside,
    headed_tables,
    read_bytes,
    read_text,
    read_toml,
    shown,
)
from laneproof.definitions.lane import (
    BaseUrl,
    Deadlines,
    EnvFile,
    EnvironmentStep,
    Lane,
    Patch,
    RegexSyntax,
    Variables,
    server_name,
)
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import Sampling
from laneproof.differences import first_few, flat
from laneproof.errors import DefinitionError
from laneproof.masking.harmless import redacted
from laneproof.masking.seals import MASK, withholds
from laneproof.worker.wire import Mode

FLAGS = "the command line"

_TAKE_ANY_NAME = {"env", "options", "extra_body"}
_THE_TASKS_TO_SET = {*Sampling.model_fields, "repeat_penalty", "max_tokens", "n_predict", "stop"}
_THE_TASKS_TO_SET |= {"sampling_params"}  # SGLang has them all in this table


class Overlay(Definition):
    env_files: list[str] = []
    unset: list[str] = []
    env: Variables = {}
    options: dict[str, JsonValue] = {}

    @field_validator("options")
    @classmethod
    def _one_place_for_the_model(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in ("model", "engine", "mode", "patch", "python", "extends", "env_files", "unset"):
            if key in options:
                raise ValueError(f'"{key}" belongs above the first [table] of the file')
        return options


class LaneFile(Overlay):
    extends: str | None = None
    description: str = ""
    engine: str | None = Field(default=None, min_length=1)
    model: str | None = Field(default=None, min_length=1)
    mode: Mode | None = None
    python: str | None = None
    patch: str | None = None
    cache_root: str | None = None
    stop_token_ids: list[int] | None = None
    deadlines: Deadlines = Deadlines()
    modes: dict[Mode, Overlay] = {}
    base_url: BaseUrl | None = None
    command: list[str] | None = Field(default=None, min_length=1)
    program: str | None = None
    api_key_env: str | None = None
    regex_field: str | None = None
    regex_syntax: RegexSyntax | None = None
    extra_body: dict[str, JsonValue] = {}
    public: list[str] = []
    controls: list[str] = []

    @field_validator("extra_body")
    @classmethod
    def _leave_the_request_as_recorded(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in body.keys() & _THE_TASKS_TO_SET:
            raise ValueError(f'"{key}" is for a task or a flag to set, so that it is on the record')
        return body

    @field_validator("command", mode="before", json_schema_input_type=list[str] | str)
    @classmethod
    def _split_as_a_shell_would(cls, command: object) -> object:
        return shlex.split(command.replace("\\\n", "")) if isinstance(command, str) else command


def read_lane_file(path: Path) -> LaneFile:
    data = read_settings(path, LaneFile.model_fields)
    if blank := [key for key, value in flat(data) if key != "description" and withholds(value)]:
        raise DefinitionError(
            f"{shown(path)}: {MASK} stands for a withheld value; fill in {first_few(blank)}"
        )
    return parse(LaneFile, data, shown(path))


def read_settings(path: Path, own: Collection[str]) -> dict[str, Any]:
    """The tables of a file that sets variables and options, and so may hold secrets.

    Below a table that takes any name, one of the file's `own` keys would go to the engine.
    """
    data = read_toml(path, quoting=redacted)
    for keys, table in headed_tables(read_text(path), data):
        for key in table if _TAKE_ANY_NAME.intersection(keys) else ():
            if key in own and not _is_also_the_engines(keys[-1], key, table[key]):
                raise DefinitionError(
                    f'{shown(path)}: "{key}" is below [{".".join(keys)}], so it would only be '
                    "handed to the engine; it belongs above the first [table] of the file (if it "
                    f"is for the engine, write {keys[-1]} = {{ {key} = ... }})"
                )
    return data


def _is_also_the_engines(table: str, key: str, value: object) -> bool:
    if (table, key) == ("compilation_config", "mode"):
        return value not in get_args(Mode)
    return (table, key) in (("speculative_config", "model"), ("extra_body", "stop_token_ids"))


def load_lane(
    suite: Suite, reference: str | None, flags: LaneFile, *over: tuple[Path, LaneFile]
) -> Lane:
    """Parents, the lane, the tables of its mode, `flags`, then what other files lay `over` it."""
    chain = lane_chain(suite, suite.find("lane", reference)) if reference else []
    files = [_Layer(suite, file, path) for path, file in chain]
    last = [_Layer(suite, flags, None), *(_Layer(suite, file, path) for path, file in over)]
    settings: dict[str, Any] = reduce(merged, (layer.settings() for layer in [*files, *last]))
    mode = settings.get("mode")
    overlays: list[tuple[_Layer, Overlay]] = [(layer, layer.file) for layer in files]
    overlays += [(layer, layer.file.modes[mode]) for layer in files if mode in layer.file.modes]
    overlays += [(layer, layer.file) for layer in last]
    steps = [layer.step(overlay) for layer, overlay in overlays]
    settings["environment"] = [step for step in steps if step != EnvironmentStep()]
    settings["options"] = reduce(merged, (overlay.options for _, overlay in overlays))
    settings["public"] = sorted({name for layer in [*files, *last] for name in layer.file.public})
    settings["name"] = chain[-1][0].stem if chain else _name_of(settings)
    return parse(Lane, settings, files[-1].place if files else FLAGS)


def _name_of(settings: Mapping[str, Any]) -> str | None:
    """For a lane that has no file."""
    engine, base_url = settings.get("engine"), settings.get("base_url")
    return f"{engine}-{server_name(base_url)}" if base_url and not settings["command"] else engine


def with_flags(suite: Suite, lane: Lane, flags: LaneFile) -> Lane:
    """For a stored lane, whose files are not at hand."""
    layer = _Layer(suite, flags, None)
    settings = merged(lane.model_dump(), layer.settings() | {"options": flags.options})
    steps = [step for step in [*lane.environment, layer.step(flags)] if step != EnvironmentStep()]
    return parse(Lane, settings | {"environment": steps}, FLAGS)


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key. Any other value, a list too, is replaced."""
    result = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_tables else value
    return result


def lane_chain(suite: Suite, path: Path) -> list[tuple[Path, LaneFile]]:
    """The lane and its ancestors, eldest first."""
    chain = [(path, read_lane_file(path))]
    while (parent := chain[0][1].extends) is not None:
        path = suite.find("lane", parent, chain[0][0])
        if any(path.samefile(seen) for seen, _ in chain):
            circle = " -> ".join(p.name for p in [*(seen for seen, _ in reversed(chain)), path])
            raise DefinitionError(f"{shown(chain[0][0])}: extends goes in a circle: {circle}")
        chain.insert(0, (path, read_lane_file(path)))
    return chain


class _Layer:
    """A lane file with the folder that its paths start from."""

    def __init__(self, suite: Suite, file: LaneFile, path: Path | None) -> None:
        self.file, self._suite, self._path = file, suite, path
        self.folder, self.place = (path.parent, shown(path)) if path else (Path.cwd(), FLAGS)

    def settings(self) -> dict[str, Any]:
        file = self.file
        settings = file.model_dump(
            include=set(Lane.model_fields) - {"options"}, exclude_unset=True, exclude_none=True
        )
        if file.model and not file.base_url:
            settings["model"] = self._model(file.model)
        for key in ("python", "program"):
            if key in settings:
                settings[key] = self._program(settings[key])
        if file.base_url or file.command:  # together they say where the server is
            settings |= {"base_url": file.base_url, "command": self._command(file.command or [])}
        if file.controls:
            found = (self._suite.find("lane", name, self._path) for name in file.controls)
            settings["controls"] = [str(path.absolute()) for path in found]
        if file.cache_root:
            settings["cache_root"] = str(beside(self.folder, file.cache_root))
        if file.patch is not None:
            settings["patch"] = self._patch(file.patch) if file.patch else None
        return settings

    def step(self, overlay: Overlay) -> EnvironmentStep:
        files = [EnvFile.at(self._file("env_files", name)) for name in overlay.env_files]
        return EnvironmentStep(env_files=files, unset=overlay.unset, env=overlay.env)

    def _model(self, model: str) -> str:
        path = beside(self.folder, model)
        if path.exists():
            return str(path)
        if model.startswith(("/", "./", "../", "~")):
            raise DefinitionError(f"{self.place}: model: there is no {shown(path)}")
        return model

    def _program(self, program: str) -> str:
        # Only looked for at the launch: a later layer may replace it.
        return str(beside(self.folder, program)) if "/" in program else program

    def _command(self, words: list[str]) -> list[str]:
        """Only a word that plainly is a path is taken for one."""
        paths = ("./", "../", "~/")
        return [
            self._program(word) if word.startswith(paths) or at == 0 else word
            for at, word in enumerate(words)
        ]

    def _file(self, key: str, reference: str) -> Path:
        path = beside(self.folder, reference)
        if not path.is_file():
            raise DefinitionError(f"{self.place}: {key}: there is no file {shown(path)}")
        return path

    def _patch(self, reference: str) -> Patch:
        file, _, function = reference.rpartition(":")
        if not file:
            raise DefinitionError(f'{self.place}: patch: write it as "file.py:function"')
        path = self._file("patch", str(self._suite.find("patch", file, self._path)))
        sha256 = hashlib.sha256(read_bytes(path)).hexdigest()
        return Patch(path=str(path), sha256=sha256, function=function)
