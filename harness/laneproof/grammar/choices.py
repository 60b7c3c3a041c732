"""Which other tokens a grammar left open at each step of an output.

A token counts as open only if the lane's back end is sure to have allowed it. This works on text,
and needs no tokenizer. In JSON it works on the content: white space is set aside, and another token
may have only such white space as the output itself shows the back end to allow.
"""

import bisect
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, grammar_from

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.task import END_OF_THINKING
from laneproof.grammar.backends import grammar_start, readings
from laneproof.grammar.call_forks import END, Fork, forks, squeezed
from laneproof.grammar.call_masks import Stretch, stretches
from laneproof.grammar.match import subschemas
from laneproof.records.attempt import Sample
from laneproof.worker.tokens import LOOKS_SPECIAL
from laneproof.worker.wire import GrammarKind

_PIECE = "\ufffd"
"""How a token shows that holds only part of a character."""
_OF_EACH_LENGTH = "é中😀"
_ASCII = [chr(code) for code in (9, 10, 13, *range(32, 127))]
_ANY_ESCAPE: Any = {"json_allow_general_unicode_escapes": True}
KNOWS_EVERY_ESCAPE = not LLMatcher.validate_grammar(
    LLMatcher.grammar_from_json_schema("{}", overrides=_ANY_ESCAPE)
)
"""The older llguidance that vLLM pins does not, and cannot follow JSON past one such as \\u00e9."""
_LENIENT: Any = {"coerce_one_of": True, "lenient": True} | (
    _ANY_ESCAPE if KNOWS_EVERY_ESCAPE else {}
)
_SPACED = _LENIENT | {"whitespace_flexible": True}
_COMPACT = _LENIENT | {"whitespace_flexible": False, "item_separator": ",", "key_separator": ":"}
# Without a lexer, each word of a long list is an item of the parser's.
_LIMITS = LLParserLimits(max_items_in_row=100_000, step_max_items=10_000_000)


class Choice:
    """The next token, where no grammar holds. Its answers are good until the next one is asked."""

    forced = False
    """The grammar left the token's content no choice, only its spelling."""
    may_end = True
    constrained = False

    def allows(self, token: str) -> bool | None:
        """Whether the lane could surely have written `token` here. None if that cannot be known."""
        return True

    def pattern(self, refuted: Sequence[str]) -> str | None:
        """A regex for one token, that admits all which are allowed and none of the `refuted`."""
        return None


def choices(
    grammar: Grammar | None, sample: Sample, tokens: Sequence[str]
) -> Iterator[Choice | None]:
    """One for each of the output's `tokens`. None where the grammar cannot be followed."""
    conversation = sample.prompt.conversation
    if sample.reasoning or not sample.is_raw:
        sample = _as_its_tokens(sample, tokens)
    if conversation and sample.parsed:
        parts = [*stretches(sample, conversation)]
        yield from _of_a_chat(sample, parts, [*forks(sample, conversation)], tokens)
        return
    if conversation and sample.grammar:
        grammar = conversation.grammar
    start = grammar_start(grammar, sample) if grammar else None
    if grammar is None or start is None:
        yield from (Choice() for _ in tokens)
        return
    backend = sample.grammar.backend if sample.grammar else None
    walk = _Walk(grammar, sample.text[start:], start, backend)
    for span in _spans(sample.text, tokens):
        yield Choice() if span.at < start else walk.at(span)


def _as_its_tokens(sample: Sample, tokens: Sequence[str]) -> Sample:
    """Where a server has taken the text apart."""
    has_end_token = sample.finish_reason == "stop" and not sample.met_a_stop_string
    text = "".join(tokens[:-1] if has_end_token else tokens)
    thought = {"thinking_open": True} if sample.reasoning and END_OF_THINKING.search(text) else {}
    return sample.model_copy(update={"text": text, **thought})


class _Walk:
    """Through a stretch of text under a grammar, from one token to a later one."""

    def __init__(self, grammar: Grammar, text: str, start: int, backend: str | None) -> None:
        self._text = (_JsonText if grammar.kind == "json_schema" else _Text)(text, grammar)
        self._matcher, self._consumed = self._text.matcher(backend), 0
        self._start, self._length = start, len(text)

    def at(self, span: "_Span") -> "_GrammarChoice | None":
        text, matcher = self._text, self._matcher
        at, end = span.at - self._start, min(span.end - self._start, self._length)
        matcher.consume_tokens([*_utf8(text.content[self._consumed : text.offsets[at]])])
        self._consumed = text.offsets[at]
        return None if matcher.is_error() else _GrammarChoice(matcher, text, at, end, span.inside)


def _of_a_chat(
    sample: Sample, parts: list[Stretch], open_: list[Fork], tokens: Sequence[str]
) -> Iterator[Choice | None]:
    text, starts = sample.text, [part.start for part in parts] + [len(sample.text)]
    walks: dict[int, list[_Walk]] = {}
    for span in _spans(text, tokens):
        number = bisect.bisect_right(starts, span.at, hi=len(parts)) - 1
        (start, rule, quotes), end = parts[number], starts[number + 1]
        # To end a stretch of words is one more thing that could be chosen there.
        if rule == "markup" and span.at == start < len(text) and parts[number - 1].rule == "words":
            rule = "words"
        passed = bisect.bisect_right(open_, span.at, key=lambda fork: fork.start)
        if rule == "markup" and passed:
            yield _AtAFork(open_[passed - 1], text, span)
            continue
        if isinstance(rule, str):
            yield _UNDER[rule]
            continue
        if number not in walks:  # in either order of keys that a back end may keep
            value, at = quotes[:1] + text[start:end] + quotes[1:], start - bool(quotes)
            walks[number] = [_Walk(rule, value, at, own) for own in (None, "gbnf")]
        each = [choice for walk in walks[number] if (choice := walk.at(span))]
        yield _Enclosed(each, text[end:]) if each[1:] else None


class _Words(Choice):
    may_end, constrained = False, True

    def allows(self, token: str) -> bool:
        return not LOOKS_SPECIAL.fullmatch(token)


class _Markup(Choice):
    forced = True


_UNDER = {"free": Choice(), "words": _Words(), "markup": _Markup(), "unknown": None}


class _AtAFork(Choice):
    """Markup is forced but for the token that takes one way of several."""

    constrained = True

    def __init__(self, fork: Fork, text: str, span: "_Span") -> None:
        done = squeezed(text[fork.start : span.at])
        self._ways = [way.removeprefix(done) for way in fork.ways if way.startswith(done)]
        self.may_end = END in self._ways
        self._own, is_the_end = text[span.at : span.end], span.at == len(text)
        self._space_goes_on = is_the_end and not text[-1].isspace()
        own = END if is_the_end else squeezed(self._own)
        if self.may_end and not own:  # white space, where it could have ended
            own = text[span.at :].lstrip()[:1]
        self.forced = not own or len({way[: len(own) + 1] for way in self._ways}) < 2

    def allows(self, token: str) -> bool:
        if not token[:1].strip():
            return token.isspace() and (self._space_goes_on or token == self._own)
        return any(way.startswith(squeezed(token)) for way in self._ways)


class _Enclosed(Choice):
    """Within a value, which a token may close and run on from into what `follows`."""

    may_end, constrained = False, True

    def __init__(self, readings: "list[_GrammarChoice]", follows: str) -> None:
        self._readings, self._follows = readings, follows
        self.forced = any(reading.forced for reading in readings)

    def allows(self, token: str) -> bool | None:
        heads = [token[:n] for n in range(len(token)) if self._follows.startswith(token[n:])]
        each = [any(map(own.ends_with, heads)) or own.allows(token) for own in self._readings]
        return False if False in each else None if None in each else True

    def pattern(self, refuted: Sequence[str]) -> str | None:
        return self._readings[0].pattern(refuted)


def can_begin(grammar: Grammar, text: str) -> bool | None:
    """Whether llguidance would let a model write `text`. None if it refuses the grammar."""
    matcher = _compiled(grammar.kind, grammar.text, compact=False).deep_copy()
    return None if matcher.is_error() else matcher.consume_tokens([*_utf8(text)])


@dataclass(frozen=True)
class _Span:
    at: int
    end: int
    inside: bool = False
    """It is a later piece of the characters that begin at `at`."""


_PAST_ASCII = re.compile(r"[^\x00-\x7f]*")


def _spans(text: str, tokens: Sequence[str]) -> Iterator[_Span]:
    """Where each token lies. The pieces of characters share a span, and an end token's is empty."""
    at, pieces = 0, None
    for token in tokens:
        whole, broken, _ = token.partition(_PIECE)
        if pieces and not whole:
            yield _Span(pieces.at, pieces.end, inside=True)
            if tail := re.search(r"[\x00-\x7f][^\ufffd]*", token):
                at = pieces.end + len(tail[0])
                pieces = _past_ascii(text, at) if _PIECE in token[tail.end() :] else None
            continue
        if pieces:
            found = text.find(whole, pieces.at, pieces.end + len(whole))
            at, pieces = pieces.end if found < 0 else found, None
        if at == 0 and not text.startswith(whole):
            whole = whole.lstrip(" ")  # SentencePiece drops it at the start
        start, at = min(at, len(text)), min(at + len(whole), len(text))
        pieces = _past_ascii(text, at) if broken else None
        yield _Span(start, pieces.end if pieces else at)


def _past_ascii(text: str, at: int) -> _Span:
    found = _PAST_ASCII.match(text, at)
    assert found
    return _Span(*found.span())


class _GrammarChoice(Choice):
    constrained = True

    def __init__(self, matcher: LLMatcher, text: "_Text", at: int, end: int, inside: bool) -> None:
        self._matcher, self._text, self._at, self._inside = matcher, text, at, inside
        self._is_doubtful = text.is_doubtful(at, end)
        written = _utf8(text.content[text.offsets[at] : text.offsets[end]])
        fixed = len(matcher.compute_ff_bytes())
        self.may_end = matcher.is_accepting() and not inside
        self.forced = matcher.is_stopped() or (0 < fixed >= len(written) and at < end)

    def allows(self, token: str) -> bool | None:
        if LOOKS_SPECIAL.fullmatch(token):
            return False
        whole, broken, _ = token.partition(_PIECE)
        if self._inside:  # where the character ends is not known, so a whole token may follow
            return self._takes_any_character("") or None if not whole else None
        if not self._takes(whole) or not token:
            return False
        if self._is_doubtful or (broken and not self._takes_any_character(whole)):
            return None if not broken or self._takes_past_ascii(whole) else False
        return True

    def ends_with(self, token: str) -> bool:
        for content in self._text.contents(token, self._at) if token else [""]:
            matcher = self._matcher.deep_copy()
            if not self._inside and matcher.consume_tokens([*_utf8(content)]):
                return matcher.is_accepting()
        return False

    def pattern(self, refuted: Sequence[str]) -> str | None:
        return None if self._inside else self._continuations("", refuted)

    def _continuations(self, begun: str, refuted: Sequence[str]) -> str | None:
        """Exact along the `refuted` tokens, and for one character elsewhere."""
        walked = {t[len(begun)] for t in refuted if t.startswith(begun) and t != begun}
        listed = [char for char in [*_ASCII, *self._text.past_ascii] if self._takes(begun + char)]
        branches = []
        for char in sorted(walked.intersection(listed)):
            rest = self._continuations(begun + char, refuted)
            branches.append(_one_of(char) + (f"({rest})" if rest else ""))
        others = "".join(char for char in listed if char not in walked)
        if self._takes_any_character(begun):
            banned = "".join(char for char in map(chr, range(128)) if char not in others)
            branches.append(_one_of(banned, negated=True) + r"(.|\n)*")
        elif others:
            branches.append(_one_of(others) + r"(.|\n)*")
        return "|".join(branches) or None

    def _takes_any_character(self, begun: str) -> bool:
        return all(self._takes(begun + char) for char in _OF_EACH_LENGTH)

    def _takes_past_ascii(self, begun: str) -> bool:
        return any(self._takes(begun + char) for char in (*_OF_EACH_LENGTH, *self._text.past_ascii))

    def _takes(self, token: str) -> bool:
        contents = map(_utf8, self._text.contents(token, self._at))
        return any(self._matcher.validate_tokens([*own]) == len(own) for own in contents)


def _one_of(chars: str, *, negated: bool = False) -> str:
    members = (f"\\x{ord(char):02x}" if char.isascii() else char for char in chars)
    return f"[{'^' * negated}{''.join(members)}]"


class _Text:
    """An output under a regex or rules, all of which is content."""

    def __init__(self, text: str, grammar: Grammar) -> None:
        self._text, self._grammar = text, grammar
        self.content = text
        self.offsets: Sequence[int] = range(len(text) + 1)
        """For each place in the text, the same place in the content."""
        self._objects: list[list[str]] = []
        self._is_closed = True
        spelled = grammar.text
        if grammar.kind == "json_schema":
            spelled = json.dumps(json.loads(spelled), ensure_ascii=False)
        self.past_ascii = sorted({char for char in spelled + text if not char.isascii()})

    def matcher(self, backend: str | None) -> LLMatcher:
        """For the narrowest reading of the grammar that follows the text furthest."""
        content, best, furthest = [*_utf8(self.content)], None, -2
        for reading in readings(self._grammar, backend, self._objects):
            matcher = _compiled(reading.kind, reading.source, compact=True)
            followed = -1 if matcher.is_error() else matcher.deep_copy().try_consume_tokens(content)
            if followed > furthest:
                best, furthest, self._is_closed = matcher, followed, reading.closed
            if followed == len(content):
                break
        assert best is not None
        return best.deep_copy()

    def contents(self, token: str, at: int) -> list[str]:
        """The lane could surely have written `token` at `at` if the grammar takes one of these."""
        return [token]

    def is_doubtful(self, at: int, end: int) -> bool:
        """Whether it is unknown what the back end allowed in place of this stretch."""
        return False


_JSON_PART = re.compile(r'(?P<string>"(?:[^"\\]|\\.?)*+"?)|(?P<space>[ \t\r\n]+)|.', re.DOTALL)
_SPACE = " \t\r\n"
_COLON = re.compile(r"[ \t\r\n]*:")
_NUMBER_SO_FAR = re.compile(r"(?<![a-z])[-\d][-+.\deE]*\Z")
_HEX_DIGITS_SO_FAR = re.compile(r"\\u[0-9a-fA-F]{0,3}\Z")
# llama.cpp limits a number's digits. Within bounds, xgrammar allows six decimals and no exponent.
_ANY_NUMBER = re.compile(r"-?(?:\d{1,15}(?:\.\d{0,15})?(?:[eE][-+]?(?:[1-9]\d?)?)?)?")
_BOUNDED_NUMBER = re.compile(r"-?(?:\d{1,15}(?:\.\d{0,6})?)?")
_BEFORE = {"": "start", "{": "open", "[": "open", ",": "separator", ":": "separator"}
_AFTER = {"}": "close", "]": "close", ",": "separator", ":": "separator"}


class _JsonText(_Text):
    def __init__(self, text: str, grammar: Grammar) -> None:
        super().__init__(text, grammar)
        self._numbers = (
            _BOUNDED_NUMBER if re.search(r'(?:in|ax)imum"', grammar.text) else _ANY_NUMBER
        )
        self._strings: dict[int, int] = {}
        """For each place inside a string, where that string began."""
        self._keys: set[int] = set()
        self._spacing: set[tuple[str, str, str]] = set()
        """Each run of white space that the text has, empty ones too, and what stands around it."""
        content, offsets, space = list[str](), list[int](), ""
        nesting: list[list[str]] = []
        for part in _JSON_PART.finditer(text):
            if part["space"]:
                space = part[0]
                offsets += [len(content)] * len(space)
                continue
            self._spacing.add(_slot("".join(content[-1:]), space, part[0][0]))
            offsets += range(len(content), len(content) + len(part[0]))
            space = ""
            content += part[0]
            if part["string"]:
                self._strings |= dict.fromkeys(range(part.start() + 1, part.end()), part.start())
                if nesting and _COLON.match(text, part.end()):
                    self._keys.update(range(*part.span()))
                    nesting[-1].append(_key(part[0]))
            elif part[0] == "{":
                self._objects.append([])
                nesting.append(self._objects[-1])
            elif part[0] == "}" and nesting:
                nesting.pop()
        self.content, self.offsets = "".join(content), [*offsets, len(content)]

    def is_doubtful(self, at: int, end: int) -> bool:
        if at in self._strings and _HEX_DIGITS_SO_FAR.search(self._text, max(at - 5, 0), at):
            return True
        return (
            not self._is_closed
            and self._is_all_declared
            and ("}" in self._text[at:end] or not self._keys.isdisjoint(range(at, end)))
        )

    @cached_property
    def _is_all_declared(self) -> bool:
        """If so, the text does not show that its back end allows other keys."""
        parts = subschemas(json.loads(self._grammar.text))
        declared = {key for part in parts for key in part.get("properties", ())}
        return all(declared.issuperset(keys) for keys in self._objects)

    def contents(self, token: str, at: int) -> list[str]:
        before = self.content[max(self.offsets[at] - 40, 0) : self.offsets[at]]
        in_string = at in self._strings
        escaped = in_string and _backslashes(self._text, at) % 2 == 1
        space = "" if in_string else _space_before(self._text, at)
        added = ""
        for char in token:
            if in_string:
                if escaped and char in "u/":  # which only some back ends allow
                    return []
                in_string, escaped = escaped or char != '"', not escaped and char == "\\"
            elif char in _SPACE:
                space += char
                continue
            else:
                slot = _slot((before + added)[-1:], space, char)
                if (space or slot[0] == "separator") and slot not in self._spacing:
                    return []
                number = _NUMBER_SO_FAR.search(before + added + char)
                if number and not self._numbers.fullmatch(number[0]):
                    return []
                in_string, space = char == '"', ""
            added += char
        if not space:
            return [added]
        last = _slot((before + added)[-1:], "", "")[0]
        if not any(own == last and run.startswith(space) for own, run, _ in self._spacing):
            return []
        return [added + closer for closer in "]}"] if last == "value" else [added]


def _slot(before: str, space: str, after: str) -> tuple[str, str, str]:
    return _BEFORE.get(before, "value"), space, _AFTER.get(after, "value")


def _space_before(text: str, at: int) -> str:
    start = at
    while start and text[start - 1] in _SPACE:
        start -= 1
    return text[start:at]


def _backslashes(text: str, at: int) -> int:
    return next(count for count in range(at + 1) if text[at - count - 1] != "\\")


def _key(quoted: str) -> str:
    try:
        return str(json.loads(quoted))
    except ValueError:
        return quoted


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


@lru_cache(64)
def _compiled(kind: GrammarKind, source: str, *, compact: bool) -> LLMatcher:
    """In error if llguidance refuses the grammar."""
    if kind == "json_schema":
        overrides = _COMPACT if compact else _SPACED
        grammar = LLMatcher.grammar_from_json_schema(source, overrides=overrides)
    else:
        try:
            grammar = grammar_from(kind, source)
        except ValueError:  # its converter knows only part of GBNF
            grammar = ""
    return LLMatcher(_bytes(), grammar, log_level=0, limits=_LIMITS)


@cache
def _bytes() -> LLTokenizer:
    return LLTokenizer("byte")
