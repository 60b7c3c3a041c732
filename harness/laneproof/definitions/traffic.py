"""Reading a file of chat requests, and drawing a task's cases from it.

It takes OpenAI's request bodies, batch files and fine-tuning files, and ShareGPT. Every request is
checked, and only those that may be in the sample are held.
"""

import heapq
import itertools
import json
import random
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from laneproof.definitions.base import parse
from laneproof.definitions.conversation import (
    ChatRequest,
    Conversation,
    Table,
    Traffic,
    checked_turns,
    content_of,
)
from laneproof.definitions.files import near_miss, parse_json, shown
from laneproof.definitions.json_stream import values_in
from laneproof.definitions.task import Case, Sampling, Task
from laneproof.errors import NO_TRAFFIC, DefinitionError, suggestion
from laneproof.printable import plural, quote

SUFFIXES = (".jsonl", ".ndjson", ".json")
SAMPLE = 400
"""Enough for the paired test of pass rates."""
BUDGET = 4096
"""Of a request that gives none."""

_MOST_PROBLEMS, _LINES_NAMED, _MOST_IGNORED = 8, 3, 16
_SAMPLING = Sampling.model_fields.keys() - {"seed"}
_BUDGETS = ("max_completion_tokens", "max_tokens")
_READ = {*Conversation.model_fields, *_SAMPLING, *_BUDGETS, "stop"}
_IDLE = """model stream stream_options seed n user metadata store id custom_id method url logprobs
    top_logprobs service_tier prompt_cache_key safety_identifier""".split()  # noqa: SIM905
# With any of these, the request that is audited would not be the one that was made.
_STEERING = """presence_penalty frequency_penalty logit_bias bad_words min_tokens ignore_eos grammar
    structured_outputs guided_json guided_regex guided_choice guided_grammar functions
    continue_final_message""".split()  # noqa: SIM905
_SHAREGPT_ROLES = {
    **dict.fromkeys(["gpt", "chatgpt", "bard", "bing", "model", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "function_response"], "tool"),
    "human": "user",
}


class _Skipped(Exception):
    """A sound request that cannot be run."""


def read_traffic(path: Path, size: int, columns: frozenset[str]) -> tuple[Traffic, list[Case]]:
    """`columns` are the fields of a line that a task's validators take as a case's values."""
    if not path.exists():
        said = f"there is no traffic file {shown(path)}{near_miss(path)}"
        raise DefinitionError(said, code=NO_TRAFFIC)
    stat = path.stat()
    return _read(path, size, columns, (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size))


@lru_cache(maxsize=4)  # a command resolves its tasks several times
def _read(path: Path, size: int, columns: frozenset[str], _: object) -> tuple[Traffic, list[Case]]:
    sample = _Sample(size)
    skipped: dict[str, list[int]] = {}
    ignored: set[str] = set()
    problems, number, name = [], 0, shown(path)

    def skip(reason: _Skipped, line: int) -> None:
        count, *lines = skipped.get(str(reason), [0])
        skipped[str(reason)] = [count + 1, *[*lines, line][:_LINES_NAMED]]

    for number, (line, text, value) in enumerate(values_in(path), 1):
        try:
            body = _body(value)
            sample.offer(_kind(_request(body, f"{name}, line {line}")), number, line, text)
            ignored |= body.keys() - _READ if len(ignored) < 1000 else set()
        except _Skipped as reason:
            skip(reason, line)
        except (ValueError, DefinitionError) as error:
            named = isinstance(error, DefinitionError)
            problems.append(str(error) if named else f"{name}, line {line}: {error}")
            if len(problems) == _MOST_PROBLEMS:
                break
    if problems:
        raise DefinitionError("\n".join(problems))
    cases = []
    for _, own, line, text in sample.drawn():
        try:
            cases.append(_case(own, text, columns, f"{name}, line {line}"))
        except _Skipped as reason:
            skip(reason, line)
    unsent = sorted(ignored - {*_IDLE, *_STEERING, *columns})[:_MOST_IGNORED]
    traffic = Traffic(file=path.name, requests=number, skipped=skipped, ignored=unsent)
    if not cases:
        causes = "; ".join(_skips(traffic)) or "it is empty"
        raise DefinitionError(f"{shown(path)}: has no request that can be run: {causes}")
    return traffic, cases


def about_traffic(
    task: Task, unfit: Mapping[str, str], *, of_the_file: bool = True
) -> Iterator[str]:
    """What of a file is not covered. `unfit` are the cases that a lane could not be asked."""
    if task.traffic and of_the_file:
        yield from _skips(task.traffic)
        if (taken := len(task.cases)) < task.traffic.requests:
            yield f"{taken - len(unfit)} of the file's {task.traffic.requests:,} requests are run"
        if task.traffic.ignored:
            yield f"these fields are not sent: {', '.join(map(quote, task.traffic.ignored))}"
    for reason in dict.fromkeys(unfit.values()):
        own = sorted(int(case) for case, cause in unfit.items() if cause == reason)
        listed = ", ".join(map(str, own[:_LINES_NAMED])) + ", ..." * (len(own) > _LINES_NAMED)
        yield f"{plural(len(own), 'request')} skipped for {reason} (case {listed})"


def _skips(traffic: Traffic) -> Iterator[str]:
    for reason, (count, *lines) in traffic.skipped.items():
        listed = ", ".join(map(str, lines)) + ", ..." * (count > len(lines))
        yield f"{plural(count, 'request')} skipped for {reason} (line {listed})"


def _case(number: int, text: str, columns: frozenset[str], place: str) -> Case:
    """Read strictly this time, for it will be stored."""
    if escaped := re.search("[\udc80-\udcff]", text):
        byte = ord(escaped[0]) - 0xDC00
        raise DefinitionError(f"{place}: byte 0x{byte:02x} is not UTF-8; save the file as UTF-8")
    value = parse_json(text, place)
    request, given = _request(_body(value), place), _body(value) | value
    for problem in request.conversation.unusable_schemas():
        raise _Skipped(f"a schema that cannot be checked, of {problem}")
    if missing := sorted(columns - given.keys()):
        hint = suggestion(missing[0], given)
        raise DefinitionError(f"{place}: a validator needs its field {quote(missing[0])}{hint}")
    return Case(
        id=str(number), values={key: given[key] for key in sorted(columns)}, request=request
    )


def _body(value: Any) -> Table:
    """The request within a line."""
    if isinstance(value, ValueError):
        raise value
    if not isinstance(value, dict):
        raise ValueError("a request is a JSON object")
    if "chat" not in str(value.get("url", "chat")) and "body" in value:
        raise _Skipped("another endpoint than chat")
    for wrapper in ("body", "request"):
        if isinstance(value.get(wrapper), dict):
            return _body(value[wrapper])
    if isinstance(extra := value.get("extra_body"), dict):  # as a client library is called
        value = {key: own for key, own in value.items() if key != "extra_body"} | extra
    if "conversations" in value and "messages" not in value:
        return _from_sharegpt(value)
    if "messages" not in value:
        near = suggestion("messages", value).replace("did you mean", "is it")
        raise ValueError(f'it has no "messages", "conversations" or "body"{near}')
    return dict(value)


def _from_sharegpt(value: Table) -> Table:
    body = dict(value)
    turns, system = body.pop("conversations"), body.pop("system", None)
    if not (isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns)):
        raise ValueError("conversations: should be a list of turns")
    if any(body.get(key) for key in ("image", "images", "audio", "audios", "video", "videos")):
        raise _Skipped("images or audio")
    messages: list[Table] = [{"role": "system", "content": system}] if system else []
    for turn in turns:
        who, said = str(turn.get("from", turn.get("role"))), turn.get("value", turn.get("content"))
        message = {"role": _SHAREGPT_ROLES.get(who, who), "content": said}
        if who == "function_call":
            calls = _nested(said, "a function_call")
            functions = calls if isinstance(calls, list) else [calls]
            message |= {"content": None, "tool_calls": [{"function": own} for own in functions]}
        messages.append(message)
    return body | {"messages": messages}


def _nested(value: object, what: str) -> Any:
    """Data sets keep some JSON as a string."""
    try:
        return json.loads(value or "null") if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"{what} is not valid JSON: {error}") from None


def _request(body: Table, place: str) -> ChatRequest:
    given = {key: value for key, value in body.items() if value is not None}
    for key in given.keys() & {"top_k", *_BUDGETS}:  # a data frame writes 64 as 64.0
        is_whole = isinstance(given[key], float) and given[key].is_integer()
        given[key] = int(given[key]) if is_whole else given[key]
    turns = given.get("messages")
    if not (turns and isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns)):
        raise ValueError("messages: should be a list of turns")
    given["tools"] = _nested(given.get("tools"), "tools") or []
    _skip_what_cannot_run(given)
    answer = None
    while turns and turns[-1].get("role") == "assistant":
        *turns, answer = turns
    if not any(turn.get("role") != "system" for turn in turns) and answer:
        raise _Skipped("having no turn to answer")
    asked = {key: given[key] for key in Conversation.model_fields if key in given}
    sampling = {key: given[key] for key in sorted(_SAMPLING) if key in given}
    parse(Sampling, sampling, place)
    budget, stop = next((given[key] for key in _BUDGETS if key in given), -1), given.get("stop", [])
    request = {
        "conversation": parse(Conversation, asked | {"messages": turns}, place),
        "sampling": sampling,
        "max_tokens": None if budget == -1 else budget,  # which is llama.cpp's way to give none
        "stop": [stop] if isinstance(stop, str) else stop,
        "answer": answer and checked_turns([answer])[0],
    }
    return parse(ChatRequest, request, place)


def _skip_what_cannot_run(body: Table) -> None:
    if steering := next((key for key in _STEERING if body.get(key)), None):
        raise _Skipped(f"{steering}, which cannot be audited")
    tools = body["tools"] if isinstance(body["tools"], list) else ()
    if any(isinstance(t, dict) and t.get("type", "function") != "function" for t in tools):
        raise _Skipped("a tool that is not a function")
    for turn in body["messages"]:
        if turn.get("role") == "function" or turn.get("function_call"):
            raise _Skipped("the older form of function calls")
        parts = turn["content"] if isinstance(turn.get("content"), list) else ()
        if any(isinstance(p, dict) and p.get("type", "text") != "text" for p in parts):
            raise _Skipped("images, audio or other content than text")


def _kind(request: ChatRequest) -> tuple[object, ...]:
    own = request.conversation
    length = sum(len(content_of(turn)) for turn in own.messages)
    return (
        length.bit_length(),
        len(own.tools).bit_length(),
        own.tool_choice if own.named_tool is None else "named",
        own.response_format and own.response_format["type"],
        own.messages[-1]["role"],
        request.sampling.get("temperature") == 0,
    )


_Drawn = tuple[float, int, int, str]
"""A request's lot, its number, its line and its text."""


class _Sample:
    """The request of each kind with the highest lot, and then the highest of any."""

    def __init__(self, size: int) -> None:
        self._size, self._lots, self._offered = size, random.Random(0), 0
        self._of_each: dict[object, _Drawn] = {}
        self._highest: list[_Drawn] = []

    def offer(self, kind: object, number: int, line: int, text: str) -> None:
        request = self._lots.random(), number, line, text
        self._offered += 1
        self._of_each[kind] = max(request, self._of_each.get(kind, request))
        heapq.heappush(self._highest, request)
        if len(self._highest) > self._size:
            heapq.heappop(self._highest)

    def drawn(self) -> list[_Drawn]:
        """All in their order, or some in an order of which any beginning is a sample too."""
        if self._offered <= self._size:
            return sorted(self._highest, key=lambda request: request[1])
        each = (sorted(own, reverse=True) for own in (self._of_each.values(), self._highest))
        drawn = [*dict.fromkeys(itertools.chain(*each))][: self._size]
        self._lots.shuffle(drawn)
        return drawn
