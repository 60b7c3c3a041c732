"""One page that needs no network and runs no script."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

import laneproof
from laneproof.reports.document import Report
from laneproof.reports.formats.preview import inert_page
from laneproof.reports.formats.text import (
    escapes,
    figure,
    rate,
    seen_and_unseen,
    shell_line,
    span,
    spelled,
)


def render(report: Report) -> str:
    page = _environment().get_template("report.html")
    return page.render(report=report, version=laneproof.__version__)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "marked": _marked,
        "inert_page": inert_page,
        "figure": figure,
        "rate": rate,
        "span": span,
        "shell_line": shell_line,
    }
    return environment


def _visible(value: object) -> object:
    return spelled(value) if type(value) is str else value


def _marked(text: str) -> Markup:
    """Boxed, so that a NUL differs from the four characters that spell it."""
    box = Markup('<span class="unseen">{}</span>')
    stretches = enumerate(seen_and_unseen(text))
    return Markup().join(box.format(escapes(s)) if n % 2 else escape(s) for n, s in stretches)
