"""CSS, read statement by statement. A browser drops what it cannot read; here that is a failure."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Literal

import tinycss2
from tinycss2.nth import parse_nth

from laneproof.checks import web_words as known
from laneproof.checks.css_tokens import CssError, Token, is_literal, significant, split_at_commas
from laneproof.checks.css_values import check_declaration, check_tokens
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


def css_failures(css: str, *, declarations: bool = False) -> Iterator[Failure]:
    """Of a style sheet, or of the `declarations` in a style attribute; positions are in `css`."""
    try:
        # The tokenizer closes in silence what the end leaves open; then it swallows this ";".
        *tokens, last = tinycss2.parse_component_value_list(f"{css}\n;", skip_comments=True)
    except ValueError:  # from int(), past Python's limit on digits
        yield Failure("invalid_css", "a number is too large to read")
        return
    if not is_literal(last, ";"):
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
        if is_literal(token, ";") or (token.type == "{} block" and not _is_variable(head)):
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
        for selector in split_at_commas(head):
            (_check_keyframe if holds == "keyframes" else _check_selector)(selector, end)
        yield from _block(block, "declarations")
    elif holds in ("rules", "keyframes"):
        raise CssError(head[0] if head else end, "stands outside any rule")
    elif head:
        check_declaration(significant(head), is_descriptor=holds == "descriptors")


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
    check_tokens(prelude, any_word=True, any_function=True)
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
        if len(parts) > 1 and is_literal(parts[1], ":"):
            _check_media_feature(parts[0], parts[2:])
    elif not (is_literal(token, ",") or _word(token) in known.MEDIA_WORDS):
        raise CssError(token, "does not belong in a media query")


def _check_media_feature(feature: Token, value: list[Token]) -> None:
    name = _word(feature).removeprefix("min-").removeprefix("max-")
    if not (name in known.MEDIA_FEATURES or name.startswith("-") or "pixel-ratio" in name):
        raise CssError(feature, "is not a media feature")
    if not value:
        raise CssError(feature, "has no value")
    if len(value) > 1 and not is_literal(value[1], "/"):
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
    if is_literal(parts[-1], *_COMBINATORS, ".", ":", "|"):
        raise CssError(parts[-1], "cannot end a selector")
    for before, token in pairwise(parts):
        if is_literal(before, *_COMBINATORS) and is_literal(token, *_COMBINATORS):
            raise CssError(token, "follows another combinator")
    for before, token, after in zip(
        [block, *selector], selector, [*selector[1:], block], strict=False
    ):
        if is_literal(before, ":") and token.type in ("ident", "function"):
            _check_pseudo(token)
        elif is_literal(before, ".", ":"):
            if not (token.type == "ident" or (is_literal(before, ":") and is_literal(token, ":"))):
                raise CssError(before, "lacks a name after it")
        elif token.type == "ident":
            is_own = "-" in token.value or is_literal(before, "|") or is_literal(after, "|")
            if not (is_own or token.lower_value in known.ELEMENTS):
                raise CssError(token, "is not an element")
        elif token.type == "[] block":
            _check_attribute(token)
        elif not (
            token.type == "whitespace"
            or (token.type == "hash" and token.is_identifier)
            or is_literal(token, *_COMBINATORS, ".", ":", "|", "*", "&")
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
        for selector in split_at_commas(token.arguments):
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
