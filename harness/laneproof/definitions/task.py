"""A task with every file that it names read in, as runs use and store it."""

import re
from typing import Annotated, Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt, field_validator

from laneproof.definitions.base import Definition, Sha256, Source
from laneproof.definitions.conversation import ChatRequest, Conversation, Traffic
from laneproof.definitions.grammar import Grammar
from laneproof.errors import suggestion
from laneproof.printable import quote

_NAME = r"(?:\w{1,16}:)?think(?:ing)?|reasoning|thought"

THINKING_TAG = re.compile(rf"</?(?:{_NAME})>|\[/?THINK\]|◁/?think▷")
LEFT_OPEN = re.compile(rf"(?:<({_NAME})>|\[THINK\])\s*\Z")
END_OF_THINKING = re.compile(rf"(?:</(?:{_NAME})>|\[/THINK\])\s*")


def closing_of(prompt: str) -> str | None:
    """The tag that would close a thinking block which `prompt` leaves open."""
    opened = LEFT_OPEN.search(prompt)
    return opened and (f"</{opened[1]}>" if opened[1] else "[/THINK]")


CODES = """
    empty_output truncated doubled_prefill unclosed_thinking stray_thinking_tag
    nul_character control_character replacement_character invalid_character foreign_script
    foreign_marker special_token undecoded_tokens tokenizer_marker mojibake
    tool_markup role_name extra_turn
    lost_spaces added_spaces leftover_escapes random_characters cumulative_chunks
    whitespace_runaway punctuation_filler character_loop
    word_loop phrase_loop counting_loop drifting_loop stutter
""".split()  # noqa: SIM905

# As Unicode names them. "Other" stands for all the rest, nearly all of them historic.
SCRIPTS = """
    Latin Common Inherited Han Cyrillic Greek Arabic Hebrew Hiragana Katakana Hangul Devanagari Thai
    Adlam Armenian Balinese Bamum Batak Bengali Bopomofo Braille Buginese Canadian_Aboriginal Chakma
    Cham Cherokee Coptic Cuneiform Egyptian_Hieroglyphs Ethiopic Georgian Glagolitic Gothic Gujarati
    Gurmukhi Javanese Kannada Khmer Lao Lepcha Limbu Lisu Malayalam Meetei_Mayek Mongolian Myanmar
    New_Tai_Lue Nko Ogham Ol_Chiki Oriya Osage Runic Sinhala Sundanese Syriac Tai_Le Tai_Tham
    Tai_Viet Tagalog Tamil Telugu Thaana Tibetan Tifinagh Vai Yi Other
""".split()  # noqa: SIM905

_SCRIPTS_BY_NAME = {script: [script] for script in SCRIPTS} | {
    "Chinese": ["Han"],
    "Japanese": ["Han", "Hiragana", "Katakana"],
    "Korean": ["Hangul"],
}


class CheckSettings(Definition):
    """Each `max_` is the most that still passes."""

    off: list[str] = []
    allow_scripts: list[str] = []

    max_blank_lines: PositiveInt = 32
    max_spaces: PositiveInt = 200
    max_marks: PositiveInt = 7
    """Sentence marks in a row, such as ! or a comma."""
    max_character_repeats: PositiveInt = 16
    max_digits: PositiveInt = 64
    """The length of a run of repeating digits: enough for a SHA-256 of zeros."""
    max_rule_length: PositiveInt = 256
    max_word_repeats: PositiveInt = 2
    max_phrase_repeats: PositiveInt = 3
    max_item_repeats: PositiveInt = 24
    """Equal cells, list items or emoji in a row."""
    max_value_repeats: PositiveInt = 256
    """Equal numbers in a row, in an array or a table."""
    max_counted_repeats: PositiveInt = 12
    """Sentences in a row that differ only in a counter."""
    max_doubled_words: NonNegativeInt = 2
    min_distinct_words: PositiveInt = 9
    """Among 32 words of prose in a row. Words that only recycle phrases need twice as many."""

    @field_validator("off")
    @classmethod
    def _known_codes(cls, codes: list[str]) -> list[str]:
        for code in codes:
            if code not in CODES:
                raise ValueError(f"unknown check {quote(code)}{suggestion(code, CODES)}")
        return codes

    @field_validator("allow_scripts")
    @classmethod
    def _known_scripts(cls, names: list[str]) -> list[str]:
        scripts: list[str] = []
        for name in names:
            spelled = name.title().replace(" ", "_")
            if spelled not in _SCRIPTS_BY_NAME:
                hint = suggestion(spelled, _SCRIPTS_BY_NAME)
                raise ValueError(f"unknown script {quote(name)}{hint}")
            scripts += _SCRIPTS_BY_NAME[spelled]
        return list(dict.fromkeys(scripts))


FlawCode = Literal[
    "unbounded_whitespace",
    "unbounded_digits",
    "unbounded_repeat",
    "unbounded_string",
    "unbounded_array",
    "unbounded_value",
    "unbounded_recursion",
    "open_object",
    "filler_word",
    "filler_run",
    "over_budget",
    "cannot_finish",
    "empty_output",
    "control_characters",
    "stray_scripts",
    "invalid_json",
    "no_match",
    "unsupported",
    "backend_refuses",
    "backend_hangs",
    "backend_crashes",
    "backend_ignores",
    "backend_rejects",
    "backend_hazard",
]


class Waiver(Definition):
    code: FlawCode
    path: str | None = None
    """In a schema's values, as lint prints it. Without one, anywhere."""
    reason: str

    @field_validator("reason")
    @classmethod
    def _is_given(cls, reason: str) -> str:
        if not reason.strip():
            raise ValueError("say why this finding does no harm here")
        return reason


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
    seed: int | None = Field(default=0, ge=0, lt=1 << 31)
    """None leaves the draws to the engine."""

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
    request: ChatRequest | None = Field(default=None, exclude_if=lambda request: request is None)


class ValidatorUse(Definition):
    function: str
    file: Source
    arguments: dict[str, JsonValue] = {}


class TaskSettings(Definition):
    """What reads the same in a task file and in a resolved task."""

    description: str = ""
    tags: list[str] = []
    format: Format = "text"
    prompt: str = ""
    """Beside a conversation, what a campaign puts before its first turn."""
    system_prompt: str | None = None
    prompt_format: PromptFormat = "chat"
    keep_thinking: bool = False
    pad_to_tokens: int | None = Field(default=None, gt=0, le=10_000_000)
    pad_within_context: bool = False
    """Pad less on a lane whose context is too small, instead of refusing it."""
    max_tokens: int = Field(default=256, gt=0)
    stop: list[Annotated[str, Field(min_length=1)]] = []
    sampling: Sampling = Sampling()
    model_sampling: bool = False
    """Where `sampling` is greedy, sample at the model's own settings instead."""
    checks: CheckSettings = CheckSettings()
    check_deadline_s: float = Field(default=10.0, gt=0, le=3600)
    pins: list[Pin] = []
    waivers: list[Waiver] = []
    private: bool = False
    """Its prompts and outputs stay out of what a ledger commits. Traffic is, unless it says not."""


class Task(TaskSettings):
    name: str
    prefill: str = ""
    grammar: Grammar | None = None
    validators: list[ValidatorUse] = []
    cases: list[Case] = []
    conversation: Conversation | None = None
    traffic: Traffic | None = None
    fixed_shape: bool = False
    """Exactly `pad_to_tokens` in and `max_tokens` out, for speed only. No task file can set it."""

    def place(self, case: Case | None = None) -> str:
        """For messages. The folder is left out: a stored task means the same on any machine."""
        file = self.traffic.file if self.traffic else f"{self.name}.toml"
        return file + (f", case {case.id}" if case else "")

    def conversations(self) -> list[Conversation]:
        own = [case.request.conversation for case in self.cases if case.request]
        return [self.conversation] if self.conversation else own

    @property
    def has_tools(self) -> bool:
        return any(conversation.tools for conversation in self.conversations())

    @property
    def is_sampled(self) -> bool:
        own = (self.asking(case) for case in self.every_case())
        return any(task.model_sampling or not task.sampling.greedy for task in own)

    def asking(self, case: Case | None) -> "Task":
        """With a request's own settings, and the grammar of a `response_format`."""
        request = case.request if case else None
        if request is None:
            grammar = self.conversation and self.conversation.grammar
            return self.model_copy(update={"grammar": grammar}) if grammar else self
        own = {
            "grammar": request.conversation.grammar,
            "sampling": self.sampling.model_copy(update=request.sampling),
            "model_sampling": self.model_sampling and "temperature" not in request.sampling,
            "max_tokens": min(self.max_tokens, request.max_tokens or self.max_tokens),
            "stop": [*self.stop, *request.stop],
        }
        return self.model_copy(update=own)

    def every_case(self) -> list[Case | None]:
        """A task without cases has one, None."""
        return [*self.cases] or [None]

    def case_for(self, repeat_index: int) -> Case | None:
        """Repeats take the cases in turn."""
        return self.cases[repeat_index % len(self.cases)] if self.cases else None
