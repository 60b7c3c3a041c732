"""The checks of an output that went through a server's parsers. None can be turned off.

A model can write a bad call, and that is its behaviour. A call that it wrote well, and that reached
the client otherwise, is the engine's failure.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from laneproof.checks.json_text import parse_strict, shown_path
from laneproof.definitions.conversation import Conversation, Table
from laneproof.definitions.task import END_OF_THINKING, THINKING_TAG
from laneproof.errors import suggestion
from laneproof.grammar.calls import MARKUP, OPENING, WrittenCall, answer_start, written_calls
from laneproof.grammar.match import schema_errors
from laneproof.printable import plural, quote
from laneproof.records.attempt import Sample
from laneproof.records.validation import Failure, FailureClass, Rejection
from laneproof.worker.tokens import LOOKS_SPECIAL
from laneproof.worker.wire import Parsed, ToolCall

_MOST_VIOLATIONS = 3
_TIDIED = re.compile(r" (?=[.,!?']|n't)")  # some tokenizers drop these spaces as they decode
_EDGE = rf"\A\s*(?:{LOOKS_SPECIAL.pattern})|(?:{LOOKS_SPECIAL.pattern})\s*\Z"
_DROPPABLE = re.compile(rf"({MARKUP.pattern}|{_EDGE}|\A\s*```json|```\s*\Z)")
_CLOSING = re.compile(r"</(?:[\w|｜]+:)?(?:tool|function)_calls?>")


def call_failures(sample: Sample) -> Iterator[Failure]:
    conversation, parsed = sample.prompt.conversation, sample.parsed
    if conversation is None or parsed is None:
        return
    is_cut = sample.finish_reason == "length"
    of_the_model = [] if is_cut else [*_of_the_calls(parsed, conversation)]
    yield from of_the_model
    if is_cut:  # which rejects it, and what a parser makes of half a call is its own affair
        if parsed.tool_calls or conversation.must_call:
            yield Failure("truncated", "the token budget ran out before the calls were whole")
        return
    of_the_parser = [*_against_the_raw_text(sample, parsed, conversation)] if sample.is_raw else []
    yield from of_the_parser
    is_sound = sample.is_raw and not (of_the_model or of_the_parser)
    for each in filter(None, [parsed, sample.reparsed]):
        yield from _of_the_envelope(each, conversation, "engine" if is_sound else "behaviour")
    if sample.reparsed and (said := _difference(parsed, sample.reparsed)):
        yield Failure("stream_differs", said, 0, "engine" if is_sound else "behaviour")


def value_of(call: ToolCall) -> Any:
    """Its arguments, or their text if that is not JSON."""
    try:
        return parse_strict(call.arguments)
    except Rejection:
        return call.arguments


def _of_the_calls(parsed: Parsed, conversation: Conversation) -> Iterator[Failure]:
    calls, named = parsed.tool_calls, conversation.named_tool
    for number, call in enumerate(calls, 1):
        which = f"call {number}, {quote(call.name)}"
        if call.name not in conversation.schemas:
            hint = suggestion(call.name, conversation.schemas)
            yield Failure("unknown_tool", f"{which}: there is no such tool{hint}")
        try:
            arguments = parse_strict(call.arguments)
        except Rejection as rejection:
            yield Failure("invalid_arguments", f"{which}: {rejection}")
            continue
        if not isinstance(arguments, dict):
            yield Failure("invalid_arguments", f"{which}: {quote(call.arguments)} is no object")
            continue
        errors = schema_errors(conversation.schemas.get(call.name, True), arguments)
        for error in islice(errors, _MOST_VIOLATIONS):
            where = shown_path(error.absolute_path)
            yield Failure("arguments_outside_schema", f"{which}: {where}: {error.message}")
    if conversation.must_call and not calls:
        yield Failure("tool_choice_ignored", "a call was required, and none was made")
    elif calls and conversation.tool_choice == "none":
        yield Failure("tool_choice_ignored", 'tool_choice was "none", and a call was made')
    elif named and any(call.name != named for call in calls):
        yield Failure("tool_choice_ignored", f"only {quote(named)} was to be called")
    elif conversation.parallel_tool_calls is False and calls[1:]:
        yield Failure("tool_choice_ignored", f"one call was allowed, and {len(calls)} were made")


def _of_the_envelope(
    parsed: Parsed, conversation: Conversation, class_: FailureClass
) -> Iterator[Failure]:
    how, calls = "streamed" if parsed.streamed else "whole", parsed.tool_calls
    # OpenAI's own API says "stop" after a named tool.
    if calls and parsed.finish_reason == "stop" and not conversation.named_tool:
        yield Failure("wrong_finish_reason", f'{how}, its calls end in "stop"', 0, class_)
    elif not calls and parsed.finish_reason == "tool_calls":
        yield Failure("wrong_finish_reason", f'{how}, it ends in "tool_calls" with none', 0, class_)
    earlier = {c["id"] for turn in conversation.messages for c in turn.get("tool_calls") or ()}
    for id_, count in Counter(call.id for call in calls).items():
        if not id_.strip():
            yield Failure("bad_call_id", f"{how}, a call has no id", 0, class_)
        elif count > 1:
            yield Failure(
                "bad_call_id", f"{how}, {count} calls have the id {quote(id_)}", 0, class_
            )
        elif id_ in earlier:
            yield Failure("bad_call_id", f"{how}, a call has an earlier turn's id, {quote(id_)}")


def _difference(one: Parsed, other: Parsed) -> str | None:
    streamed, whole = map(_parts, (one, other) if one.streamed else (other, one))
    for part, own in streamed.items():
        if own != whole[part]:
            a, b = _from_where_they_part(own, whole[part])
            return f"the same tokens gave the {part} {a} when streamed, and {b} when not"
    return None


def _parts(parsed: Parsed) -> dict[str, str]:
    calls = _canonical([[call.name, value_of(call)] for call in parsed.tool_calls])
    return {
        "calls": calls,
        "content": parsed.content.strip(),
        "reasoning": parsed.reasoning.strip(),
    }


def _from_where_they_part(a: str, b: str) -> tuple[str, str]:
    pairs = enumerate(zip(a, b, strict=False))
    at = max(next((i for i, (x, y) in pairs if x != y), min(len(a), len(b))) - 20, 0)
    return quote(a[at:]), quote(b[at:])


def _canonical(value: object) -> str:
    """Equal for equal JSON values, so that 1 is 1.0 and is not true."""
    whole = json.loads(json.dumps(value), parse_float=_number)
    return json.dumps(whole, sort_keys=True, ensure_ascii=False)


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


def _against_the_raw_text(
    sample: Sample, parsed: Parsed, conversation: Conversation
) -> Iterator[Failure]:
    text, start = sample.text, answer_start(sample)
    for stop in sample.stop:
        text = text.removesuffix(stop)
    may_call = conversation.tools and (start is not None or parsed.tool_calls)
    written = [*written_calls(text, start or 0)] if may_call else []
    unparsed = [c for c in written if text[c.start : c.end].strip() in parsed.content]
    written = [call for call in written if call not in unparsed]
    if any(call.name in conversation.schemas for call in unparsed):
        yield Failure(
            "unparsed_call", f"a call of {quote(unparsed[0].name)} is left in the content"
        )
    if len(written) == len(parsed.tool_calls):
        for number, pair in enumerate(zip(written, parsed.tool_calls, strict=True), 1):
            if said := _alteration(text, *pair, conversation):
                yield Failure("call_altered", f"call {number}: {said}", 0, "engine")
    elif written and conversation.tool_choice != "none":
        yield from _miscounted(text, written, parsed, conversation)
    if written or not parsed.tool_calls:  # or else they are in a notation that is not known
        yield from _of_the_text(text, start, written, parsed)
    else:
        yield from _invented(text, parsed)


def _miscounted(
    text: str, written: list[WrittenCall], parsed: Parsed, conversation: Conversation
) -> Iterator[Failure]:
    given, first = len(parsed.tool_calls), OPENING.search(text, 0, written[0].start)
    if conversation.parallel_tool_calls is False and given == 1:
        return
    rest = _without(text, written)[first.start() :] if first else ""
    is_well_written = (
        first is not None
        and all(call.is_whole and call.name in conversation.schemas for call in written)
        and not re.search(r"\w", MARKUP.sub("", rest))
        and len(_CLOSING.findall(rest)) == len(re.findall(r"<[\w:]+>", rest))
    )
    code = "call_lost" if given < len(written) else "call_altered"
    said = f"the model wrote {plural(len(written), 'call')}, and the server gave {given}"
    yield Failure(code, said, 0, "engine" if is_well_written else "behaviour")


def _without(text: str, calls: list[WrittenCall]) -> str:
    """With a tag in the place of each call, and without the list that may hold them."""
    for call in reversed(calls):
        before, after = text[: call.start].rstrip(" \n[,"), text[call.end :].lstrip(" \n],")
        text = f"{before}<|call|>{after}"
    return text


def _alteration(
    text: str, written: WrittenCall, call: ToolCall, conversation: Conversation
) -> str | None:
    """A parser may mend what a model wrote badly, so only what was right is held against it."""
    schema, given = conversation.schemas.get(written.name), value_of(call)
    if schema is None or not written.is_whole:
        return None
    if call.name != written.name:
        return f"the model called {quote(written.name)}, and the server gave {quote(call.name)}"
    readings = [_meant(text, written, schema, given, as_json) for as_json in (False, True)]
    right = [
        own for own in readings if isinstance(own, dict) and not any(schema_errors(schema, own))
    ]
    got, *meant = (_TIDIED.sub("", _canonical(each)) for each in (given, *right))
    if not meant or got in meant:
        return None
    return "the model wrote {}, and the server gave {}".format(
        *_from_where_they_part(meant[0], got)
    )


def _meant(text: str, call: WrittenCall, schema: Table, given: object, as_json: bool) -> object:
    """XML has no types. Where a schema leaves one open, a string of the server's may be right."""
    meant: Table = {}
    for value in call.values:
        written = text[value.start : value.end]
        read = value_of(ToolCall("", written))
        if value.key is None or value.key in meant:
            return None if meant else read
        own = schema.get("properties", {}).get(value.key)
        kind = own.get("type") if isinstance(own, dict) else None
        theirs = given.get(value.key) if isinstance(given, dict) else None
        is_open = not (as_json or isinstance(kind, str))
        if kind == "string" or (is_open and isinstance(theirs, str)):
            read = written
        elif read == written and not isinstance(theirs, str | None):
            read = theirs  # such as Python's True, which is no JSON
        meant[value.key] = read
    return meant


def _of_the_text(
    text: str, start: int | None, calls: list[WrittenCall], parsed: Parsed
) -> Iterator[Failure]:
    text, reasoning, content = _without(text, calls), parsed.reasoning, parsed.content
    if not reasoning and start and (end := END_OF_THINKING.search(content)):
        reasoning, content = content[: end.start()], content[end.end() :]  # it has no such parser
    parts = [("reasoning", text[:start], reasoning), ("content", text[start:], content)]
    # Around other markup than thinking's, parsers differ in what they mean to keep.
    is_plain = not MARKUP.search(THINKING_TAG.sub("", text)) and "\ufffd" not in text
    for part, raw, given in parts if start else [("text", text, reasoning + content)]:
        if said := _unmatched(_TIDIED.sub("", raw), _TIDIED.sub("", given)):
            message = f"in the {part}, {said}"
            yield Failure("text_altered", message, 0, "engine" if is_plain else "behaviour")


def _unmatched(raw: str, given: str) -> str | None:
    """Markup may be dropped, with the white space around it. All else must be there, in order."""
    given = given.lstrip()
    if (added := THINKING_TAG.match(given)) and not raw.lstrip().startswith(added[0]):
        given = given[added.end() :]  # the template's, which some parsers put back
    for number, piece in enumerate(map(str.strip, _DROPPABLE.split(raw))):
        given = given.lstrip()
        if number % 2 == 0 and not given.startswith(piece):
            return "the model wrote {}, and the server gave {}".format(
                *_from_where_they_part(piece, given)
            )
        given = given.removeprefix(piece)
    return f"the server added {quote(given.strip())}" if given.strip() else None


def _invented(text: str, parsed: Parsed) -> Iterator[Failure]:
    for number, call in enumerate(parsed.tool_calls, 1):
        plain = re.sub(r"\\(?:u....|.)|true|false|null", " ", call.arguments)
        if words := [word for word in re.findall("[A-Za-z]+", plain) if word not in text]:
            yield Failure("call_altered", f"call {number}: the model never wrote {quote(words[0])}")
