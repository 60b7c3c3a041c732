"""Working with tinycss2's tokens."""

from typing import Any, TypeAlias

from laneproof.printable import quote

Token: TypeAlias = Any  # tinycss2 has no types


class CssError(Exception):
    def __init__(self, token: Token, complaint: str) -> None:
        super().__init__(f"{quote(_shown(token), 30)} {complaint}")
        self.token = token


def is_literal(token: Token, *values: str) -> bool:
    return bool(token.type == "literal" and token.value in values)


def significant(tokens: list[Token]) -> list[Token]:
    return [token for token in tokens if token.type != "whitespace"]


def split_at_commas(tokens: list[Token]) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if is_literal(token, ","):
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
