"""A conversation with its tools, in the shape of an OpenAI chat request and with its keys in order.

Nothing in it is rewritten, but that what a server insists on and people leave out is supplied.
"""

import contextlib
import json
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Annotated, Any, Self

from pydantic import (
    ConfigDict,
    Field,
    PositiveInt,
    computed_field,
    field_validator,
    model_validator,
)

from laneproof.definitions.base import Definition
from laneproof.definitions.grammar import Grammar
from laneproof.definitions.grammar_problems import schema_problem
from laneproof.errors import suggestion
from laneproof.hashing import sha256_text
from laneproof.printable import quote

Table = dict[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool")
_CHOICES = ("auto", "none", "required")
_REASONING_KEYS = ("reasoning", "reasoning_content")


class Conversation(Definition):
    model_config = ConfigDict(extra="ignore")  # a stored hash is recomputed, not read

    messages: list[Table]
    tools: list[Table] = []
    tool_choice: str | Table | None = None
    parallel_tool_calls: bool | None = None
    response_format: Table | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: Table | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sha256(self) -> str:
        """Unlike other hashes it depends on the order of keys, as a template's text does."""
        return sha256_text(json.dumps(self.body()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Conversation) and self.sha256 == other.sha256

    def __hash__(self) -> int:
        return hash(self.sha256)

    def body(self) -> Table:
        """The fields of a request."""
        given = {name: getattr(self, name) for name in type(self).model_fields}
        return {name: value for name, value in given.items() if value not in (None, [])}

    def aliased_messages(self) -> list[Table]:
        """With a turn's reasoning under both its names, for engines differ in which they read."""
        return [
            turn | dict.fromkeys(_REASONING_KEYS, own) if (own := reasoning_of(turn)) else turn
            for turn in self.messages
        ]

    def template_arguments(self) -> Table:
        """What a server would hand to a template beside the messages."""
        own = {"tools": self.tools, "reasoning_effort": self.reasoning_effort}
        return {k: v for k, v in own.items() if v} | (self.chat_template_kwargs or {})

    @cached_property
    def schemas(self) -> dict[str, Table]:
        """Of each tool's arguments, by its name."""
        functions = (tool["function"] for tool in self.tools)
        return {each["name"]: each.get("parameters") or {"type": "object"} for each in functions}

    @property
    def named_tool(self) -> str | None:
        choice = self.tool_choice
        return str(choice["function"]["name"]) if isinstance(choice, dict) else None

    @property
    def may_call(self) -> bool:
        return bool(self.tools) and self.tool_choice != "none"

    @property
    def must_call(self) -> bool:
        return self.tool_choice == "required" or self.named_tool is not None

    @property
    def grammar(self) -> Grammar | None:
        """What `response_format` asks of the answer."""
        schema = _schema_of(self.response_format)
        if schema is None:
            return None
        return Grammar(name="response_format", kind="json_schema", text=json.dumps(schema))

    def text(self) -> str:
        """All that the model is shown, and so may copy."""
        parts = [json.dumps(self.tools, ensure_ascii=False)] if self.tools else []
        for turn in self.messages:
            parts += [reasoning_of(turn), content_of(turn)]
            parts += (call["function"]["arguments"] for call in turn.get("tool_calls") or ())
        return "\n\n".join(filter(None, parts))

    def with_messages(self, messages: list[Table]) -> Self:
        return self.model_copy(update={"messages": messages})

    def prefaced(self, text: str) -> Self:
        """With `text` at the very start, where it keeps the rest out of a prefix cache."""
        first, *rest = self.messages
        return self.with_messages([{**first, "content": text + content_of(first)}, *rest])

    @field_validator("messages")
    @classmethod
    def _a_prompt(cls, messages: list[Table]) -> list[Table]:
        if not messages or messages[-1].get("role") == "assistant":
            raise ValueError("they must end with a turn that the assistant is to answer")
        return checked_turns(messages)

    @field_validator("tools")
    @classmethod
    def _functions(cls, tools: list[Table]) -> list[Table]:
        tools = [t if "function" in t else {"type": "function", "function": t} for t in tools]
        for number, tool in enumerate(tools, 1):
            if not _name_in(tool):
                raise ValueError(f"tool {number} is not a function with a name")
            if not isinstance(tool["function"].get("parameters") or {}, dict):
                raise ValueError(f"the parameters of {quote(_name_in(tool))} are not a schema")
        return [tool if "type" in tool else {"type": "function", **tool} for tool in tools]

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        choice = self.tool_choice
        if isinstance(choice, dict) and _name_in(choice) not in self.schemas:
            raise ValueError("tool_choice: it names none of the tools")
        if isinstance(choice, str) and choice not in _CHOICES:
            raise ValueError(f"tool_choice: {quote(choice)}{suggestion(choice, _CHOICES)}")
        if choice == "required" and not self.tools:
            raise ValueError("tool_choice: a call is required, and there are no tools")
        _schema_of(self.response_format)
        return self

    def unusable_schemas(self) -> Iterator[str]:
        schemas = {f"tool {quote(name)}": json.dumps(own) for name, own in self.schemas.items()}
        schemas |= {"response_format": self.grammar.text} if self.grammar else {}
        return (f"{what}: {said}" for what, text in schemas.items() if (said := _problem(text)))


class ChatRequest(Definition):
    """One request of a traffic file. Where it says nothing, its task decides."""

    conversation: Conversation
    sampling: dict[str, int | float] = {}
    max_tokens: PositiveInt | None = None
    stop: list[Annotated[str, Field(min_length=1)]] = []
    answer: Table | None = None
    """The assistant's turn that the file recorded after it."""


class Traffic(Definition):
    """The file from which a task's cases were drawn."""

    file: str
    requests: int
    skipped: dict[str, list[int]] = {}
    """By reason: how many requests, and then the lines of the first few."""
    ignored: list[str] = []
    """Fields of its requests that are not sent."""


def content_of(turn: Table) -> str:
    content = turn.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def reasoning_of(turn: Table) -> str:
    return next((own for key in _REASONING_KEYS if isinstance(own := turn.get(key), str)), "")


def for_a_template(turn: Table) -> Table:
    """As a server hands it on: its content in one piece, and its calls' arguments parsed."""
    calls = []
    for call in turn.get("tool_calls") or ():
        function = dict(call["function"])
        with contextlib.suppress(ValueError):
            function["arguments"] = json.loads(function["arguments"])
        calls.append({**call, "function": function})
    return turn | {"content": content_of(turn)} | ({"tool_calls": calls} if calls else {})


def checked_turns(messages: list[Table]) -> list[Table]:
    """With arguments as text, and an id on each call and result."""
    turns: list[Table] = []
    unanswered: list[str] = []
    for number, turn in enumerate(messages, 1):
        role, calls = turn.get("role"), turn.get("tool_calls")
        if role not in ROLES:
            hint = suggestion(str(role).lower(), ROLES)
            raise ValueError(f"turn {number} has the unknown role {quote(str(role))}{hint}")
        if not _is_text(turn.get("content")) or (turn.get("content") is None and role in ROLES[:3]):
            raise ValueError(f"the content of turn {number} is not text")
        if calls:
            if not (isinstance(calls, list) and all(map(_name_in, calls))):
                raise ValueError(f"a call of turn {number} has no function with a name")
            calls = [_whole(call, f"c{number:05}{n:03}") for n, call in enumerate(calls)]
            turn, unanswered = {**turn, "tool_calls": calls}, [call["id"] for call in calls]
        elif role == "tool" and unanswered:
            turn = {**turn, "tool_call_id": turn.get("tool_call_id") or unanswered[0]}
            unanswered = [each for each in unanswered if each != turn["tool_call_id"]]
        turns.append(turn)
    return turns


def _is_text(content: object) -> bool:
    if isinstance(content, list):
        return all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content)
    return content is None or isinstance(content, str)


def _name_in(table: object) -> str:
    function = table.get("function") if isinstance(table, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    return name if isinstance(name, str) else ""


def _whole(call: Table, id_: str) -> Table:
    arguments = call["function"].get("arguments") or {}
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    function = {**call["function"], "arguments": arguments}
    return {**call, "id": call.get("id") or id_, "type": "function", "function": function}


def _schema_of(response_format: Table | None) -> object:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    raise ValueError(
        'response_format: its type is "text", "json_object", or "json_schema" with a '
        "json_schema.schema"
    )


@lru_cache(maxsize=1024)
def _problem(schema: str) -> str | None:
    return schema_problem(json.loads(schema))
