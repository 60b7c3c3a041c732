"""What the grammar back ends have in common: llguidance, xgrammar, outlines and llama.cpp.

They differ in the keywords that they enforce, in the order of an object's keys, in whether it may
have undeclared ones, in what lies past ASCII, and in whether rules have a lexer. A lane can be
blamed only for what all of them would have done alike.
"""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.task import END_OF_THINKING, THINKING_TAG
from laneproof.grammar.match import mismatch, subschemas
from laneproof.grammar.notations import rules_of
from laneproof.grammar.rules import Reference
from laneproof.grammar.syntax import Chars, Choice, Concat, Node, Repeat
from laneproof.records.attempt import Sample
from laneproof.worker.wire import GrammarKind

_LENGTHS = {"minLength", "maxLength"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_STRUCTURE = {"$schema", "$id", "id", "$anchor", "$defs", "definitions"}
# A back end takes the first of these that it finds, and may ignore all beside it.
_DECISIVE = ("$ref", "const", "enum", "anyOf")
_ENFORCED = {
    *("type", "properties", "required", "additionalProperties", "patternProperties"),
    *("items", "prefixItems", "minItems", "maxItems", "pattern"),
    *_STRUCTURE,
    *_LENGTHS,
    *_BOUNDS,
}
_UNESCAPED, _UNESCAPED_ASCII = r'^[^"\\\x00-\x1f]*$', r"^[ !#-\[\]-~]*$"
_ASCII_CLASSES = {r"\w": "[[:word:]]", r"\d": "[[:digit:]]", r"\s": "[[:space:]]"}
_ESCAPE_OR_NEGATED_CLASS = re.compile(r"\\.|\[\^\]?(?:\\.|[^\]\\])*\]", re.DOTALL)


def grammar_start(grammar: Grammar, sample: Sample) -> int | None:
    """Where in the text the grammar took hold. None if the model was still thinking at the end.

    With a reasoning parser, an engine applies a grammar only after the thinking block.
    """
    text = sample.text

    def fits(start: int) -> bool:
        wrong = mismatch(grammar, text[start:])
        return wrong is None or wrong.unfinished

    if not sample.may_think:
        return 0
    if end := END_OF_THINKING.search(text):
        starts = [end.start() + len(end[0].rstrip()), end.end(), 0]
        return next(filter(fits, starts), starts[0])
    is_thinking = sample.thinking_open or THINKING_TAG.match(text.lstrip())
    return None if is_thinking and not fits(0) else 0


@lru_cache(32)
def enforced(grammar: Grammar) -> Grammar:
    """The grammar without the keywords that some back end drops, such as `uniqueItems`."""
    if grammar.kind != "json_schema":
        return grammar
    schema = json.loads(grammar.text)
    for part in [*subschemas(schema)]:
        _relax(part)
    return grammar.model_copy(update={"text": json.dumps(schema)})


def _relax(part: dict[str, Any]) -> None:
    if "oneOf" in part:
        part["anyOf"] = part.pop("oneOf")
    if len(part.get("allOf", ())) == 1:
        part.setdefault("anyOf", part["allOf"])
    decisive = next((key for key in _DECISIVE if key in part), None)
    kept = {decisive, *_STRUCTURE} if decisive else set(_ENFORCED)
    if "pattern" in part or "format" in part:
        kept -= _LENGTHS
    if "format" in part or not re.fullmatch(r"\^.*\$", str(part.get("pattern"))):
        kept.discard("pattern")
    if part.get("type") != "integer":
        kept -= _BOUNDS
    for key in part.keys() - kept:
        del part[key]
    if isinstance(part.get("required"), list):
        part["required"] = [key for key in part["required"] if key in part.get("properties", ())]


@dataclass(frozen=True)
class Reading:
    """One way in which a back end may read a grammar."""

    kind: GrammarKind
    source: str
    closed: bool = True
    """An object has no keys but those that its schema declares, unless that says otherwise."""


def readings(
    grammar: Grammar, backend: str | None, objects: Sequence[Sequence[str]]
) -> Iterator[Reading]:
    """Narrowest first. So the first that fits an output allows only what its back end does.

    `objects` has the keys of each of the output's objects, in the order that it wrote them.
    """
    if grammar.kind == "regex":
        in_ascii = _ESCAPE_OR_NEGATED_CLASS.sub(
            lambda found: _ASCII_CLASSES.get(found[0], found[0]), grammar.text
        )
        yield from (Reading("regex", text) for text in dict.fromkeys([in_ascii, grammar.text]))
        return
    if grammar.has_rules:
        takes_any_derivation = backend == "gbnf" or (backend, grammar.kind) == ("xgrammar", "gbnf")
        if not takes_any_derivation:
            yield Reading(grammar.kind, grammar.text)
        yield Reading("lark", _without_lexer(grammar))
        return
    either = (True, False)
    for text, closed, is_usual, narrow in itertools.product(
        dict.fromkeys([grammar.text, enforced(grammar).text]), either, either, either
    ):
        schema = json.loads(text)
        for part in [*subschemas(schema)]:
            if narrow:
                _narrow_strings(part)
            if "properties" in part:
                if closed and "patternProperties" not in part:
                    part.setdefault("additionalProperties", False)
                _put_first(part, _first_keys(part, backend) if is_usual else _seen(part, objects))
        yield Reading("json_schema", json.dumps(schema), closed)


@lru_cache(16)
def _without_lexer(grammar: Grammar) -> str:
    """Lark whose terminals are single characters, so that llguidance's greed loses no match."""
    rules = rules_of(grammar)
    names = {name: f"n{number}" for number, name in enumerate(rules.bodies)}

    def written(node: Node) -> str:
        match node:
            case Reference(_, name):
                return names[name]
            case Chars(ranges):
                return "/[" + "".join(rf"\x{{{a:x}}}-\x{{{b:x}}}" for a, b in ranges) + "]/"
            case Concat(parts):
                return " ".join(map(written, parts)) or '""'
            case Choice(options):
                return f"({' | '.join(map(written, options))})"
            case Repeat(body, least, most):
                return f"({written(body)}){{{least},{most or ''}}}"

    lines = (f"{names[name]}: {written(body)}" for name, body in rules.bodies.items())
    return "\n".join([f"start: {names[rules.start]}", *lines])


def _narrow_strings(part: dict[str, Any]) -> None:
    """Only in a plain string does every back end allow escapes, and all of Unicode."""
    if part.keys() & {"pattern", "format", *_LENGTHS}:
        pattern = _UNESCAPED_ASCII if part.keys() & {"pattern", "format"} else _UNESCAPED
        part["allOf"] = [*part.get("allOf", ()), {"pattern": pattern}]


def _first_keys(part: dict[str, Any], backend: str | None) -> list[str]:
    """llama.cpp writes the required keys first. The others keep to the schema's order."""
    required = part.get("required", ()) if backend == "gbnf" else ()
    return [key for key in part["properties"] if key in required]


def _seen(part: dict[str, Any], objects: Sequence[Sequence[str]]) -> list[str]:
    """The order of the object that has most of these keys, and then of the others."""
    declared = part["properties"].keys()
    fullest_first = sorted(objects, key=lambda keys: -len(declared & set(keys)))
    return [key for keys in fullest_first for key in keys if key in declared]


def _put_first(part: dict[str, Any], keys: list[str]) -> None:
    part["properties"] = {key: part["properties"][key] for key in keys} | part["properties"]
