"""A task's cases: inline, or from a CSV, TSV or JSONL file, however it was saved."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from laneproof.definitions.files import MAX_FILE_BYTES, parse_json, read_text, shown
from laneproof.definitions.filling import RESERVED, Slot, value_of
from laneproof.definitions.task import Case
from laneproof.errors import DefinitionError, suggestion
from laneproof.printable import plural, quote

MAX_CASES = 100_000
MAX_TITLE_ROWS = 50

_ID = "id"
_SEPARATORS = ",;\t"
_GROUPED_DIGITS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_DECLARED_SEPARATOR = re.compile(r'"?sep=([^" \n])"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)

_WrittenCase = tuple[str, dict[str, Any]]
"""Where a case is written, and its values."""


def inline_cases(tables: list[dict[str, Any]], slots: Sequence[Slot], place: str) -> list[Case]:
    entries = ((f"{place}: cases[{n}]", table) for n, table in enumerate(tables, 1))
    return _cases(entries, slots)


def read_cases(path: Path, slots: Sequence[Slot]) -> list[Case]:
    """`slots` are those that every case must fill. They also tell a header from a title."""
    place, suffix = shown(path), path.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        entries = _json_lines(read_text(path), place)
    elif suffix in (".csv", ".tsv"):
        separators = "\t" + _SEPARATORS if suffix == ".tsv" else _SEPARATORS
        needed = {slot[1] for slot in slots}
        parsed = {slot[1] for slot in slots if slot[2] == "json"}
        entries = _Table(read_text(path), place, needed, parsed).entries(separators)
    else:
        raise DefinitionError(f"{place}: save a table of cases as .csv, .tsv or .jsonl")
    if cases := _cases(entries, slots):
        return cases
    raise DefinitionError(f"{place}: holds no cases")


def _cases(entries: Iterable[_WrittenCase], slots: Sequence[Slot]) -> list[Case]:
    cases: list[Case] = []
    places: dict[str, str] = {}
    for number, (place, values) in enumerate(entries, 1):
        if number > MAX_CASES:
            raise DefinitionError(f"{place}: more than the limit of {MAX_CASES:,} cases")
        if not values:
            raise DefinitionError(f"{place}: the case is empty")
        if taken := RESERVED.intersection(values):
            raise DefinitionError(f'{place}: laneproof fills "{min(taken)}" itself; rename yours')
        for slot in slots:
            value_of(slot, values, place)
        given = values.get(_ID, number)
        if type(given) not in (str, int) or given == "":
            raise DefinitionError(f'{place}: "{_ID}" should be some text or a whole number')
        case = Case(id=str(given), values=values)
        if (first := places.setdefault(case.id, place)) != place:
            raise DefinitionError(f"{place}: the id {quote(case.id)} is already used ({first})")
        cases.append(case)
    return cases


def _json_lines(text: str, place: str) -> Iterator[_WrittenCase]:
    for number, line in enumerate(text.split("\n"), 1):  # splitlines() would break at U+2028
        if written := line.strip().lstrip("\ufeff"):  # files joined end to end keep their marks
            here = f"{place}, line {number}"
            if not written.startswith("{") or written == "{":
                raise DefinitionError(f"{here}: each line should be one whole JSON object")
            yield here, parse_json(written, here)


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class _Table:
    text: str
    place: str
    needed: set[str]
    parsed: set[str]
    """The columns that a slot reads as JSON."""

    def entries(self, separators: str) -> Iterator[_WrittenCase]:
        if declared := _DECLARED_SEPARATOR.match(self.text):
            separators = declared[1]
        if not (found := self._header(separators)):
            return
        separator, header = found
        names = self._columns(header)
        for row in self._rows(separator):
            here = f"{self.place}, line {row.line}"
            if row.line > header.line:
                values = self._values(names, row, here)
                if separator == ";":  # as spreadsheets save where 1.350 is 1350
                    self._refuse_grouped_digits(values, here)
                yield here, values
            elif row.line == header.line - 1 and row.filled >= header.filled:
                raise DefinitionError(
                    f"{here}: looks like a case, but stands above the header; move it down or, "
                    "if it is a title, leave a blank line under it"
                )

    def _header(self, separators: str) -> tuple[str, _Row] | None:
        """The row that names most of the needed columns, and the separator under which it does."""
        readings: list[tuple[str, _Row]] = []
        errors = []
        for separator in separators:
            try:
                for row in itertools.islice(self._rows(separator), MAX_TITLE_ROWS + 1):
                    readings.append((separator, row))
            except DefinitionError as error:  # quotes make no sense under the wrong separator
                errors.append(error)
        if not readings and errors:
            raise errors[0]

        def merit(reading: tuple[str, _Row]) -> tuple[int, int, int]:
            row = reading[1]
            named = len(self.needed.intersection(self._names(row)))
            return (named, -row.line, len(row.cells)) if named else (0, row.filled, -row.line)

        return max(readings, key=merit, default=None)

    def _names(self, row: _Row) -> list[str]:
        """Spelled as the task spells them: "Unit Price" is {{unit_price}}."""
        spellings = {_folded(name): name for name in [_ID, *sorted(self.needed)]}
        return [c if c in self.needed else spellings.get(_folded(c), c) for c in row.cells]

    def _columns(self, header: _Row) -> list[str]:
        here, names = f"{self.place}, line {header.line}", self._names(header)
        if missing := self.needed.difference(names):
            slot = min(missing)
            close = get_close_matches(slot, {*names, *RESERVED} - self.needed, n=1)
            hint = suggestion(slot, close) or f"; it reads {quote(', '.join(header.cells))}"
            raise DefinitionError(f"{here}: the header has no column for {{{{{slot}}}}}{hint}")
        seen: set[str] = set()
        for name in filter(None, names):
            if name in seen:
                raise DefinitionError(f"{here}: two columns are named {quote(name)}")
            seen.add(name)
        return names

    def _values(self, names: list[str], row: _Row, here: str) -> dict[str, Any]:
        width = max(n for n, name in enumerate(names, 1) if name)
        if not width <= len(row.cells) <= len(names) or any(row.cells[width:]):
            hint = "; put quotes around a value that holds the separator"
            raise DefinitionError(
                f"{here}: {plural(len(row.cells), 'cell')} under a header of "
                f"{plural(width, 'column')}{hint if len(row.cells) > width else ''}"
            )
        values = {name: cell for name, cell in zip(names, row.cells, strict=False) if name}
        if all(_folded(name) == _folded(cell) for name, cell in values.items()):
            raise DefinitionError(f"{here}: repeats the header; remove it")
        if empty := [name for name in self.needed if not values[name]]:
            raise DefinitionError(f"{here}: {{{{{min(empty)}}}}} has no value; its cell is empty")
        return values

    def _refuse_grouped_digits(self, values: dict[str, Any], here: str) -> None:
        for cell in (values[name].strip() for name in sorted(self.parsed)):
            if _GROUPED_DIGITS.fullmatch(cell):
                raise DefinitionError(
                    f"{here}: between semicolons, the point in {cell} may mark thousands; "
                    f"write {cell.replace('.', '')} or, for a decimal, {cell}0"
                )

    def _rows(self, separator: str) -> Iterator[_Row]:
        """Those that are not empty."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
        declared = _DECLARED_SEPARATOR.match(self.text)
        lines = io.StringIO(self.text[declared.end() if declared else 0 :] + "\n").readlines()
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        start = 0
        for cells in reader:
            if any(cells):
                source = "".join(lines[start : reader.line_num])
                row = _Row(start + 1, [self._trimmed(cell, source, start + 1) for cell in cells])
                if row.filled:
                    yield row
            start = reader.line_num

    def _trimmed(self, cell: str, source: str, line: int) -> str:
        """Spaces stay only inside quotes. `csv` does not say which cells had any: `source` does.

        Nor does it object to a stray quote, unless it is so strict as to refuse a space after one.
        """
        for value in (cell, cell.strip()):
            if '"' + value.replace('"', '""') + '"' in source:
                return value
        if cell in source and "\n" not in cell:
            return cell.strip()
        raise DefinitionError(
            f"{self.place}, line {line}: a quote is not closed where its cell ends; "
            'write a quote inside quotes as ""'
        )


def _folded(name: str) -> str:
    return re.sub(r"[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())
