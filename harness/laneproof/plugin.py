"""What a package needs to add an engine. See "Adding an engine" in docs/lanes.md."""

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.lane import Lane
from laneproof.engines.controls import Control
from laneproof.engines.dialect import Dialect
from laneproof.engines.events import ServerJson
from laneproof.engines.launch import EngineSpec, Signature
from laneproof.engines.openai import OpenAiDialect
from laneproof.engines.protocol import Engine, Rendered, Request, prompt_text
from laneproof.engines.server_engine import ServerCommand, ServerLauncher, option_flags
from laneproof.errors import Cancelled, DefinitionError, EngineError, TransientError
from laneproof.processes.log import Log
from laneproof.records.attempt import Prompt
from laneproof.worker.wire import (
    Capabilities,
    Completion,
    Counters,
    EngineInfo,
    Features,
    TokenScore,
)

__all__ = [
    "Cancelled",
    "Capabilities",
    "Completion",
    "Control",
    "Counters",
    "DefinitionError",
    "Dialect",
    "Engine",
    "EngineError",
    "EngineInfo",
    "EngineSpec",
    "Features",
    "Grammar",
    "Lane",
    "Log",
    "OpenAiDialect",
    "Prompt",
    "Rendered",
    "Request",
    "ServerCommand",
    "ServerJson",
    "ServerLauncher",
    "Signature",
    "TokenScore",
    "TransientError",
    "option_flags",
    "prompt_text",
]
