"""JavaScript, which QuickJS compiles and tree-sitter picks apart. None of it is run."""

import re
import time
from functools import cache, cached_property, lru_cache

import quickjs
import tree_sitter_javascript
from tree_sitter import Language, Node, Parser, Point, Query, QueryCursor

from laneproof.printable import quote
from laneproof.records.validation import Failure, Rejection

TIME_LIMIT_S = 2.0

_LANGUAGE = Language(tree_sitter_javascript.language())
_CHUNK_BYTES = 1024
_MODULE_WORD = re.compile(rb"\b(?:import|export|await)\b")
_PLACE = re.compile(r"at <input>:(\d+):(\d+)")

# The binding cannot compile alone. But the whole is compiled before any of it runs, and a first
# line that the source cannot undo ends it there, with this message.
_SCRIPT = ("throw 'compiled';", "compiled")
_MODULE = ("import '';", "ReferenceError: could not load module ''")


class Script:
    def __init__(self, source: str) -> None:
        self._bytes = source.replace("\0", "\ufffd").encode("utf-8", "replace")

    def first_error(self) -> Failure | None:
        """None if it compiles as a script, a module or a handler. The position is in the source."""
        # Any script is a function's body too. No source can close both of these early, and go on.
        as_body = self._error("function f() {", "}") or self._error("({ f() {", "} })")
        if as_body and _MODULE_WORD.search(self._bytes):
            return self._error(module=True)
        if as_body and as_body.position == len(self._bytes.decode()):
            return self._error() or as_body  # which knows where a brace is one too many
        return as_body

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

    def _error(self, before: str = "", after: str = "", *, module: bool = False) -> Failure | None:
        engine, (guard, compiled) = quickjs.Context(), _MODULE if module else _SCRIPT
        source = re.sub(r"\A#!", "//", self._bytes.decode())
        try:
            (engine.module if module else engine.eval)(f"{guard}{before}\n{source}\n{after}")
        except quickjs.StackOverflow:
            return Failure("too_deep", "the script is nested deeper than can be compiled")
        except quickjs.JSException as error:
            problem, _, trace = str(error).partition("\n")
            if problem != compiled:
                return self._failure(problem.removeprefix("SyntaxError: "), trace)
        return None

    def _failure(self, problem: str, trace: str) -> Failure:
        if not (place := _PLACE.search(trace)):  # as for a bad regular expression
            return Failure("invalid_javascript", problem)
        lines = self._bytes.split(b"\n")[: max(int(place[1]) - 2, 0)]
        offset = min(sum(len(line) + 1 for line in lines) + int(place[2]) - 1, len(self._bytes))
        near = self._bytes[max(offset - 15, 0) : offset + 25].decode("utf-8", "ignore")
        at = len(self._bytes[:offset].decode("utf-8", "ignore"))
        return Failure("invalid_javascript", f"{problem}, in {quote(near)}", at)

    def _text(self, node: Node) -> str:
        return self._bytes[node.start_byte : node.end_byte].decode("utf-8", "ignore")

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
