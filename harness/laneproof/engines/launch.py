"""What an engine registers, the built-in engines, and starting the one that a lane names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import model_validator

from laneproof.definitions.engine_registry import (
    LLAMA_CPP_ORDER,
    SGLANG_ORDER,
    VLLM_ORDER,
    EngineTraits,
    registered,
)
from laneproof.definitions.lane import Lane
from laneproof.engines.controls import (
    Controls,
    embedded_controls,
    in_a_longer_pass,
    llama_controls,
    vllm_controls,
)
from laneproof.engines.llama_server import LlamaDialect, llama_command
from laneproof.engines.openai import OpenAiDialect
from laneproof.engines.protocol import Engine
from laneproof.engines.server_engine import ServerLauncher
from laneproof.engines.sglang_server import SglangDialect, sglang_command
from laneproof.engines.vllm_server import VllmDialect, vllm_command
from laneproof.engines.worker_engine import WorkerEngine
from laneproof.errors import LaneproofError
from laneproof.processes.log import Log


@dataclass(frozen=True)
class Signature:
    """How a running server shows that it is this engine."""

    name: str
    """As people know it."""
    owned_by: str
    """What it says of each model at /v1/models."""
    path: str
    """One of its own that answers a GET. A gateway may pass on only the OpenAI API."""


class EngineSpec(EngineTraits):
    """An engine's traits and the way to start it: what an entry point of the registry names."""

    launcher: Callable[[Lane, Mapping[str, str], Log], Engine]
    """Given a lane, its environment and the launch's log, returns the engine once it is ready."""
    controls: Controls | None = None
    """The harmless changes by which the noise of a reference is measured."""
    tool_parser: str | None = None
    """What it must be started with to parse tool calls. None if it never does."""
    signature: Signature | None = None
    """By which a server is recognised, when only its URL is given."""

    @model_validator(mode="before")
    @classmethod
    def _with_the_traits_of_a_server(cls, given: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(server := given.get("launcher"), ServerLauncher):
            return given
        return {
            "is_server": True,
            "needs_address": server.command is None,
            "exact_text": server.dialect.exact_text,
            **given,
        }


def tool_parser_of(lane: Lane) -> str | None:
    return registered(lane.engine, EngineSpec).tool_parser


def launch_engine(lane: Lane, env: Mapping[str, str], log: Log) -> Engine:
    try:
        engine = registered(lane.engine, EngineSpec).launcher(lane, env, log)
    except LaneproofError as error:
        error.args = (log.mask(str(error)),)
        raise
    unhonoured = lane.unused_settings() | engine.info.unhonoured
    masked = {name: log.mask(instead) for name, instead in unhonoured.items()}
    engine.info = replace(engine.info, unhonoured=masked)
    return engine


EMBEDDED = EngineSpec(
    launcher=WorkerEngine,
    controls=embedded_controls,
    project="transformers",
    lane_keys=["python", "patch"],
    cache_variable="TORCHINDUCTOR_CACHE_DIR",
    default_mode="eager",
    sampler_order=VLLM_ORDER,
)
VLLM = EngineSpec(
    launcher=WorkerEngine,
    controls=vllm_controls,
    lane_keys=["python"],
    cache_variable="VLLM_CACHE_ROOT",
    sampler_order=VLLM_ORDER,
)
VLLM_SERVER = EngineSpec(
    # Outside its development mode, the server does not say whether it compiles or replays.
    launcher=ServerLauncher(VllmDialect, vllm_command, default_env={"VLLM_SERVER_DEV_MODE": "1"}),
    controls=vllm_controls,
    signature=Signature("vLLM", owned_by="vllm", path="/version"),
    project="vllm",
    lane_keys=["python"],
    cache_variable="VLLM_CACHE_ROOT",
    api_key_env="VLLM_API_KEY",
    tool_parser="--enable-auto-tool-choice and the model's --tool-call-parser",
    sampler_order=VLLM_ORDER,
)
LLAMA_SERVER = EngineSpec(
    launcher=ServerLauncher(LlamaDialect, llama_command),
    controls=llama_controls,
    signature=Signature("llama.cpp", owned_by="llamacpp", path="/props"),
    project="llama.cpp",
    lane_keys=["program"],
    api_key_env="LLAMA_API_KEY",
    compiles=False,
    tool_parser="--jinja and a chat template that has tools (--chat-template-file)",
    sampler_order=LLAMA_CPP_ORDER,
)
SGLANG = EngineSpec(
    launcher=ServerLauncher(SglangDialect, sglang_command),
    controls=in_a_longer_pass,
    signature=Signature("SGLang", owned_by="sglang", path="/server_info"),
    lane_keys=["python"],
    cache_variable="SGLANG_CACHE_DIR",
    variable_prefixes=["SGLANG_", "SGL_"],
    tool_parser="the model's --tool-call-parser",
    sampler_order=SGLANG_ORDER,
    penalizes_prompt=False,
)
OPENAI = EngineSpec(
    launcher=ServerLauncher(OpenAiDialect),
    lane_keys=["regex_field"],
    api_key_env="OPENAI_API_KEY",
    api_key_host="api.openai.com",
    tool_parser="a parser for the model's tool calls, such as --tool-call-parser or --jinja",
)
