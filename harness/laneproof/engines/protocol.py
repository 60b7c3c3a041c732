"""What the harness needs of an engine, and how a prompt becomes the text that it continues."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.task import Sampling, closing_of
from laneproof.records.attempt import Prompt
from laneproof.worker.wire import Completion, Counters, EngineInfo, TokenScore


@dataclass(frozen=True)
class Rendered:
    """A prompt as one engine will see it."""

    prompt: Prompt
    text: str | None
    token_ids: list[int] | None
    thinking_open: bool = False


@dataclass(frozen=True)
class Request:
    prompt: Rendered
    max_tokens: int
    sampling: Sampling = field(default_factory=Sampling)
    stop: list[str] = field(default_factory=list)
    grammar: Grammar | None = None
    answered: Callable[[], None] = lambda: None
    """For an engine to call once it has the whole reply and has yet to parse it."""
    cold: bool = False
    """Use nothing that an earlier request left in the prefix cache."""
    overlap: bool = False
    """Other requests may be in flight."""
    logprobs: bool = False
    """Have the engine say how likely it found its own tokens, if it can."""
    ignore_eos: bool = False
    """Use the whole budget, whatever end token comes."""
    echoed: bool = False
    """Preflight found that this engine repeats the prefill, which is then not part of the text."""
    parses: bool = False
    """Send the prompt's conversation through the server's own template and parsers, if it can."""
    both_ways: bool = False
    """Then ask it both streamed and not."""
    cancel_after: int | None = None
    """Hang up after about so many tokens and raise `Cancelled`, if the engine can."""
    patience: float = 1
    """The lane's deadlines are so many times longer, for more work than one usual request."""


class Engine(Protocol):
    """A launched engine. Calls may overlap, from any threads.

    A call raises `DefinitionError` when the engine refuses what it was asked, and `EngineError`
    when the engine is at fault.
    """

    info: EngineInfo
    pid: int | None
    """The process whose descendants are the engine; None for somebody else's server."""

    def render(self, prompt: Prompt) -> Rendered: ...

    def compile_grammar(self, grammar: Grammar) -> str | None:
        """Do the work now that would otherwise be timed. Returns the back end, if known."""

    def generate(self, request: Request) -> Completion: ...

    def score(self, prompt_ids: list[int], token_ids: list[int], top_k: int) -> list[TokenScore]:
        """How likely this engine finds each of `token_ids`, given all that precedes it."""

    def decode_tokens(self, token_ids: list[int]) -> list[str]:
        """Each token's text. Part of a character is U+FFFD."""

    def close(self) -> None:
        """Returns when every process that the launch started has gone."""


def counters_of(engine: Engine) -> Counters:
    """By its method `counters`, which an engine need not have."""
    found: Counters = getattr(engine, "counters", Counters)()
    return found


Messages = list[dict[str, Any]]


def messages(prompt: Prompt) -> Messages:
    if prompt.conversation:
        return prompt.conversation.aliased_messages()
    system = [{"role": "system", "content": prompt.system}] if prompt.system else []
    return [*system, {"role": "user", "content": prompt.user}]


def chat_fields(prompt: Prompt) -> dict[str, Any]:
    """All of a chat request that may reach the template."""
    own = prompt.conversation.body() if prompt.conversation else {}
    return own | {"messages": messages(prompt)}


def prompt_text(prompt: Prompt, template: Callable[[Messages], str]) -> tuple[str, bool]:
    """The text, which ends with the prefill, and whether it leaves a thinking block open.

    The prefill goes after the template and not through it, for templates trim and rewrite.
    """
    if prompt.format == "raw":
        text = f"{prompt.system}\n\n{prompt.user}" if prompt.system else prompt.user
        return text + prompt.prefill, bool(closing_of(text))
    text = template(messages(prompt))
    closing = closing_of(text)
    if closing and not prompt.keep_thinking:
        return f"{text}{closing}\n\n{prompt.prefill}", False
    return text + prompt.prefill, bool(closing)
