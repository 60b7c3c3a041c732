"""For a lab note or a pull request, in GitHub's Markdown."""

import re
from collections.abc import Iterator
from itertools import groupby

from laneproof.reports.document import (
    Badge,
    Bars,
    Block,
    Command,
    Facts,
    Passage,
    Piece,
    Report,
    Strip,
    Table,
)
from laneproof.reports.formats.text import as_table, one_line, shell_line, spelled

# GitHub finds mentions, issues and addresses after it has undone escapes, but never in code.
_HARMLESS = re.compile(
    r"(?!.*GH-\d)\(?[^\W_](?:[^\W_]|[-+/'%=,×]|(?<=[^\W_])_(?=[^\W_])|(?<=\d)[.:](?=\d))*"
    r"\)*[.,;:?!]*",
    re.IGNORECASE,
)
_WORD = re.compile(r'"[^"]*"\S*|\S+')
_AROUND = {"removed": "[-{}-]", "added": "{{+{}+}}", "gap": "[... {} ...]"}
_AROUND |= dict.fromkeys(("fault", "faint", "clear", "strong"), "[{}]")


def render(report: Report) -> str:
    return "\n\n".join(filter(None, _paragraphs(report))) + "\n"


def _paragraphs(report: Report) -> Iterator[str]:
    yield "<!-- laneproof report -->"
    yield f"## {_prose(report.verdict.word.upper())}: {_prose(report.subject)}"
    if report.caveat:
        yield f"> **{_prose(report.caveat)}**"
    yield "\n".join(f"- {_prose(reason)}" for reason in report.reasons)
    yield " · ".join(f"**{_prose(value)}** {_prose(label)}" for label, value in report.figures)
    checks: list[list[str | Badge]] = [[c.outcome, c.name, c.message] for c in report.checks]
    yield _table(Table(["Outcome", "Check", "Evidence"], checks))
    yield "\n".join(f"- Note: {_prose(note)}" for note in report.notes)
    for section in report.sections:
        yield f"### {_prose(section.title)}"
        yield _prose(section.lead)
        yield from map(_block, section.blocks)


def _block(block: Block) -> str:
    match block:
        case Facts(facts):
            labelled = ((f"**{_prose(label)}**: " if label else "", said) for label, said in facts)
            return "\n".join(f"- {label}{_prose(said)}" for label, said in labelled)
        case Table():
            return _table(block)
        case Bars():
            return _table(as_table(block))
        case Strip():
            return _prose(block.caption)
        case Command(words):
            return _fenced(shell_line(words), "sh")
        case Passage():
            parts = [
                f"**{_prose(block.title)}**",
                "\n".join(f"- {_prose(remark)}" for remark in block.remarks),
                _fenced("".join(map(_piece, block.pieces)), "text"),
                _block(block.beside) if block.beside else "",
            ]
            return "\n\n".join(filter(None, parts))


def _piece(piece: Piece) -> str:
    return _AROUND.get(piece.style, "{}").format(spelled(piece.text))


def _table(table: Table) -> str:
    def cell(value: str | Badge) -> str:
        if isinstance(value, Badge):
            return f"**{cell(value.word)}**"
        return "-" if value == "-" else _prose(value).replace("|", "\\|")

    rows = [map(cell, table.head), ["---"] * len(table.head), *(map(cell, r) for r in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if table.rows else ""


def _prose(text: str) -> str:
    """Plain words stay as they are, and whatever else there is goes into code spans."""
    words = _WORD.findall(one_line(text))
    stretches = groupby(words, lambda word: bool(_HARMLESS.fullmatch(word)))
    return " ".join(" ".join(own) if plain else _span(" ".join(own)) for plain, own in stretches)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _span(text: str) -> str:
    code = text.rstrip(",;:") or text
    ticks, space = _ticks(code, 1), " " if "`" in code else ""
    return f"{ticks}{space}{code}{space}{ticks}{text[len(code) :]}"


def _fenced(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"
