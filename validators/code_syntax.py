"""Validators of an output that is source code. It is parsed, never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from laneproof import Failure, Output, validator
from laneproof.web import Rejection, css_failures, parsed

_MOST_FAILURES = 5
_FENCED = re.compile(r"\s*```[\w+-]*[ \t\r]*\n(.*\n)[ \t]*```\s*", re.DOTALL)


@validator
def python_syntax(
    output: Output, *, defines: str | None = None, allow_fence: bool = False
) -> Iterator[Failure]:
    """Valid Python, which `defines` a function or class of this name at its top level."""
    source, start = _source(output, allow_fence)
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
            # The parser alone takes `return` outside a function, and an argument given twice.
            compile(source, "<output>", "exec", dont_inherit=True)
    except SyntaxError as error:
        lines = source.split("\n", (error.lineno or 1) - 1)
        at = len(source) - len(lines[-1]) + max((error.offset or 1) - 1, 0)
        yield Failure("invalid_python", error.msg, start + min(at, len(source)))
    except (RecursionError, MemoryError):  # the second is how the parser's own stack overflows
        yield Failure("too_deep", "nested deeper than Python can parse", start)
    except ValueError as error:
        yield Failure("invalid_python", str(error), start)
    else:
        if defines and defines not in {getattr(node, "name", None) for node in module.body}:
            yield Failure("missing_definition", f"{defines} is not defined", start)


@validator
def css_syntax(output: Output, *, allow_fence: bool = False) -> Iterator[Failure]:
    """A valid style sheet."""
    source, start = _source(output, allow_fence)
    for failure in islice(css_failures(source), _MOST_FAILURES):
        yield replace(failure, position=start + failure.position)


@validator
def javascript_syntax(output: Output, *, allow_fence: bool = False) -> Iterator[Failure]:
    """Valid JavaScript."""
    source, start = _source(output, allow_fence)
    if failure := parsed(source).first_error():
        yield replace(failure, position=start + failure.position)


def _source(output: Output, allow_fence: bool) -> tuple[str, int]:
    """The code, and where in the output it starts."""
    fenced = _FENCED.fullmatch(output.text) if allow_fence else None
    source, start = (fenced[1], fenced.start(1)) if fenced else (output.text, 0)
    # To JavaScript a fence is only a run of template strings.
    if fence := re.search(r"^```", source, re.MULTILINE):
        message = "expected one fenced block alone" if allow_fence else "a fence is not code"
        raise Rejection(Failure("code_fence", message, start + fence.start()))
    return source, start
