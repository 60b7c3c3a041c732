"""Checking CSS: its statements, selectors and declarations.

A browser drops what it cannot read; here that is a failure.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Literal

import tinycss2
from tinycss2.nth import parse_nth

from laneproof.checks.web import words as known
from laneproof.checks.web.css_values import Token, first_mismatch, significant
from laneproof.printable import quote
from laneproof.records.validation import Failure

MAX_DEPTH = 50

# What a block holds: rules alone, declarations and nested rules, keyframes, or descriptors.
_Holds = Literal["rules", "declarations", "keyframes", "descriptors"]

_GROUPS = {"media", "supports", "container", "layer", "starting-style", "document"}
_WITHOUT_BLOCK = {"charset", "import", "namespace", "custom-media", "custom-selector"}
_OF_THEIR_OWN_KIND = {"font-feature-values", "function", "mixin"}
_TAKE_SELECTORS = {"is", "not", "where", "has", "host", "slotted"}
_COMBINATORS = (">", "+", "~")
# Of the tokens within the brackets, each spelled as its type, or as itself if it is a mark.
_ATTRIBUTE = re.compile(r"(?:(?:ident |\* )?\| )?ident(?: [~|^$*]?= (?:ident|string)(?: ident)?)?")
_VENDOR = re.compile(r"^-[a-z]+-")

_COLOUR = re.compile(r"[0-9a-fA-F]{3,4}|[0-9a-fA-F]{6}|[0-9a-fA-F]{8}")
# A vendor's name, the author's own, or the one keyword with a sign.
_PREFIXED = re.compile(r"-[a-z]*-|-infinity$")
_SUBSTITUTED = {"var", "env", "attr", "if", "inherit"}


class CssError(Exception):
    def __init__(self, token: Token, complaint: str) -> None:
        super().__init__(f"{quote(_shown(token), 30)} {complaint}")
        self.token = token


def css_failures(css: str, *, declarations: bool = False) -> Iterator[Failure]:
    """Of a style sheet, or of the `declarations` in a style attribute; positions are in `css`."""
    try:
        # The tokenizer closes in silence what the end leaves open; then it swallows this ";".
        *tokens, last = tinycss2.parse_component_value_list(f"{css}\n;", skip_comments=True)
    except ValueError:  # from int(), past Python's limit on digits
        yield Failure("invalid_css", "a number is too large to read")
        return
    if not _is_literal(last, ";"):
        yield Failure("invalid_css", "a brace, bracket or comment is never closed", len(css))
    elif deep := _too_deep(tokens):
        message = f"CSS is nested deeper than the limit of {MAX_DEPTH} levels"
        yield Failure("too_deep", message, _offset(css, deep))
    else:
        for error in _block(tokens, "declarations" if declarations else "rules"):
            yield Failure("invalid_css", str(error), _offset(css, error.token))


def _block(tokens: list[Token], holds: _Holds) -> Iterator[CssError]:
    for head, end in _statements(tokens):
        try:
            yield from _statement(head, end, holds)
        except CssError as error:
            yield error


def _statements(tokens: list[Token]) -> Iterator[tuple[list[Token], Token | None]]:
    """What stands before each `;` or `{}` block, and which of them ends it."""
    head: list[Token] = []
    for token in tokens:
        if token.type == "literal" and token.value in ("<!--", "-->"):
            continue
        if _is_literal(token, ";") or (token.type == "{} block" and not _is_variable(head)):
            yield head, token
            head = []
        elif head or token.type != "whitespace":
            head.append(token)
    if head:
        yield head, None


def _is_variable(head: list[Token]) -> bool:
    return bool(head) and head[0].type == "ident" and head[0].value.startswith("--")


def _statement(head: list[Token], end: Token | None, holds: _Holds) -> Iterator[CssError]:
    block = end.content if end is not None and end.type == "{} block" else None
    if head and head[0].type == "at-keyword":
        yield from _at_rule(head[0], significant(head[1:]), block, holds)
    elif block is not None:
        for selector in _split_at_commas(head):
            (_check_keyframe if holds == "keyframes" else _check_selector)(selector, end)
        yield from _block(block, "declarations")
    elif holds in ("rules", "keyframes"):
        raise CssError(head[0] if head else end, "stands outside any rule")
    elif head:
        _check_declaration(significant(head), is_descriptor=holds == "descriptors")


def _at_rule(
    keyword: Token, prelude: list[Token], block: list[Token] | None, holds: _Holds
) -> Iterator[CssError]:
    name = _VENDOR.sub("", keyword.lower_value)
    if name not in known.AT_RULES or name in _OF_THEIR_OWN_KIND:
        if name == keyword.lower_value and name not in known.AT_RULES:
            raise CssError(keyword, "is not a CSS at-rule")
        return
    if name != "layer" and (block is None) != (name in _WITHOUT_BLOCK):
        raise CssError(keyword, "lacks its block" if block is None else "lacks its semicolon")
    _check_tokens(prelude, any_word=True, any_function=True)
    for token in prelude if name == "media" else ():
        _check_media_query(token)
    if name == "keyframes":
        if len(prelude) != 1:
            raise CssError(keyword, "takes one name")
        yield from _block(block or [], "keyframes")
    else:
        yield from _block(block or [], _held_by(name, holds))


def _held_by(at_rule: str, around: _Holds) -> _Holds:
    if at_rule == "scope":
        return "declarations"
    return around if at_rule in _GROUPS else "descriptors"


def _check_media_query(token: Token) -> None:
    if token.type == "() block":
        parts = significant(token.content)
        if len(parts) > 1 and _is_literal(parts[1], ":"):
            _check_media_feature(parts[0], parts[2:])
    elif not (_is_literal(token, ",") or _word(token) in known.MEDIA_WORDS):
        raise CssError(token, "does not belong in a media query")


def _check_media_feature(feature: Token, value: list[Token]) -> None:
    name = _word(feature).removeprefix("min-").removeprefix("max-")
    if not (name in known.MEDIA_FEATURES or name.startswith("-") or "pixel-ratio" in name):
        raise CssError(feature, "is not a media feature")
    if not value:
        raise CssError(feature, "has no value")
    if len(value) > 1 and not _is_literal(value[1], "/"):
        raise CssError(value[1], f"does not fit the value of {name}")


def _check_keyframe(selector: list[Token], block: Token) -> None:
    *words, last = significant(selector) or [block]
    is_end = _word(last) in ("from", "to") and not words
    in_range = all(_word(word) in known.KEYWORDS for word in words)
    if not (is_end or (last.type == "percentage" and in_range)):
        raise CssError([*words, last][0], "is not a keyframe")


def _check_selector(selector: list[Token], block: Token) -> None:
    parts = significant(selector)
    if not parts:
        raise CssError(block, "lacks a selector")
    if _is_literal(parts[-1], *_COMBINATORS, ".", ":", "|"):
        raise CssError(parts[-1], "cannot end a selector")
    for before, token in pairwise(parts):
        if _is_literal(before, *_COMBINATORS) and _is_literal(token, *_COMBINATORS):
            raise CssError(token, "follows another combinator")
    for before, token, after in zip(
        [block, *selector], selector, [*selector[1:], block], strict=False
    ):
        if _is_literal(before, ":") and token.type in ("ident", "function"):
            _check_pseudo(token)
        elif _is_literal(before, ".", ":"):
            if not (
                token.type == "ident" or (_is_literal(before, ":") and _is_literal(token, ":"))
            ):
                raise CssError(before, "lacks a name after it")
        elif token.type == "ident":
            is_own = "-" in token.value or _is_literal(before, "|") or _is_literal(after, "|")
            if not (is_own or token.lower_value in known.ELEMENTS):
                raise CssError(token, "is not an element")
        elif token.type == "[] block":
            _check_attribute(token)
        elif not (
            token.type == "whitespace"
            or (token.type == "hash" and token.is_identifier)
            or _is_literal(token, *_COMBINATORS, ".", ":", "|", "*", "&")
        ):
            raise CssError(token, "does not belong in a selector")


def _check_attribute(brackets: Token) -> None:
    spelled = (t.value if t.type == "literal" else t.type for t in significant(brackets.content))
    if not _ATTRIBUTE.fullmatch(" ".join(spelled)):
        raise CssError(brackets, "is not an attribute selector")


def _check_pseudo(token: Token) -> None:
    name = token.lower_value if token.type == "ident" else token.lower_name
    if name not in known.PSEUDOS and not name.startswith("-"):
        raise CssError(token, "is not a pseudo-class or pseudo-element")
    if token.type == "function" and name in _TAKE_SELECTORS and significant(token.arguments):
        for selector in _split_at_commas(token.arguments):
            _check_selector(selector, token)
    if token.type == "function" and name.startswith("nth-"):
        _check_formula(token)


def _check_formula(call: Token) -> None:
    with suppress(AttributeError, StopIteration):  # how parse_nth meets one that stops at a sign
        if parse_nth([*takewhile(lambda part: _word(part) != "of", call.arguments)]):
            return
    raise CssError(call, "takes a formula such as 2n + 1")


def _word(token: Token) -> str:
    return str(token.lower_value) if token.type == "ident" else ""


def _too_deep(level: list[Token]) -> Token | None:
    for _ in range(MAX_DEPTH + 1):
        level = [
            inner
            for token in level
            if token.type == "function" or token.type.endswith("block")
            for inner in (token.arguments if token.type == "function" else token.content)
        ]
    return level[0] if level else None


def _offset(css: str, token: Token) -> int:
    lines = css.split("\n", token.source_line - 1)
    return min(len(css) - len(lines[-1]) + int(token.source_column) - 1, len(css))


def _check_declaration(tokens: list[Token], *, is_descriptor: bool) -> None:
    """A descriptor, as in @font-face, may share a property's name but not its grammar."""
    first, value = tokens[0], tokens[2:]
    if first.type != "ident" or len(tokens) < 2 or not _is_literal(tokens[1], ":"):
        raise CssError(first, "does not begin a declaration")
    name = first.lower_value
    for before, token in pairwise(value):
        if _is_literal(token, ":") and before.type == "ident" and _is_property(before.lower_value):
            raise CssError(before, "lacks a semicolon before it")
    if name.startswith("--"):
        _check_tokens(value, any_word=True, any_function=True, any_token=True)
        return
    if not _is_property(name):
        raise CssError(first, "is not a CSS property")
    if len(value) > 1 and _is_literal(value[-2], "!") and _is_important(value[-1]):
        del value[-2:]
    if not value:
        raise CssError(first, "has no value")
    for token in value:
        if token.type == "() block" or (token.type == "literal" and token.value not in (",", "/")):
            raise CssError(token, f"does not belong in the value of {name}")
    is_vendors = name.startswith("-")
    _check_tokens(
        value, any_word=is_vendors or name in known.NAMING_PROPERTIES, any_function=is_vendors
    )
    if f"'{name}'" in known.SYNTAX and not (is_descriptor or is_vendors):
        _check_grammar(first, value)


def _check_grammar(name: Token, value: list[Token]) -> None:
    is_word = len(value) == 1 and value[0].type == "ident"
    if (is_word and value[0].lower_value in known.CSS_WIDE_KEYWORDS) or _is_open_ended(value):
        return
    index = first_mismatch(name.lower_value, value)
    if index == len(value):
        raise CssError(name, "lacks part of its value")
    if index is not None:
        raise CssError(value[index], f"does not fit the value of {name.lower_value}")


def _is_open_ended(value: list[Token]) -> bool:
    """Whether it holds what no grammar describes: a variable, or a word of a vendor's."""
    for token in value:
        if token.type == "function":
            name = token.lower_name
            if name in _SUBSTITUTED or name.startswith("-") or _is_open_ended(token.arguments):
                return True
        elif token.type == "ident" and token.value.startswith("-") and token.value[1] != "-":
            return True
    return False


def _check_tokens(
    tokens: list[Token], *, any_word: bool, any_function: bool = False, any_token: bool = False
) -> None:
    for token in tokens:
        match token.type:
            case "error":
                raise CssError(token, "is unmatched, or is a string or url left open")
            case "ident" if not (any_word or _is_known(token.lower_value, known.KEYWORDS)):
                raise CssError(token, "is not a CSS keyword")
            case "dimension" if not (any_token or token.lower_unit in known.UNITS):
                raise CssError(token, "has no CSS unit")
            case "hash" if not (any_token or _COLOUR.fullmatch(token.value)):
                raise CssError(token, "is not a colour")
            case "at-keyword" if not any_token:
                raise CssError(token, "is out of place")
            case "function":
                name = token.lower_name
                if not (any_function or _is_known(name, known.FUNCTIONS)):
                    raise CssError(token, "is not a CSS function")
                if name == "var":
                    _check_variable(token)
                is_vendors = name.startswith("-")
                _check_tokens(
                    token.arguments,
                    any_word=any_word or is_vendors or name in known.NAMING_FUNCTIONS,
                    any_function=any_function or is_vendors or name == "if",
                    any_token=any_token or any_function or name == "element",
                )
            case "() block" | "[] block" | "{} block":
                _check_tokens(token.content, any_word=True, any_function=True, any_token=any_token)


def _check_variable(call: Token) -> None:
    name, *rest = significant(call.arguments) or [call]
    if not (name.type == "ident" and name.value.startswith("--")):
        raise CssError(name, "does not name a variable")
    if rest and not _is_literal(rest[0], ","):
        raise CssError(rest[0], "lacks a comma before it")


def _is_property(name: str) -> bool:
    return _is_known(name, known.PROPERTIES)


def _is_known(name: str, words: frozenset[str]) -> bool:
    return name in words or bool(_PREFIXED.match(name))


def _is_important(token: Token) -> bool:
    return bool(token.type == "ident" and token.lower_value == "important")


def _is_literal(token: Token, *values: str) -> bool:
    return bool(token.type == "literal" and token.value in values)


def _split_at_commas(tokens: list[Token]) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if _is_literal(token, ","):
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _shown(token: Token) -> str:
    """Only how it begins: tinycss2 cannot write every error out again."""
    if token.type == "function":
        return f"{token.name}("
    if token.type.endswith("block"):
        return str(token.type[0])
    return str(token.kind if token.type == "error" else token.serialize())
