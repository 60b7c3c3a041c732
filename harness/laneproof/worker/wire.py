"""What the harness and an engine say to each other. In every field, None means unknown."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Mode = Literal["graph", "cudagraph_none", "eager"]
ResolvedMode = Literal["graph", "cudagraph_none", "eager", "not_applicable", "unknown"]
GrammarKind = Literal["regex", "json_schema"]

NOT_INSTALLED = "the engine is not installed"


@dataclass(frozen=True)
class Start:
    engine: str
    model: str
    mode: Mode | None
    options: dict[str, Any]
    stop_token_ids: list[int]
    patch: str | None


@dataclass(frozen=True)
class Capabilities:
    grammars: list[GrammarKind]
    token_ids: bool
    score: bool
    concurrent: bool


@dataclass(frozen=True)
class EngineInfo:
    """What really started, as opposed to what was asked for."""

    mode: ResolvedMode
    mode_evidence: str
    capabilities: Capabilities
    model: str | None = None
    """As a server names it."""
    settings: dict[str, Any] = field(default_factory=dict)
    unhonoured: dict[str, str] = field(default_factory=dict)
    """Each option that the engine ignored or changed, with what it did instead."""
    versions: dict[str, str] = field(default_factory=dict)
    build_sha256: str | None = None
    model_revision: str | None = None
    weights_sha256: str | None = None
    tokenizer_sha256: str | None = None
    special_tokens: list[str] = field(default_factory=list)
    context_length: int | None = None
    devices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Generate:
    prompt_token_ids: list[int]
    max_tokens: int
    stop: list[str] = field(default_factory=list)
    grammar_kind: GrammarKind | None = None
    grammar: str = ""
    cold: bool = False
    overlap: bool = False
    logprobs: bool = False
    ignore_eos: bool = False
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int = 0


@dataclass(frozen=True)
class Completion:
    """One generation. `text` keeps stop strings and special tokens, but not the end token."""

    text: str
    token_ids: list[int] | None
    generated_tokens: int | None
    finish_reason: str | None
    started_at: float
    elapsed_s: float
    first_token_s: float | None = None
    reasoning: str = ""
    """What a server filed apart from the answer."""
    prompt_tokens: int | None = None
    normal_tokens: int | None = None
    """The length of `text` as the tokenizer would write it, however it was spelled."""
    cached_tokens: int | None = None
    draft_tokens: int | None = None
    accepted_draft_tokens: int | None = None
    saw_nan: bool = False
    logprobs: list[tuple[float, float]] | None = None
    """If asked for: each token's log-probability, and that of the engine's own favourite."""


@dataclass(frozen=True)
class Score:
    prompt_token_ids: list[int]
    token_ids: list[int]
    top_k: int


@dataclass(frozen=True)
class TokenScore:
    """A token's log-probability and its likeliest rivals, best first, before any mask."""

    logprob: float
    top: list[tuple[int, float]]
    exact: bool = True
    """False when the engine tells only its top tokens, and `logprob` is the least of those."""

    @classmethod
    def among(cls, logprobs: dict[int, float], token: int, top_k: int) -> TokenScore:
        top = sorted(logprobs.items(), key=lambda pair: -pair[1])[:top_k]
        return cls(logprobs.get(token, top[-1][1]), top, token in logprobs)
