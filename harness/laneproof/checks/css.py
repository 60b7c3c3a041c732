"""CSS, read statement by statement. A browser drops what it cannot read; here that is a failure."""

import re
from collections.abc import Iterator
from typing import Literal

import tinycss2

from laneproof.checks import web_words as known
from laneproof.checks.css_tokens import CssError, Token, is_literal, significant, split_at_commas
from laneproof.checks.css_values import check_declaration, check_tokens
from laneproof.records.validation import Failure

MAX_DEPTH = 50

# What a block holds: rules alone, declarations and nested rules, or keyframes.
_Holds = Literal["rules", "declarations", "keyframes"]

_GROUPS = {"media", "supports", "container", "layer", "starting-style", "document"}
_WITHOUT_BLOCK = {"charset", "import", "namespace", "custom-media", "custom-selector"}
_OF_THEIR_OWN_KIND = {"font-feature-values", "function", "mixin"}
_TAKE_SELECTORS = {"is", "not", "where", "has", "host", "slotted"}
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
    elif holds != "declarations":
        raise CssError(head[0] if head else end, "stands outside any rule")
    elif head:
        check_declaration(significant(head))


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
        is_condition = token.type == "() block" or is_literal(token, ",")
        if not (is_condition or (token.type == "ident" and token.lower_value in known.MEDIA_WORDS)):
            raise CssError(token, "does not belong in a media query")
    if name == "keyframes":
        if len(prelude) != 1:
            raise CssError(keyword, "takes one name")
        yield from _block(block or [], "keyframes")
    else:
        yield from _block(block or [], holds if name in _GROUPS else "declarations")


def _check_keyframe(selector: list[Token], block: Token) -> None:
    *words, last = significant(selector) or [block]
    is_end = last.type == "ident" and last.lower_value in ("from", "to") and not words
    in_range = all(word.type == "ident" and word.lower_value in known.KEYWORDS for word in words)
    if not (is_end or (last.type == "percentage" and in_range)):
        raise CssError([*words, last][0], "is not a keyframe")


def _check_selector(selector: list[Token], block: Token) -> None:
    parts = significant(selector)
    if not parts:
        raise CssError(block, "lacks a selector")
    if is_literal(parts[-1], ">", "+", "~", ".", ":", "|"):
        raise CssError(parts[-1], "cannot end a selector")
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
            check_tokens(token.content, any_word=True)
        elif not (
            token.type == "whitespace"
            or (token.type == "hash" and token.is_identifier)
            or is_literal(token, ">", "+", "~", ".", ":", "|", "*", "&")
        ):
            raise CssError(token, "does not belong in a selector")


def _check_pseudo(token: Token) -> None:
    name = token.lower_value if token.type == "ident" else token.lower_name
    if name not in known.PSEUDOS and not name.startswith("-"):
        raise CssError(token, "is not a pseudo-class or pseudo-element")
    if token.type == "function" and name in _TAKE_SELECTORS and significant(token.arguments):
        for selector in split_at_commas(token.arguments):
            _check_selector(selector, token)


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
