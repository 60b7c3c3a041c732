"""One CSS declaration: a property that exists, and a value that the property can take."""

import re
from itertools import pairwise

from laneproof.checks import web_words as known
from laneproof.checks.css_match import first_misfit
from laneproof.checks.css_tokens import CssError, Token, is_literal, significant

_COLOUR = re.compile(r"[0-9a-fA-F]{3,4}|[0-9a-fA-F]{6}|[0-9a-fA-F]{8}")
# A vendor's name, the author's own, or the one keyword with a sign.
_PREFIXED = re.compile(r"-[a-z]*-|-infinity$")
_SUBSTITUTED = {"var", "env", "attr", "if", "inherit"}


def check_declaration(tokens: list[Token], *, is_descriptor: bool) -> None:
    """A descriptor, as in @font-face, may share a property's name but not its grammar."""
    first, value = tokens[0], tokens[2:]
    if first.type != "ident" or len(tokens) < 2 or not is_literal(tokens[1], ":"):
        raise CssError(first, "does not begin a declaration")
    name = first.lower_value
    for before, token in pairwise(value):
        if is_literal(token, ":") and before.type == "ident" and _is_property(before.lower_value):
            raise CssError(before, "lacks a semicolon before it")
    if name.startswith("--"):
        check_tokens(value, any_word=True, any_function=True, any_token=True)
        return
    if not _is_property(name):
        raise CssError(first, "is not a CSS property")
    if len(value) > 1 and is_literal(value[-2], "!") and _is_important(value[-1]):
        del value[-2:]
    if not value:
        raise CssError(first, "has no value")
    for token in value:
        if token.type == "() block" or (token.type == "literal" and token.value not in (",", "/")):
            raise CssError(token, f"does not belong in the value of {name}")
    is_vendors = name.startswith("-")
    check_tokens(
        value, any_word=is_vendors or name in known.NAMING_PROPERTIES, any_function=is_vendors
    )
    if f"'{name}'" in known.SYNTAX and not (is_descriptor or is_vendors):
        _check_grammar(first, value)


def _check_grammar(name: Token, value: list[Token]) -> None:
    is_word = len(value) == 1 and value[0].type == "ident"
    if (is_word and value[0].lower_value in known.CSS_WIDE_KEYWORDS) or _is_open_ended(value):
        return
    index = first_misfit(name.lower_value, value)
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


def check_tokens(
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
                check_tokens(
                    token.arguments,
                    any_word=any_word or is_vendors or name in known.NAMING_FUNCTIONS,
                    any_function=any_function or is_vendors or name == "if",
                    any_token=any_token or any_function or name == "element",
                )
            case "() block" | "[] block" | "{} block":
                check_tokens(token.content, any_word=True, any_function=True, any_token=any_token)


def _check_variable(call: Token) -> None:
    name, *rest = significant(call.arguments) or [call]
    if not (name.type == "ident" and name.value.startswith("--")):
        raise CssError(name, "does not name a variable")
    if rest and not is_literal(rest[0], ","):
        raise CssError(rest[0], "lacks a comma before it")


def _is_property(name: str) -> bool:
    return _is_known(name, known.PROPERTIES)


def _is_known(name: str, words: frozenset[str]) -> bool:
    return name in words or bool(_PREFIXED.match(name))


def _is_important(token: Token) -> bool:
    return bool(token.type == "ident" and token.lower_value == "important")
