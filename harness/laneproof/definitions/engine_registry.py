"""The registry of engines, and the facts about one that are stored with a lane.

Engines are found through the entry-point group `laneproof.engines`, the built-in ones too. Only
the engine that a lane names need load, so a broken plug-in affects no other lane.
"""

import contextlib
from functools import cache
from importlib import metadata
from typing import Literal, TypeVar

from laneproof.definitions.base import Definition
from laneproof.errors import DefinitionError
from laneproof.printable import quote
from laneproof.worker.wire import Mode

GROUP = "laneproof.engines"
SamplerStage = Literal["temperature", "top_k", "top_p", "min_p"]
VLLM_ORDER: list[SamplerStage] = ["temperature", "min_p", "top_k", "top_p"]
LLAMA_CPP_ORDER: list[SamplerStage] = ["top_k", "top_p", "min_p", "temperature"]
SGLANG_ORDER: list[SamplerStage] = ["temperature", "top_p", "top_k", "min_p"]


class EngineTraits(Definition):
    """What laneproof knows of an engine without starting it.

    A lane is stored with these, so that its runs open where the engine is not installed.
    """

    project: str | None = None
    """What the engine's own makers call it, if that is not its registered name."""
    lane_keys: list[Literal["python", "program", "patch", "regex_field"]] = []
    """Which of these keys of a lane it uses. The others are reported as unhonoured."""
    cache_variable: str | None = None
    """The variable that says where it keeps compiled code. A lane's `cache_root` sets it."""
    api_key_env: str | None = None
    """The variable that holds its API key, unless the lane names another."""
    api_key_host: str | None = None
    """The hosted service to which that key is sent. Without one, only this machine gets it."""
    variable_prefixes: list[str] = []
    """How the variables that it reads begin. They enter the fingerprint, even from the shell."""
    compiles: bool = True
    default_mode: Mode | None = None
    """The mode of a lane that names none, if that is always the same."""
    is_server: bool = False
    needs_address: bool = False
    """A lane must give `base_url` or `command`, since no command can be built for it."""
    exact_text: bool = True
    """An answer's text is all of its tokens, the special ones too."""
    sampler_order: list[SamplerStage] | None = None
    """The order in which it samples. If that is unknown, the audit allows for the usual ones."""
    penalizes_prompt: bool = True
    """Its repetition penalty applies to the prompt's tokens as well as to the output's."""


T = TypeVar("T", bound=EngineTraits)


@cache
def _entry_points() -> metadata.EntryPoints:
    return metadata.entry_points(group=GROUP)


def registered(name: str, kind: type[T]) -> T:
    """The `EngineSpec` of this name, as the `kind` that the caller's layer knows it by."""
    entries = _entry_points().select(name=name)
    if not entries:
        installed = ", ".join(sorted(_entry_points().names)) or "none; install laneproof again"
        raise DefinitionError(f"no engine {quote(name)} is installed (installed: {installed})")
    packages = " and ".join(sorted(entry.dist.name for entry in entries if entry.dist))
    if len(entries) > 1:
        raise DefinitionError(f'{packages} each register an engine "{name}"; uninstall one')
    entry = entries[name]
    broken = f'the package {packages} cannot provide the engine "{name}"'
    try:
        spec = entry.load()
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise DefinitionError(f"{broken}: loading {entry.value} raised {cause}") from error
    if not isinstance(spec, kind):
        raise DefinitionError(f"{broken}: {entry.value} is not an EngineSpec")
    return spec


def every_registered(kind: type[T]) -> dict[str, T]:
    """Those that load."""
    specs = {}
    for name in sorted(_entry_points().names):
        with contextlib.suppress(DefinitionError):
            specs[name] = registered(name, kind)
    return specs


def traits_of(name: str) -> EngineTraits:
    """The part of an installed engine's spec that can be stored."""
    spec = registered(name, EngineTraits)
    return EngineTraits(**spec.model_dump(include=set(EngineTraits.model_fields)))
