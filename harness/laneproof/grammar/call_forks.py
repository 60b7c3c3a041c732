"""Where a model chooses within the markup of tool calls: one more parameter or call, or none.

Servers' grammars differ in white space, so none is kept here.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from laneproof.definitions.conversation import Conversation
from laneproof.grammar.calls import MARKUP, WrittenCall, answer_start, calls_in
from laneproof.records.attempt import Sample

END = "\0"
"""Stands for the end of the output."""


class Fork(NamedTuple):
    start: int
    ways: frozenset[str]
    """How any grammar would let the text go on from there."""


def squeezed(text: str) -> str:
    return "".join(text.split())


def forks(sample: Sample, conversation: Conversation) -> Iterator[Fork]:
    text, start = sample.text, answer_start(sample) or 0
    calls = calls_in(sample, conversation)
    if not (calls and calls[-1].is_whole and sample.finish_reason == "stop"):
        return
    onward = {squeezed(text[calls[-1].end :]) + END}
    if calls[1:]:
        onward.add(squeezed(text[calls[0].end : calls[1].name_at]))
    elif conversation.parallel_tool_calls is not False and not conversation.named_tool:
        onward.update(_to_a_second_call(text, calls[0], start))
    for call in calls:
        yield from _of_a_call(text, call, conversation.schemas.get(call.name) or {}, onward)


def _to_a_second_call(text: str, call: WrittenCall, start: int) -> Iterator[str]:
    """As the first one's markup suggests: in an array, in the same block, or in tags of its own."""
    head = squeezed(text[call.start : call.name_at])
    if text[call.end :].lstrip().startswith("]"):
        yield f",{head}"
        return
    if head.startswith("<"):
        yield head
    before, after = MARKUP.findall(text, start, call.start), MARKUP.findall(text, call.end)
    yield "".join([*after[:1], *before[-1:], head])


def _of_a_call(text: str, call: WrittenCall, schema: Any, onward: set[str]) -> Iterator[Fork]:
    opener, closer = map(squeezed, call.around_a_parameter or ("", ""))
    places = [call.head_end, *(value.end for value in call.values)]
    closing = squeezed(text[places[-1] : call.end]).removeprefix(closer * bool(call.values))
    leaving = [closing + way for way in onward]
    if not opener:  # the choices within JSON are its schema's
        yield Fork(places[-1], frozenset(leaving))
        return
    for count, place in enumerate(places):
        written = [value.key for value in call.values[:count]]
        may_leave = set(schema.get("required", ())) <= set(written)
        ways = [*leaving, *(opener + key for key in _later_keys(schema, written))] * may_leave
        yield Fork(place, frozenset(closer * bool(count) + way for way in ways))


def _later_keys(schema: Any, written: Sequence[str | None]) -> list[str]:
    """Some grammars keep to the schema's order."""
    keys = [*schema.get("properties", ())]
    return keys[max((at + 1 for at, key in enumerate(keys) if key in written), default=0) :]
