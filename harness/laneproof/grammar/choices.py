"""Which other tokens a grammar left open at each step of an output.

Back ends differ in how they may spell fixed text, in white space and in the order of keys. A rival
that the engine could not have emitted would be a false accusation, so only what every back end
allows counts here. This works on text, and needs no tokenizer.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from laneproof.definitions.grammar import Grammar

_PART_OF_A_CHARACTER = "\ufffd"
_JSON_ATOM = re.compile(r'"(?:[^"\\]|\\.?)*+"?|[\w.+-]++', re.DOTALL)
_COLON = re.compile(r"\s*:")
_ESCAPE = re.compile(r"(?:\\u[dD][89abAB]\w\w)?\\u[0-9a-fA-F]{4}|\\.")
_TOLERANT: Any = {"coerce_one_of": True, "lenient": True, "whitespace_flexible": True}


class UnfollowedError(Exception):
    """The grammar cannot be followed at all, so its choices are unknown."""


@dataclass(frozen=True)
class GrammarStep:
    token: str
    rivals: Sequence[str]


def open_rivals(
    grammar: Grammar, text: str, steps: Sequence[GrammarStep]
) -> Iterator[list[int] | None]:
    """For each step, the indices of the rivals that were allowed; None where nothing was free.

    It ends early where the text takes a liberty of its own back end, as in the order of keys.
    """
    matcher = _compiled(grammar.kind, grammar.text).deep_copy()
    if matcher.is_error():
        reason = matcher.get_error().strip().splitlines()[0]
        raise UnfollowedError(f"llguidance cannot follow the grammar {grammar.name} ({reason})")
    layout = _JsonLayout(text) if grammar.kind == "json_schema" else None
    consumed = len(text) - len(text.lstrip()) if layout else 0
    for step, at in zip(steps, _offsets(text, [step.token for step in steps]), strict=True):
        if (
            at is None
            or at < consumed
            or (layout and not layout.value_in(at, at + len(step.token)))
        ):
            yield None
            continue
        escape = layout.escape_around(at) if layout else None
        upto = escape.start() if escape else at
        matcher.consume_tokens(_spelled(grammar, text[consumed:upto]))
        consumed = upto
        if matcher.is_error():
            return
        fixed = len(matcher.compute_ff_bytes())
        if matcher.is_stopped() or (at < len(text) and len(step.token.encode()) <= fixed):
            yield None
            continue
        written = (_within(escape, at, step.token, r) if escape else r for r in step.rivals)
        spelled = [_spelled(grammar, each) for each in written]
        yield [
            index
            for index, rival in enumerate(step.rivals)
            if _is_portable(rival, step.token)
            and (layout is None or layout.keeps_to(rival, at, at + len(step.token)))
            and fixed < len(spelled[index]) == matcher.validate_tokens(spelled[index])
        ]


def _spelled(grammar: Grammar, text: str) -> list[int]:
    r"""As bytes, with JSON's \u00e9 as é: vLLM's older llguidance takes no such escape."""
    if grammar.kind == "json_schema":
        text = _ESCAPE.sub(lambda escape: _shortest(escape[0]), text)
    return [*text.encode(errors="replace")]


def _shortest(escape: str) -> str:
    try:
        character = json.loads(f'"{escape}"')
    except ValueError:
        return escape
    return escape if character == "\x7f" else json.dumps(character, ensure_ascii=False)[1:-1]


def _within(escape: re.Match[str], at: int, token: str, rival: str) -> str:
    """The escape, had `rival` stood in it for `token`."""
    return (
        escape.string[escape.start() : at] + rival + escape.string[at + len(token) : escape.end()]
    )


def _is_portable(rival: str, token: str) -> bool:
    r"""\w and \d reach past ASCII in some back ends only, and so do some escapes."""
    plain = rival.isascii() or not token.isascii()
    return plain and _PART_OF_A_CHARACTER not in rival and ("\\" not in rival or "\\" in token)


def _offsets(text: str, tokens: list[str]) -> Iterator[int | None]:
    """Where each token begins. An end token is past the text; part of a character is None."""
    at, lost = 0, False
    for token in tokens:
        if at == len(text) and not lost:
            yield at
            continue
        whole, broken, _ = token.partition(_PART_OF_A_CHARACTER)
        start = text.find(whole, at) if lost else at
        found = bool(whole) and start >= 0 and text.startswith(whole, start)
        yield start if found and not broken else None
        if found:
            at, lost = start + len(whole), False
        lost |= bool(broken) or not found


class _JsonLayout:
    """Where the values of a JSON text lie. Keys, punctuation and spacing are the back end's."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._atoms: list[re.Match[str] | None] = [None] * len(text)
        for atom in _JSON_ATOM.finditer(text):
            if not _COLON.match(text, atom.end()):
                self._atoms[atom.start() : atom.end()] = [atom] * len(atom[0])
        escapes = _ESCAPE.finditer(text)
        self._escapes = {at: e for e in escapes for at in range(e.start() + 1, e.end())}

    def escape_around(self, at: int) -> re.Match[str] | None:
        return self._escapes.get(at)

    def value_in(self, start: int, end: int) -> re.Match[str] | None:
        return next(filter(None, self._atoms[start:end]), None)

    def keeps_to(self, rival: str, start: int, end: int) -> bool:
        """Whether `rival` differs from the text only inside the value that lies there."""
        value = self.value_in(start, end)
        assert value is not None
        if not rival.startswith(self._text[start : value.start()]):
            return False
        begun = min(start, value.start())
        written = (self._text[begun:start] + rival)[value.start() - begun :]
        other = _JSON_ATOM.match(written)
        return other is not None and self._text.startswith(written[other.end() :], value.end())


def can_begin(grammar: Grammar, text: str) -> bool | None:
    """Whether llguidance would let a model write `text`. None if it refuses the grammar."""
    matcher = _compiled(grammar.kind, grammar.text).deep_copy()
    return None if matcher.is_error() else matcher.consume_tokens(_spelled(grammar, text))


@lru_cache(32)
def _compiled(kind: str, text: str) -> LLMatcher:
    source = (
        LLMatcher.grammar_from_regex(text)
        if kind == "regex"
        else LLMatcher.grammar_from_json_schema(text, overrides=_TOLERANT)
    )
    return LLMatcher(_bytes(), source, log_level=0)


@cache
def _bytes() -> LLTokenizer:
    return LLTokenizer("byte")
