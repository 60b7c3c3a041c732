"""A lane with its parents, mode and flags laid together, as runs use and store it."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from laneproof.definitions.base import Definition, Sha256
from laneproof.worker.wire import Mode

EngineName = Literal["embedded", "vllm", "vllm-server", "llama-server", "openai"]

RegexSyntax = Literal["regex", "gbnf"]

WORKER_ENGINES = ("embedded", "vllm")
CACHE_VARIABLES = {
    "embedded": "TORCHINDUCTOR_CACHE_DIR",
    "vllm": "VLLM_CACHE_ROOT",
    "vllm-server": "VLLM_CACHE_ROOT",
}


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
    Annotated[str, AfterValidator(_variable_name)],
    Annotated[str, BeforeValidator(_variable_value, json_schema_input_type=str | int)],
]


def _base_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("write it as http://HOST:PORT")
    if not (text.isascii() and text.isprintable()) or " " in text:
        raise ValueError("a URL is printable ASCII without spaces")
    if url.username or url.password:
        raise ValueError("a URL is stored and shown, so give the key through api_key_env")
    return text


BaseUrl = Annotated[str, AfterValidator(_base_url)]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]


class Deadlines(Definition):
    startup_s: Seconds = 1800
    grammar_s: Seconds = 120
    attempt_s: Seconds = 600
    stall_s: Seconds = 60
    """Of silence in a server's stream, once it has begun."""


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
    model: str | None = None
    """None asks a server which model it has."""
    mode: Mode | None = None
    """None leaves the choice to the engine."""
    python: str | None = None
    patch: Patch | None = None
    cache_root: str | None = None
    stop_token_ids: list[int] = []
    options: dict[str, JsonValue] = {}
    environment: list[EnvironmentStep] = []
    deadlines: Deadlines = Deadlines()
    base_url: str | None = None
    command: list[str] = []
    program: str | None = None
    api_key_env: str | None = None
    regex_field: str | None = None
    regex_syntax: RegexSyntax = "regex"
    extra_body: dict[str, JsonValue] = {}

    @property
    def attaches(self) -> bool:
        """Whether the engine is somebody else's server, which is never ours to stop."""
        return bool(self.base_url and not self.command)

    @model_validator(mode="after")
    def _can_be_started(self) -> Self:
        if self.engine in WORKER_ENGINES and (self.base_url or self.command):
            raise ValueError(
                f'base_url and command are for servers, and the engine is "{self.engine}" '
                "(did you mean vllm-server, llama-server or openai?)"
            )
        if not (self.base_url or self.command):
            if self.engine == "openai":
                raise ValueError('the engine "openai" needs base_url or command')
            if not self.model:
                raise ValueError('"model" is required')
        return self

    def unused_settings(self) -> dict[str, str]:
        """What this lane sets and its kind of engine has no use for, with the reason."""
        is_ours = not (self.base_url or self.command)
        uses = {
            "patch": self.engine == "embedded",
            "python": is_ours and self.engine != "llama-server",
            "program": is_ours and self.engine == "llama-server",
            "cache_root": not self.attaches and self.engine in CACHE_VARIABLES,
            "environment": not self.attaches or self.api_key_env is not None,
            "regex_field": self.engine == "openai",
            "api_key_env": self.engine not in WORKER_ENGINES,
            "extra_body": self.engine not in WORKER_ENGINES,
        }
        kind = "a running" if self.attaches else "this" if is_ours else "a command's"
        reason = f"{kind} {self.engine} engine has no use for it"
        return {name: reason for name, used in uses.items() if getattr(self, name) and not used}
