"""Compiling a grammar in a real back end, and asking it about some texts.

The vocabulary is made of bytes, so no model is needed.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import resource
from pathlib import Path
from typing import Any

from .wire import GrammarKind, Refusal

_END, _END_TOKEN = 256, b"</s>"
_BYTES = [bytes([byte]) for byte in range(_END)]


class GrammarTrial:
    def __init__(self, package: str) -> None:
        try:
            self._module = importlib.import_module(package)
        except ModuleNotFoundError as error:
            raise Refusal(f"this Python has no {error.name}") from None
        self._try = _TRIALS[package]
        self.version = importlib.metadata.version(package)

    def run(self, kind: GrammarKind, grammar: str, texts: list[str], memory: int) -> list[bool]:
        _allow_more_memory(memory)
        try:
            return self._try(self._module, kind, grammar, [text.encode() for text in texts])
        except (ValueError, RuntimeError, TypeError) as error:
            raise Refusal(str(error)) from None


def _allow_more_memory(extra: int) -> None:
    """Counted from here, since importing torch alone maps gigabytes. Only Linux says how many."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError, ValueError):
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + extra, mapped + extra))


def _llguidance(llguidance: Any, kind: GrammarKind, grammar: str, texts: list[bytes]) -> list[bool]:
    source = llguidance.grammar_from(kind, grammar)
    fresh = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), source, log_level=0)
    fresh.compute_bitmask()  # some of its limits are met only here
    if fresh.is_error():
        raise ValueError(fresh.get_error())

    def accepts(text: bytes) -> bool:
        matcher = fresh.deep_copy()
        return bool(matcher.consume_tokens([*text]) and matcher.is_accepting())

    return [*map(accepts, texts)]


def _outlines_core(core: Any, kind: GrammarKind, grammar: str, texts: list[bytes]) -> list[bool]:
    if kind in ("gbnf", "lark"):
        raise ValueError("it takes only regular expressions and schemas")
    pattern = grammar if kind == "regex" else core.json_schema.build_regex_from_schema(grammar)
    # From a match it allows no single byte that leads to none. Real vocabularies step over that.
    pairs = {text[at : at + 2] for text in texts for at in range(len(text) - 1)}
    ids = {token: number for number, token in enumerate([*_BYTES, _END_TOKEN, *sorted(pairs)])}
    tokens = {token: [number] for token, number in ids.items() if number != _END}
    index = core.Index(pattern, core.Vocabulary(_END, tokens))

    def accepts(text: bytes) -> bool:
        state, at = index.get_initial_state(), 0
        while at < len(text):
            size = 2 if index.get_next_state(state, text[at]) is None else 1
            state, at = index.get_next_state(state, ids[text[at : at + size]]), at + size
            if state is None:
                return False
        return bool(index.is_final_state(state))

    return [*map(accepts, texts)]


def _xgrammar(xgrammar: Any, kind: GrammarKind, grammar: str, texts: list[bytes]) -> list[bool]:
    tokenizer = xgrammar.TokenizerInfo([*_BYTES, _END_TOKEN], stop_token_ids=[_END])
    compiler = xgrammar.GrammarCompiler(tokenizer, max_threads=1)
    if not (build := getattr(compiler, "compile_" + kind.replace("gbnf", "grammar"), None)):
        raise ValueError(f"this version takes no {kind}")
    compiled = build(grammar)
    return [all(map(xgrammar.GrammarMatcher(compiled).accept_token, [*t, _END])) for t in texts]


_TRIALS = {"llguidance": _llguidance, "outlines_core": _outlines_core, "xgrammar": _xgrammar}
