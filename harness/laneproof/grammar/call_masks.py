"""What a chat endpoint may have masked, stretch by stretch of an output.

A server may hold a model to its tools' schemas, by a grammar that it does not show. So a token is
judged only against what every such grammar allows: names among the tools, values within their
schemas, and in place of the markup around them only what `call_forks` finds.
"""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from laneproof.definitions.conversation import Conversation
from laneproof.definitions.grammar import Grammar, one_of
from laneproof.grammar.backends import enforced
from laneproof.grammar.calls import (
    MARKUP,
    OPENING,
    Value,
    WrittenCall,
    answer_start,
    calls_in,
    json_end,
)
from laneproof.grammar.match import mismatch
from laneproof.records.attempt import Sample

Rule = Grammar | Literal["free", "words", "markup", "unknown"]
"""In words anything may be written, but the output may not end."""


class Stretch(NamedTuple):
    """It lasts until the next begins."""

    start: int
    rule: Rule
    quotes: str = ""
    """What a bare string lacks, before and perhaps after it, to be the JSON of its rule."""


_NARROWS_A_STRING = {"pattern", "format", "minLength", "maxLength", "const", "enum", "allOf", "not"}
_DEFINITIONS = ("$defs", "definitions")
_PROSE = re.compile(r"[^\s\[\],]")


def stretches(sample: Sample, conversation: Conversation) -> Iterator[Stretch]:
    assert sample.parsed is not None
    text, start = sample.text, answer_start(sample)
    is_forced = conversation.must_call or conversation.grammar is not None
    yield Stretch(0, "free")
    if is_forced and (start or (start is None and sample.parsed.reasoning)):
        yield from [Stretch(0, "markup")] * (not sample.thinking_open)
        yield Stretch(int(not sample.thinking_open), "words")
        if start is None and not sample.parsed.tool_calls:
            return
        yield from [Stretch(len(text[:start].rstrip()), "markup")] * bool(start)
    calls = calls_in(sample, conversation)
    opening = OPENING.search(text, start or 0) if conversation.may_call else None
    if calls:
        # Until the tag is whole, a server that waits for it masks nothing.
        waits_to = min(opening.end() if opening else len(text), calls[0].start + 1)
        at = (start or 0) if is_forced else min(waits_to, calls[0].name_at)
        for call in calls:
            yield from _between(text, at, call.start)
            yield from _of_a_call(text, call, conversation, max(at, call.start))
            at = call.end
        if not calls[-1].is_whole and sample.finish_reason != "length":
            # No grammar would have let it go so, and a lenient parser may still have taken it.
            yield Stretch(
                max([call.name_at + len(call.name), *(v.end for v in call.values)]), "words"
            )
        yield from _between(text, at, len(text))
        yield Stretch(len(text), "markup")
    elif is_forced and (schema := _bare_schema(conversation)) and (begun := _bare(text, start)):
        yield Stretch(start or 0, "markup")
        end = json_end(text, begun.end())
        yield Stretch(begun.end(), _json_rule(schema, text[begun.end() : end]))
        yield from [Stretch(end or 0, "markup")] * bool(end)
    elif sample.parsed.tool_calls:
        yield Stretch(opening.end() if opening and not is_forced else start or 0, "unknown")
    elif sample.finish_reason == "length" and (is_forced or opening):  # too early to be read
        yield from _between(text, opening.end() if opening else start or 0, len(text), _CUT_SHORT)


_CUT_SHORT = re.compile(r"(?s)[<{\[].*")


def _between(text: str, start: int, end: int, markup: re.Pattern[str] = MARKUP) -> list[Stretch]:
    found = []
    cuts = [start, *(at for tag in markup.finditer(text, start, end) for at in tag.span()), end]
    for number, (a, b) in enumerate(itertools.pairwise(cuts)):
        is_prose = number % 2 == 0 and _PROSE.search(text, a, b)
        found += [Stretch(a, "words" if is_prose else "markup")] * (a < b)
    return found


def _bare_schema(conversation: Conversation) -> Any:
    """Of an answer that is one JSON value. Older servers have a named tool's arguments so."""
    if conversation.grammar:
        return json.loads(conversation.grammar.text)
    return conversation.schemas.get(conversation.named_tool or "")


def _bare(text: str, start: int | None) -> re.Match[str] | None:
    return re.compile(r"\s*+(?:```json\s*+)?(?=[^\s<`])").match(text, start or 0)


def _of_a_call(
    text: str, call: WrittenCall, conversation: Conversation, start: int
) -> Iterator[Stretch]:
    schema, named = conversation.schemas.get(call.name), conversation.named_tool
    names = [named] if named else [*conversation.schemas]
    yield Stretch(start, "markup")
    yield Stretch(call.name_at, one_of("tools", names, "tools") if call.name in names else "words")
    yield Stretch(call.name_at + len(call.name), "markup")
    for value in call.values:
        written = text[value.start : value.end]
        if value.key is None:
            yield Stretch(value.start, _json_rule(schema or {"type": "object"}, written))
        else:
            if value.key not in (schema or {}).get("properties", ()):
                yield Stretch(value.key_at, "words")
                yield Stretch(value.key_at + len(value.key), "markup")
            yield _of_a_parameter(schema or {}, value, written, is_cut=value.end == len(text))
        yield Stretch(value.end, "markup")


def _json_rule(schema: Any, written: str) -> Rule:
    """What breaks a schema was not written under it."""
    for own in (schema, {"type": "object"}):
        grammar = Grammar(name="arguments", kind="json_schema", text=json.dumps(own))
        if (wrong := mismatch(enforced(grammar), written)) is None or wrong.unfinished:
            return grammar
    return "words"


def _of_a_parameter(parameters: Any, value: Value, written: str, *, is_cut: bool) -> Stretch:
    """A string is written bare, and any other value as JSON."""
    schema = parameters.get("properties", {}).get(value.key)
    kind = schema.get("type") if isinstance(schema, dict) else None
    if not isinstance(schema, dict) or (kind == "string" and not schema.keys() & _NARROWS_A_STRING):
        return Stretch(value.start, "words")
    schema = {name: parameters[name] for name in _DEFINITIONS if name in parameters} | schema
    if kind != "string" and (rule := _json_rule(schema, written)) != "words":
        return Stretch(value.start, rule)
    if json.dumps(written, ensure_ascii=False)[1:-1] != written:
        return Stretch(value.start, "words")
    quotes = '"' if is_cut else '""'
    return Stretch(value.start, _json_rule(schema, f'"{written}{quotes[1:]}'), quotes)
