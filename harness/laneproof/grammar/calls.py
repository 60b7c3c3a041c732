"""Finding tool calls in a model's raw text, apart from any server's parser.

It reads a name with a JSON object (Hermes, Qwen, Llama, Granite, Mistral, DeepSeek, Kimi, gpt-oss)
and parameters in XML (MiniMax, Qwen3-Coder, GLM).
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from laneproof.definitions.conversation import Conversation
from laneproof.definitions.task import END_OF_THINKING, THINKING_TAG
from laneproof.records.attempt import Sample

_BARRED = r"<[|｜][^\s<>]+>|<[^\s<>]+[|｜]>"
OPENING = re.compile(
    r"<(?:[\w|｜]+:)?(?:tool|function)_calls?>|\[TOOL_CALLS\]"
    r"|<[|｜](?:tool[_▁]calls?(?:_section)?(?:[_▁]begin)?|python_tag)[|｜]>"
)
"""The tag after which a server expects calls."""
MARKUP = re.compile(
    rf"(?:<\|(?:channel|start)\|?>\w+|{OPENING.pattern}|</(?:[\w|｜]+:)?(?:tool|function)_calls?>"
    rf"|{THINKING_TAG.pattern}|{_BARRED})"
)

_NAME = r'(?P<name>[^\s"<>{}\[\]]+?)'
_BEFORE_JSON = [
    r'(?P<outer>\{\s*(?:"type":\s*"function",\s*)?)"name"\s*:\s*"(?P<name>[^"\n]*)"\s*,\s*'
    r'"(?:arguments|parameters)"\s*:\s*',
    rf"(?:functions\.|to=functions\.|<function=|(?<=\[TOOL_CALLS\])|(?<=call▁begin｜>)){_NAME}"
    rf"(?::\d+|>)?(?:\s|json|\[ARGS\]|{_BARRED})*",
]
_JSON_HEADS = [re.compile(rf"{head}(?=\{{)") for head in _BEFORE_JSON]
_JSON_TAIL = re.compile(r"\s*(?:\}|</function>)")


@dataclass(frozen=True)
class _Xml:
    head: str
    key: str
    after_value: str
    tail: str

    @property
    def around_a_parameter(self) -> tuple[str, str]:
        return self.key.partition("(")[0], self.after_value.removeprefix(r"\n?")


_XML = [
    _Xml(
        r'<invoke name="(?P<name>[^"\n]*)">',
        r'<parameter name="([^"\n]*)">',
        "</parameter>",
        "</invoke>",
    ),
    _Xml(
        rf"<function={_NAME}>(?!\s*\{{)",
        r"<parameter=([^>\n]*)>\n?",
        r"\n?</parameter>",
        "</function>",
    ),
    _Xml(
        rf"(?<=<tool_call>){_NAME}(?=\s*(?:<arg_key>|</tool_call>))",
        r"<arg_key>([^<]*)</arg_key>\s*<arg_value>",
        "</arg_value>",
        "(?=</tool_call>)",
    ),
]
_XML_HEADS = {re.compile(notation.head): notation for notation in _XML}


@dataclass(frozen=True)
class Value:
    key: str | None
    """None for all the arguments, as one JSON object."""
    start: int
    end: int
    key_at: int = 0


@dataclass(frozen=True)
class WrittenCall:
    name: str
    name_at: int
    start: int
    end: int
    values: list[Value]
    is_whole: bool
    """If not, it runs to the end of the text."""
    head_end: int
    around_a_parameter: tuple[str, str] | None
    """In XML: what comes before its key, and after its value."""


def answer_start(sample: Sample) -> int | None:
    """Past the thinking block. None if that was never closed."""
    if not (sample.thinking_open or THINKING_TAG.match(sample.text.lstrip())):
        return 0
    end = END_OF_THINKING.search(sample.text)
    return end.end() if end else None


def calls_in(sample: Sample, conversation: Conversation) -> list[WrittenCall]:
    """An answer to a request without tools has none, whatever it looks like."""
    return [*written_calls(sample.text, answer_start(sample) or 0)] if conversation.may_call else []


def written_calls(text: str, start: int = 0) -> Iterator[WrittenCall]:
    patterns = [*_JSON_HEADS, *_XML_HEADS]
    while heads := [found for pattern in patterns if (found := pattern.search(text, start))]:
        patterns = [found.re for found in heads]
        head = min(heads, key=lambda found: found.start())
        notation = _XML_HEADS.get(head.re)
        values, end = _xml(text, head.end(), notation) if notation else _json(text, head)
        start = len(text) if end is None else end
        places = head.start("name"), head.start(), start
        around = notation.around_a_parameter if notation else None
        yield WrittenCall(head["name"], *places, values, end is not None, head.end(), around)


def json_end(text: str, start: int) -> int | None:
    try:
        return json.JSONDecoder().raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def _json(text: str, head: re.Match[str]) -> tuple[list[Value], int | None]:
    end = json_end(text, head.end())
    values = [Value(None, head.end(), end or len(text))]
    if end and (tail := _JSON_TAIL.match(text, end)):
        return values, tail.end()
    return values, None if head.groupdict().get("outer") else end


def _xml(text: str, at: int, notation: _Xml) -> tuple[list[Value], int | None]:
    """A value may hold its own closing tag, so it ends only where the call can go on."""
    goes_on = rf"{notation.after_value}(?=\s*(?:{notation.key}|{notation.tail}))"
    values = []
    while key := re.compile(rf"\s*{notation.key}").match(text, at):
        end = re.compile(goes_on).search(text, key.end())
        end = end or re.compile(notation.after_value).search(text, key.end())
        values.append(Value(key[1], key.end(), end.start() if end else len(text), key.start(1)))
        at = end.end() if end else len(text)
    tail = re.compile(rf"\s*{notation.tail}").match(text, at)
    return values, tail.end() if tail else None
