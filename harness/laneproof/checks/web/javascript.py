"""JavaScript, parsed by tree-sitter and never run."""

import time
from functools import cache, cached_property, lru_cache

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser, Point, Query, QueryCursor

from laneproof.checks.web.javascript_rules import MAX_DEPTH, SUSPECTS, broken_rules
from laneproof.printable import quote
from laneproof.records.validation import Failure, Rejection

TIME_LIMIT_S = 2.0

_LANGUAGE = Language(tree_sitter_javascript.language())
_CHUNK_BYTES = 1024


class Script:
    def __init__(self, source: str) -> None:
        self._bytes = source.encode("utf-8", "replace")

    def first_error(self) -> Failure | None:
        """Its position is in the source."""
        node = self._broken()
        if node is not None:
            problem = f"{quote(node.type)} is missing" if node.is_missing else "a syntax error"
            return self._failure(node, problem)
        cursor = QueryCursor(_query(SUSPECTS))
        cursor.set_max_start_depth(MAX_DEPTH)
        breaches = broken_rules(self._root, cursor.captures(self._root), self._text)
        first = min(breaches, key=lambda breach: breach[0].start_byte, default=None)
        return self._failure(*first) if first else None

    def code(self) -> str:
        """The source without its comments."""
        parts, start = [], 0
        for comment in self._find("(comment) @found"):
            parts.append(self._bytes[start : comment.start_byte])
            start = comment.end_byte
        return b" ".join([*parts, self._bytes[start:]]).decode("utf-8", "ignore")

    def numbers(self) -> set[float]:
        """Its decimal literals."""
        written = (self._text(node).replace("_", "") for node in self._find("(number) @found"))
        return {float(number) for number in written if number.replace(".", "", 1).isdecimal()}

    def _text(self, node: Node) -> str:
        return self._bytes[node.start_byte : node.end_byte].decode("utf-8", "ignore")

    def _failure(self, node: Node, problem: str) -> Failure:
        at = len(self._bytes[: node.start_byte].decode("utf-8", "ignore"))
        near = self._bytes[max(node.start_byte - 15, 0) : node.start_byte + 25]
        message = f"{problem} in {quote(near.decode('utf-8', 'ignore'))}"
        return Failure("invalid_javascript", message, at)

    @cached_property
    def _root(self) -> Node:
        deadline = time.process_time() + TIME_LIMIT_S
        stopped_at = None

        def read(offset: int, _: Point) -> bytes:
            # Recovery from errors can take time in the square of the length: end the input early.
            nonlocal stopped_at
            if stopped_at is None and time.process_time() > deadline:
                stopped_at = offset
            return self._bytes[offset : offset + _CHUNK_BYTES] if stopped_at is None else b""

        root = Parser(_LANGUAGE).parse(read).root_node
        if stopped_at is not None:
            message = f"the script could not be parsed in {TIME_LIMIT_S:g} s"
            raise Rejection(Failure("invalid_javascript", message))
        return root

    def _broken(self) -> Node | None:
        node = self._root
        if not node.has_error:
            return None
        while inner := next((child for child in node.children if child.has_error), None):
            node = inner
        return node

    def _find(self, query: str) -> list[Node]:
        found = QueryCursor(_query(query)).captures(self._root).get("found", [])
        return sorted(found, key=lambda node: node.start_byte)


@lru_cache(maxsize=8)
def parsed(source: str) -> Script:
    """Several validators read each script of a page."""
    return Script(source)


@cache
def _query(source: str) -> Query:
    return Query(_LANGUAGE, source)
