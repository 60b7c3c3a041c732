"""A task with every file that it names read in, as runs use and store it."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from laneproof.definitions.base import Definition, Sha256, Source
from laneproof.definitions.checks import CheckSettings
from laneproof.definitions.grammar import Grammar
from laneproof.definitions.waiver import Waiver

Format = Literal["text", "json", "html"]
PromptFormat = Literal["chat", "raw"]
HashLevel = Literal["tokens", "text", "parsed"]

HASH_LEVELS: tuple[HashLevel, ...] = ("tokens", "text", "parsed")


class Sampling(Definition):
    temperature: float = Field(default=0.0, ge=0)
    top_p: float = Field(default=1.0, gt=0, le=1)
    top_k: int = Field(default=0, ge=-1)
    """0 or -1 keeps every token."""
    min_p: float = Field(default=0.0, ge=0, le=1)
    repetition_penalty: float = Field(default=1.0, gt=0)
    seed: int = Field(default=0, ge=0, lt=1 << 31)

    @property
    def greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1


class Pin(Definition):
    """Hashes that an output must have: on any model and case, or on those named."""

    model: str | None = None
    case: str | None = None
    tokens: Sha256 | None = None
    text: Sha256 | None = None
    parsed: Sha256 | None = None


class Case(Definition):
    id: str
    values: dict[str, JsonValue]


class ValidatorUse(Definition):
    function: str
    file: Source
    arguments: dict[str, JsonValue] = {}


class TaskSettings(Definition):
    """What reads the same in a task file and in a resolved task."""

    description: str = ""
    tags: list[str] = []
    format: Format = "text"
    prompt: str = Field(min_length=1)
    system_prompt: str | None = None
    prompt_format: PromptFormat = "chat"
    keep_thinking: bool = False
    pad_to_tokens: int | None = Field(default=None, gt=0, le=10_000_000)
    pad_within_context: bool = False
    """Pad less on a lane whose context is too small, instead of refusing it."""
    max_tokens: int = Field(default=256, gt=0)
    stop: list[Annotated[str, Field(min_length=1)]] = []
    sampling: Sampling = Sampling()
    checks: CheckSettings = CheckSettings()
    check_deadline_s: float = Field(default=10.0, gt=0, le=3600)
    pins: list[Pin] = []
    waivers: list[Waiver] = []


class Task(TaskSettings):
    name: str
    prefill: str = ""
    grammar: Grammar | None = None
    validators: list[ValidatorUse] = []
    cases: list[Case] = []
    fixed_shape: bool = False
    """Exactly `pad_to_tokens` in and `max_tokens` out, for speed only. No task file can set it."""

    def place(self, case: Case | None = None) -> str:
        """For messages. The folder is left out: a stored task means the same on any machine."""
        return f"{self.name}.toml" + (f", case {case.id}" if case else "")

    def every_case(self) -> list[Case | None]:
        """A task without cases has one, None."""
        return [*self.cases] or [None]

    def case_for(self, repeat_index: int) -> Case | None:
        """Repeats take the cases in turn."""
        return self.cases[repeat_index % len(self.cases)] if self.cases else None
