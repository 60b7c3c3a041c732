"""The short part of a report, in which no user's or model's text can act as an escape or a line.

Pictures and passages are left to the files.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile

from rich.console import Console
from rich.text import Text

from laneproof.printable import visible
from laneproof.records.attempt import Problem
from laneproof.reports.document import (
    Badge,
    Fact,
    Facts,
    Report,
    Section,
    ShellCommand,
    Table,
    Tone,
    badge,
)
from laneproof.reports.formats.text import shell_line

_COLOURS: dict[Tone, str] = {"good": "green", "bad": "red", "unsure": "yellow", "plain": "cyan"}
_NOTE, _BUT = Badge("note", "unsure"), Badge("but", "unsure")
_FIGURE = re.compile(r"-|[\d.]+(e[-+]\d+|x)?")
_WIDTH, _LABEL_WIDTH = 100, 11


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def line(*parts: str | tuple[str, str], keep: str = "") -> Text:
    """Pieces of text, each with or without a style."""
    text = Text()
    for part in parts:
        words, style = (part, None) if isinstance(part, str) else part
        text.append(visible(words, keep=keep), style)
    return text


def show(report: Report, *, stderr: bool = False, verbose: bool = False) -> None:
    _print(_lines(report, verbose), stderr)


def show_facts(facts: Sequence[Fact], *, stderr: bool = False) -> None:
    _print(_facts(facts), stderr)


def warn(message: str) -> None:
    _print([line(("warning: ", "yellow"), message)], stderr=True)


def show_problem(problem: Problem) -> None:
    name = problem.code if problem.source == "engine" else "error"
    said = line((f"{name}: ", "bold red"), problem.message, keep="\n")
    _print([said, *(line(("  | ", "dim"), logged) for logged in problem.log)], stderr=True)


def _print(lines: Iterable[Text], stderr: bool) -> None:
    out = console(stderr=stderr)
    for text in dropwhile(lambda text: not text, lines):
        text.rstrip()
        out.print(text)


def _lines(report: Report, verbose: bool) -> Iterator[Text]:
    verdict = badge("interrupted") if report.interrupted else report.verdict
    yield _heading(verdict, report.headline or ": ".join([report.subject, *report.reasons[:1]]))
    yield from _sentences((_BUT, each) for each in report.reservations)
    if report.compared:
        found = (
            ("" if n else "found", reason)
            for n, reason in enumerate(r for r in report.reasons if r != report.headline)
        )
        yield from _sentences([("compared", report.compared), *found])
    elif not report.headline:
        yield from _facts([("also", reason) for reason in report.reasons[1:]])
    for section in (each for each in report.summary if not (each.heading or each.is_verbose)):
        yield from _blocks(section)
    yield from _sentences([*report.scope, *((_NOTE, note) for note in report.notes)])
    yield from _sentences([("next", report.advice)] if report.advice else [])
    for section in (each for each in report.summary if each.is_verbose and verbose):
        yield from _blocks(section)
    yield from _facts(report.places)
    for section in report.summary:
        if section.heading:
            yield from (Text(), _heading(section.heading, section.title), *_blocks(section))


def _heading(word: Badge, text: str) -> Text:
    return line((word.word.upper(), f"bold {_COLOURS[word.tone]}"), "  " * bool(word.word), text)


def _sentences(facts: Iterable[Fact]) -> Iterator[Text]:
    for label, said in facts:
        lines = _wrapped(said, _WIDTH - _LABEL_WIDTH - 3)
        yield from _facts([("" if n else label, text) for n, text in enumerate(lines)])


def _blocks(section: Section) -> Iterator[Text]:
    for block in section.blocks:
        match block:
            case Facts(facts):
                yield from _facts(facts)
            case Table():
                yield from _table(block)
            case ShellCommand(words):
                yield line("  ", shell_line(words))


def _facts(facts: Sequence[Fact], indent: int = 2, width: int = _LABEL_WIDTH) -> Iterator[Text]:
    for label, said in facts:
        yield line(" " * indent) + _padded(_cell(label, "dim"), width) + line(" ", said)


def _table(table: Table) -> Iterator[Text]:
    body = [[*map(_cell, row.cells)] for row in table.rows]
    head = [[_cell(heading, "bold") for heading in table.head]] * table.needs_head
    widths = [max(cell.cell_len for cell in column) for column in zip(*head, *body, strict=True)]
    numeric = [all(_FIGURE.fullmatch(c.plain) for c in own) for own in zip(*body, strict=True)]
    if not numeric[0]:  # in line with the facts around it
        widths[0] = max(widths[0], _LABEL_WIDTH - 1)

    def aligned(cells: list[Text]) -> Text:
        return Text("  ").join([Text(), *map(_padded, cells, widths, numeric)])

    yield from map(aligned, head)
    # What is said of a row begins under its second column, if that leaves it room.
    indent = 4 + (widths[0] if widths[0] < _LABEL_WIDTH else 0)
    for row, cells in zip(table.rows, body, strict=True):
        yield aligned(cells)
        labels = [_cell(each[0]).cell_len for each in row.beneath if not isinstance(each, str)]
        for each in row.beneath:
            if isinstance(each, str):
                yield from (line(" " * indent, t) for t in _wrapped(each, _WIDTH - indent, "  "))
            elif not any(labels):
                yield line(" " * indent, each[1])
            else:
                yield from _facts([each], indent, max(*labels, _LABEL_WIDTH))


def _cell(value: str | Badge, style: str = "") -> Text:
    return line((value, style) if isinstance(value, str) else (value.word, _COLOURS[value.tone]))


def _padded(text: Text, width: int, to_the_right: bool = False) -> Text:
    gap = Text(" " * (width - text.cell_len))
    return gap + text if to_the_right else text + gap


def _wrapped(text: str, width: int, hanging: str = "") -> list[str]:
    whole_words = textwrap.TextWrapper(
        width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
    )
    return whole_words.wrap(visible(text))
