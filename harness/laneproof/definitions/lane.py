"""A lane with its parents, mode and flags laid together, as runs use and store it."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator
from pydantic.json_schema import SkipJsonSchema

from laneproof.definitions.base import Definition, Sha256
from laneproof.definitions.engine_registry import EngineTraits, traits_of
from laneproof.definitions.files import read_bytes, read_script
from laneproof.errors import DefinitionError
from laneproof.hashing import sha256_text
from laneproof.masking.harmless import is_harmless, redacted
from laneproof.masking.seals import could_be, seal
from laneproof.worker.wire import Mode

RegexSyntax = Literal["regex", "gbnf"]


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
    try:
        url = urlsplit(text)
        is_whole = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:  # which quotes what it took for a port, and that may be a password
        is_whole = False
    if not is_whole:
        raise ValueError("write it as http://HOST:PORT")
    if not (text.isascii() and text.isprintable()) or " " in text:
        raise ValueError("a URL is printable ASCII without spaces")
    if url.username or url.password:
        raise ValueError("a URL is stored and shown, so give the key through api_key_env")
    return text


BaseUrl = Annotated[str, AfterValidator(_base_url)]
THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def server_name(base_url: str) -> str:
    """The same however one server's URL is spelt, and fit for a folder: `gpu1-8000`."""
    url = urlsplit(base_url)
    host = "" if url.hostname in THIS_MACHINE else url.hostname
    port = url.port or (443 if url.scheme == "https" else 80)
    rest = [*url.path.rstrip("/").removesuffix("/v1").split("/"), url.query]
    shown = (part if is_harmless(part) else sha256_text(seal(part))[:6] for part in rest)
    return re.sub(r"[^\w.]+", "-", " ".join([f"{host} {port}", *shown])).strip("-")


Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]


class Deadlines(Definition):
    startup_s: Seconds = 1800
    grammar_s: Seconds = 120
    attempt_s: Seconds = 600
    stall_s: Seconds = 60
    """Of silence in a server's stream, once it has begun."""


class FileUse(Definition):
    """A file that stays where it is, so that only its hash is stored."""

    path: str
    sha256: Sha256

    def still_is(self, path: Path) -> bool:
        return hashlib.sha256(read_bytes(path)).hexdigest() == self.sha256


class EnvFile(FileUse):
    """A short secret could be guessed from a plain hash, so that leaves out what is withheld."""

    seal: str | None = None
    """Of the whole file, if it withholds more than its comments."""

    @classmethod
    def at(cls, path: Path) -> Self:
        text = read_script(path)
        code = re.sub(r"(?m)^\s*#.*", "", text)
        whole = seal(text) if redacted(code) != code else None
        return cls(path=str(path), sha256=sha256_text(redacted(text)), seal=whole)

    def still_is(self, path: Path) -> bool:
        """The first release stored the plain hash."""
        today = self.at(path)
        is_same = today.sha256 == self.sha256 and could_be(self.seal, today.seal)
        return is_same or super().still_is(path)


class Patch(FileUse):
    function: str


class EnvironmentStep(Definition):
    """Source the files, then remove `unset`, then set `env`."""

    env_files: list[EnvFile] = []
    unset: list[str] = []
    env: Variables = {}


class Lane(Definition):
    name: str
    engine: str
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
    public: list[str] = []
    """The variables, options and flags whose values are no secret, whatever they look like."""
    controls: list[str] = []
    """The files of lanes that differ from it harmlessly, for when it is a reference."""
    traits: EngineTraits = EngineTraits()
    """Of its engine. A stored lane has them; any other gets them from the registry."""
    is_scoring: SkipJsonSchema[bool] = Field(False, exclude=True)
    """Of one launch, and never stored: it is a reference that will score long prompts."""

    @property
    def attaches(self) -> bool:
        """Whether the engine is somebody else's server, which is never ours to stop."""
        return bool(self.base_url and not self.command)

    def shares_a_server_with(self, other: "Lane") -> bool:
        """And does not ask it for another model."""
        if not (self.attaches and other.attaches and len({self.model, other.model} - {None}) < 2):
            return False
        return server_name(str(self.base_url)) == server_name(str(other.base_url))

    @model_validator(mode="before")
    @classmethod
    def _with_its_traits(cls, data: Any) -> Any:
        if (
            not isinstance(data, dict)
            or "traits" in data
            or not isinstance(data.get("engine"), str)
        ):
            return data
        try:
            return {**data, "traits": traits_of(data["engine"])}
        except DefinitionError as error:
            raise ValueError(f"engine: {error}") from None

    @model_validator(mode="after")
    def _can_be_started(self) -> Self:
        if self.base_url or self.command:
            if not self.traits.is_server:
                raise ValueError(
                    f'base_url and command are for servers, and the engine is "{self.engine}" '
                    "(did you mean vllm-server, llama-server or openai?)"
                )
        elif self.traits.needs_address:
            raise ValueError(f'the engine "{self.engine}" needs base_url or command')
        elif not self.model:
            raise ValueError('"model" is required')
        return self

    def unused_settings(self) -> dict[str, str]:
        """What this lane sets and its kind of engine has no use for, with the reason."""
        traits, is_ours = self.traits, not (self.base_url or self.command)
        uses = {
            "patch": "patch" in traits.lane_keys,
            "python": is_ours and "python" in traits.lane_keys,
            "program": is_ours and "program" in traits.lane_keys,
            "cache_root": not self.attaches and traits.cache_variable is not None,
            "environment": not self.attaches or self.api_key_env is not None,
            "regex_field": "regex_field" in traits.lane_keys,
            "api_key_env": traits.is_server,
            "extra_body": traits.is_server,
        }
        kind = "a running" if self.attaches else "this" if is_ours else "a command's"
        reason = f"{kind} {self.engine} engine has no use for it"
        return {name: reason for name, used in uses.items() if getattr(self, name) and not used}
