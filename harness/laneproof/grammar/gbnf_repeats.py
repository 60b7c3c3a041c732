"""Rewriting a tree's repeats into ones that llama.cpp can take, with the language unchanged."""

from laneproof.errors import DefinitionError
from laneproof.grammar.tree import (
    EMPTY,
    Chars,
    Choice,
    Concat,
    Node,
    Repeat,
    choice,
    concat,
    repeat,
)

# At 2,000 llama.cpp refuses the grammar; some versions drop the upper bound instead.
MAX_COUNT = 1000


def with_safe_repeats(node: Node, *, in_long_repeat: bool = False) -> Node:
    """Afterwards no count is over MAX_COUNT and no repeated body matches the empty string."""

    def safe(child: Node, long: bool = False) -> Node:
        return with_safe_repeats(child, in_long_repeat=in_long_repeat or long)

    match node:
        case Chars():
            return node
        case Concat(parts):
            return concat(map(safe, parts))
        case Choice(options):
            return choice(map(safe, options))
        case Repeat(body, least, most):
            long = (most or least) > MAX_COUNT
            if long and in_long_repeat:  # each level multiplies the parses that llama.cpp follows
                raise DefinitionError(
                    f"a count over {MAX_COUNT:,} within another is too much for llama.cpp; "
                    "lower one of them"
                )
            # Under * an empty body is left recursion; under {n}, n parses to follow at once.
            least = 0 if body.nullable else least
            return _in_blocks(_not_empty(safe(body, long)), least, most)


def _not_empty(node: Node) -> Node:
    """All that `node` matches but the empty string. Its own repeats must be safe already."""
    match node:
        case Concat(parts) if node.nullable:
            # By halves: part by part, the result would grow with the square of their number.
            left, right = concat(parts[: len(parts) // 2]), concat(parts[len(parts) // 2 :])
            return choice([concat([_not_empty(left), right]), _not_empty(right)])
        case Choice(options) if node.nullable:
            return choice(_not_empty(option) for option in options if option is not EMPTY)
        case Repeat(body, 0, most):
            return repeat(body, 1, most)
        case _:
            return node


def _in_blocks(body: Node, least: int, most: int | None) -> Node:
    """Each length is spelled in one way only, which keeps llama.cpp's parses few."""
    if (most or least) <= MAX_COUNT:
        return repeat(body, least, most)
    block = repeat(body, MAX_COUNT, MAX_COUNT)
    blocks, rest = divmod(least or most or 0, MAX_COUNT)
    whole_blocks = _in_blocks(block, blocks, blocks)
    if least:
        optional = _in_blocks(body, 0, None if most is None else most - least)
        return concat([whole_blocks, repeat(body, rest, rest), optional])
    fewer_blocks = concat([_in_blocks(block, 0, blocks - 1), repeat(body, 0, MAX_COUNT - 1)])
    return choice([fewer_blocks, concat([whole_blocks, repeat(body, 0, rest)])])
