"""Terminal output in which no user's or model's text can act as markup or as an escape."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from laneproof.printable import visible
from laneproof.records.attempt import Problem

Fact = tuple[str, str]
"""A label and a line. An empty label continues the fact above."""


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def line(*parts: str | tuple[str, str]) -> Text:
    """Pieces of text, each with or without a style."""
    text = Text()
    for part in parts:
        words, style = (part, None) if isinstance(part, str) else part
        text.append(visible(words, keep="\n"), style)
    return text


def show_facts(out: Console, facts: Iterable[Fact], indent: int = 2) -> None:
    for label, text in facts:
        out.print(line((f"{' ' * indent}{label:<10} ", "dim"), text))


def show_problem(out: Console, problem: Problem) -> None:
    named = problem.source == "engine"
    out.print(line((f"{problem.code if named else 'error'}: ", "bold red"), problem.message))
    for logged in problem.log:
        out.print(line(("  | ", "dim"), logged))
