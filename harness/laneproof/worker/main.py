"""The worker: starts one engine and routes the harness's calls to it."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any, Protocol

from . import provenance
from .grammar_trial import GrammarTrial
from .tokens import Tokenizer
from .wire import (
    NOT_INSTALLED,
    Channel,
    Completion,
    Counters,
    EngineInfo,
    Generate,
    GrammarKind,
    Refusal,
    Score,
    Start,
    TokenScore,
    serve,
)

_ENGINE_PACKAGES = {"torch", "transformers", "outlines", "llguidance", "vllm"}


class Backend(Protocol):
    tokens: Tokenizer

    def describe(self) -> EngineInfo: ...
    def compile_grammar(self, kind: GrammarKind, grammar: str) -> str | None: ...
    def generate(self, request: Generate) -> Completion | Future[Completion | None]: ...
    def counters(self) -> Counters: ...
    def step(self) -> bool: ...
    def score(self, request: Score) -> list[TokenScore] | Future[list[TokenScore]]: ...


def _start(spec: Start) -> Backend:
    try:
        if spec.engine == "vllm":
            from .vllm_backend import VllmBackend

            return VllmBackend(spec)
        from .embedded_backend import EmbeddedBackend

        return EmbeddedBackend(spec)
    except ModuleNotFoundError as error:
        if error.name not in _ENGINE_PACKAGES:
            raise
        raise Refusal(NOT_INSTALLED) from None


class _Router:
    backend: Backend
    trial: GrammarTrial

    def __call__(self, op: str, payload: Any) -> object:
        match op:
            case "start":
                self.backend = _start(Start(**payload))
                return self.backend.describe()
            case "identify":
                return provenance.of_engine(**payload)
            case "template":
                return self.backend.tokens.template(**payload)
            case "encode":
                return self.backend.tokens.encode(**payload)
            case "decode_tokens":
                return self.backend.tokens.decode_tokens(**payload)
            case "compile_grammar":
                return self.backend.compile_grammar(**payload)
            case "generate":
                return self.backend.generate(Generate(**payload))
            case "counters":
                return self.backend.counters()
            case "score":
                return self.backend.score(Score(**payload))
            case "load_grammar_backend":
                self.trial = GrammarTrial(**payload)
                return self.trial.version
            case "try_grammar":
                return self.trial.run(**payload)
        raise ValueError(f"unknown operation {op!r}")


def main(fd: int) -> None:
    router = _Router()
    serve(Channel.inherited(fd), router, lambda: router.backend.step())
