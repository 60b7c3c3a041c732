"""A lane with its parents, mode and flags laid together, as runs use and store it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from laneproof.definitions.base import Definition, Sha256
from laneproof.worker.wire import Mode

EngineName = Literal["embedded", "vllm"]


def _variable_name(name: str) -> str:
    if not name or "=" in name or "\0" in name:
        raise ValueError("this cannot be the name of a variable")
    return name


def _variable_value(value: object) -> object:
    if isinstance(value, bool | float):
        raise ValueError('write the value in quotes, just as the engine expects it, such as "1"')
    if isinstance(value, str) and "\0" in value:
        raise ValueError("a variable cannot hold NUL")
    return str(value) if isinstance(value, int) else value


Variables = dict[
    Annotated[str, AfterValidator(_variable_name)], Annotated[str, BeforeValidator(_variable_value)]
]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]


class Deadlines(Definition):
    startup_s: Seconds = 1800
    grammar_s: Seconds = 120
    attempt_s: Seconds = 600


class FileUse(Definition):
    """A file that stays where it is. It may hold secrets, so only its hash is stored."""

    path: str
    sha256: Sha256


class Patch(FileUse):
    function: str


class EnvironmentStep(Definition):
    """Source the files, then remove `unset`, then set `env`."""

    env_files: list[FileUse] = []
    unset: list[str] = []
    env: Variables = {}


class Lane(Definition):
    name: str
    engine: EngineName
    model: str
    mode: Mode | None = None
    """None leaves the choice to the engine."""
    python: str | None = None
    patch: Patch | None = None
    cache_root: str | None = None
    stop_token_ids: list[int] = []
    options: dict[str, JsonValue] = {}
    environment: list[EnvironmentStep] = []
    deadlines: Deadlines = Deadlines()
