"""Validators of tool calls. That a call is sound is checked without them."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import JsonValue

from laneproof import Failure, Output, validator
from laneproof.checks.validator import Call, Phrase
from laneproof.printable import quote


@validator
def calls_tool(
    output: Output,
    *,
    name: Phrase,
    arguments: dict[str, JsonValue] | None = None,
    exact: bool = False,
) -> Iterator[Failure]:
    """Some call is of this tool, with these arguments and, if `exact`, no others."""
    same = [call for call in output.tool_calls if call.name == name]
    if not same:
        yield Failure("wrong_tool", f"expected {quote(name)}, and {_made(output.tool_calls)}")
    elif not any(_fits(call.arguments, arguments or {}, exact) for call in same):
        yield _wrong_arguments(same[0], arguments or {})


@validator
def calls_no_tool(output: Output) -> Iterator[Failure]:
    """An answer in words."""
    if output.tool_calls:
        yield Failure("unwanted_call", f"expected no call, and {_made(output.tool_calls)}")


@validator
def calls_as_recorded(output: Output, *, arguments: bool = False) -> Iterator[Failure]:
    """The tools of the traffic's recorded answer, in any order, and perhaps its `arguments`."""
    if output.recorded is None:
        return
    wanted, made = output.recorded.tool_calls, [*output.tool_calls]
    if sorted(call.name for call in wanted) != sorted(call.name for call in made):
        code = "wrong_tool" if wanted else "unwanted_call"
        yield Failure(code, f"in the record {_made(wanted)}, and here {_made(made)}")
        return
    # The fullest first, or a bare one could take the only call that suits another.
    for own in sorted(wanted, key=lambda call: -len(call.text)) if arguments else ():
        same = [call for call in made if call.name == own.name]
        fitting = [call for call in same if _fits(call.arguments, own.arguments, exact=False)]
        if not fitting:
            yield _wrong_arguments(same[0], own.arguments)
        made.remove((fitting or same)[0])


def _fits(found: Any, wanted: Any, exact: bool) -> bool:
    if isinstance(wanted, dict) and isinstance(found, dict):
        has_keys = wanted.keys() == found.keys() if exact else wanted.keys() <= found.keys()
        return has_keys and all(_fits(found[key], own, exact) for key, own in wanted.items())
    if isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
        return all(_fits(a, b, exact) for a, b in zip(found, wanted, strict=True))
    return bool(found == wanted) and isinstance(found, bool) == isinstance(wanted, bool)


def _made(calls: Sequence[Call]) -> str:
    return f"it called {', '.join(quote(call.name) for call in calls) or 'nothing'}"


def _wrong_arguments(call: Call, wanted: object) -> Failure:
    expected = json.dumps(wanted, ensure_ascii=False)
    return Failure("wrong_arguments", f"{call.name} got {call.text[:200]}, not {expected[:200]}")
