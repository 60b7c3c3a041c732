"""One output, as checks and validators see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from laneproof.checks.json_text import parse_strict
from laneproof.checks.markup import parse_dom
from laneproof.definitions.task import Format

if TYPE_CHECKING:
    from bs4 import BeautifulSoup


@dataclass(frozen=True)
class Output:
    text: str
    """The answer: the prefill and its continuation, without any reasoning before it."""
    format: Format = "text"
    prefill: str = ""
    """How much of `text` the model did not write."""
    prompt: str = ""
    """The system prompt and the user's, as sent."""
    reasoning: str = ""
    thinking_open: bool = False
    """The prompt left a thinking block open, and the model never closed it."""
    finish_reason: str | None = "stop"
    case: Mapping[str, Any] = field(default_factory=dict)
    marker: str | None = None
    """The marker that this request carried."""
    special_tokens: frozenset[str] = frozenset()
    """The model's own. Empty when no tokenizer is at hand."""

    @cached_property
    def json(self) -> Any:
        """The strictly parsed value. Where there is none, the output is rejected for that."""
        return parse_strict(self.text)

    @cached_property
    def dom(self) -> "BeautifulSoup":
        """The page for querying, repaired as a browser might. Shared: do not change it."""
        return parse_dom(self.text)
