"""For a lab note or a pull request, in GitHub's Markdown."""

import re
from collections.abc import Iterator
from itertools import groupby

from laneproof.reports.document import (
    Badge,
    Bars,
    Block,
    Fact,
    Facts,
    Levels,
    Passage,
    Piece,
    Plot,
    Report,
    ShellCommand,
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
    yield from (f"> **{_prose(each)}**" for each in report.reservations)
    yield "\n".join(f"- {_prose(reason)}" for reason in report.reasons)
    yield _block(Facts(report.account()))
    yield " · ".join(f"**{_prose(value)}** {_prose(label)}" for label, value in report.figures)
    yield "\n".join(f"- Note: {_prose(note)}" for note in report.notes)
    for section in report.sections():
        yield f"### {_prose(title)}" if (title := section.title) else ""
        yield _prose(section.lead)
        yield from map(_block, section.blocks)


def _block(block: Block) -> str:
    match block:
        case Facts(facts):
            labelled = ((f"**{_prose(_word(by))}**: " if by else "", said) for by, said in facts)
            return "\n".join(f"- {label}{_prose(said)}" for label, said in labelled)
        case Table():
            return _table(block)
        case Bars() | Levels():
            return _table(as_table(block))
        case Strip() | Plot():
            return _prose(block.caption)
        case ShellCommand(words):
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
    """What is said beneath its rows takes a column of its own."""
    rows = [[*row.cells, "; ".join(map(_sentence, row.beneath))] for row in table.rows]
    head = [*table.head, *["Remarks"] * any(row.beneath for row in table.rows)]
    lines = [map(_cell, head), ["---"] * len(head), *(map(_cell, r[: len(head)]) for r in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if rows else ""


def _cell(value: str | Badge) -> str:
    if isinstance(value, Badge):
        return f"**{_cell(value.word)}**"
    return "-" if value == "-" else _prose(value).replace("|", "\\|")


def _sentence(said: Fact | str) -> str:
    return said if isinstance(said, str) else ": ".join(filter(None, [_word(said[0]), said[1]]))


def _word(label: str | Badge) -> str:
    return label if isinstance(label, str) else label.word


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
