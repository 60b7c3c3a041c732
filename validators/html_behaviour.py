"""Validators of what a page's CSS and scripts say. Nothing is run: this is evidence, not proof."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Annotated

from pydantic import Field

from laneproof import Failure, Output, validator
from laneproof.web import Pattern, elements, parsed, patterns, position_of, quote, scripts, styles

Demands = Annotated[dict[str, Pattern], Field(min_length=1)]

_CSS_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|/\*.*?(?:\*/|\Z)""", re.DOTALL)
_LOOKUP = re.compile(r"""(?:getElementById\(\s*["'`]|querySelector\(\s*["'`]#)([\w-]+)["'`]\s*\)""")


@validator
def html_static(output: Output, *, allow_css: bool = False) -> Iterator[Failure]:
    """No script or event handler, and no CSS unless `allow_css`."""
    dom = output.dom
    handlers = (code.element for code in scripts(dom))
    if element := next(chain(dom.select('script, [href^="javascript:" i]'), handlers), None):
        message = f"<{element.name}> brings a script, which is not allowed"
        yield Failure("forbidden_script", message, position_of(output.text, element))
    if not allow_css and (element := dom.select_one("style, [style], link[rel~=stylesheet i]")):
        message = f"<{element.name}> brings CSS, which is not allowed"
        yield Failure("forbidden_css", message, position_of(output.text, element))


@validator
def html_style_has(output: Output, *, patterns: Demands) -> Iterator[Failure]:
    """The page's CSS, less its comments, matches each pattern. Its key says what it stands for."""
    sources = (_CSS_COMMENT.sub(r"\1 ", code.source) for code in styles(output.dom))
    return _unmet("missing_css", "the CSS", "\n".join(sources), patterns)


@validator
def html_script_has(
    output: Output, *, patterns: Demands | None = None, numbers: list[float] | None = None
) -> Iterator[Failure]:
    """The page's scripts, less their comments, match each pattern and hold each number."""
    code = _all_code(output)
    if not code.strip():
        yield Failure("missing_script", "the page has no script")
        return
    yield from _unmet("missing_script", "the script", code, patterns or {})
    for number in numbers or ():
        if not any(number in parsed(part.source).numbers() for part in scripts(output.dom)):
            yield Failure("missing_script", f"the script does not use the number {number:g}")


@validator
def html_script_ids(output: Output) -> Iterator[Failure]:
    """Every id that a script looks up by a literal name is on the page, or made by a script."""
    code = _all_code(output)
    present = {str(element.get("id")) for element in elements(output.dom)}
    # A script that makes an element has to name its id somewhere else too.
    made = set(re.findall(r"""(?:\bid=\\?["']?|["'`])([\w-]+)""", _LOOKUP.sub("", code)))
    for lookup in _LOOKUP.finditer(code):
        if lookup[1] not in present and lookup[1] not in made:
            message = f"the script looks up the id {quote(lookup[1])}, which no element has"
            yield Failure("unknown_id", message, max(output.text.find(lookup[0]), 0))
            return


def _all_code(output: Output) -> str:
    """A handler is written `onclick=...`, so that a pattern can ask for its event."""
    return "\n".join(
        (f"{code.attribute}=" if code.attribute else "") + parsed(code.source).code()
        for code in scripts(output.dom)
    )


def _unmet(code: str, subject: str, source: str, demands: Mapping[str, str]) -> Iterator[Failure]:
    for meaning, pattern in demands.items():
        if not patterns.find(pattern, source):
            yield Failure(code, f"{subject} shows no sign of {meaning}")
