"""CSV and its relatives: finding the separator and the header, and the rows below it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path

from cyclebed.inputs.tables.lines import stream_lines
from cyclebed.inputs.tables.table import Table, fold
from cyclebed.sim.errors import InputError

# On a tie the first wins, so that the comma in a lone column's 0,5 separates nothing.
_SEPARATORS = "\t;|,"
_HEAD_LINES = 100
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(
    r"\[?([A-Z][a-z]{2},? ){0,2}[-+.]?\d([A-Z][a-z]{2}|UTC|GMT|[AP]M|[-+\d\s.,:/'@TZeE])*+\]?"
)
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class _Start:
    """Where the table would start, if its cells were cut at this separator."""

    separator: str
    lines_above: int
    """Above the first row, the header included."""
    headers: list[str]
    titles: int
    merit: tuple[int, ...]


class Delimited(Table):
    def __init__(self, path: Path, is_known: Callable[[str], bool]) -> None:
        head = [line[: csv.field_size_limit()] for line in islice(stream_lines(path), _HEAD_LINES)]
        separators = _SEPARATORS
        if declared := _DECLARATION.fullmatch(head[0]):
            separators, head[0] = declared[1], ""
        if separators == '"':
            raise InputError(f"{path}, line 1: a quotation mark cannot separate cells.")
        starts = (_find_start(head, separator, is_known) for separator in separators)
        self._start = start = max(starts, key=lambda start: start.merit)
        points = start.separator == "," or len(start.headers) == 1
        super().__init__(path, start.headers, is_known, usually_points=points)
        self._folded_headers = [fold(header) for header in self.headers]
        if start.titles:
            self.notes.append(
                f"What stands above line {start.lines_above + (not any(self.headers))} "
                "is taken for a title, and is not read."
            )

    def _rows(
        self, columns: Sequence[int], skipped: Counter[str]
    ) -> Iterator[tuple[int, Sequence[str]]]:
        above, width = self._start.lines_above, len(self.headers)
        lines = islice(stream_lines(self.path), above, None)
        # Strict, so that a stray quote cannot swallow the rows below it unnoticed.
        reader = csv.reader(
            lines, delimiter=self._start.separator, skipinitialspace=True, strict=True
        )
        pick = itemgetter(*columns, 0)  # given two or more, it always returns a tuple
        line = above + 1
        try:
            for cells in reader:
                is_plain = len(cells) == width and cells[0][:1].isdigit()
                if is_plain or self._holds_data(cells, line, skipped):
                    yield line, pick(cells if is_plain else cells + [""] * (width - len(cells)))
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {line}: not valid CSV ({error}). Look for a stray quote."
            ) from None

    def _holds_data(self, cells: list[str], line: int, skipped: Counter[str]) -> bool:
        first = next(filter(None, map(str.strip, cells)), None)
        if first is None:
            return False
        if _TOTAL.fullmatch(first):
            skipped["a row of totals"] += 1
        elif first.startswith("#") and not any(map(_is_value, cells[1:])):
            skipped["a comment"] += 1
        elif self._repeats_header(first, cells, line):
            skipped["the header again"] += 1
        elif any(map(str.strip, cells[len(self.headers) :])):
            raise InputError(
                f"{self.path}, line {line}: this row has {len(cells)} cells, but the table has "
                f"{len(self.headers)}. Quote any cell with {self._start.separator!r} in it."
            )
        else:
            return True
        return False

    def _repeats_header(self, first: str, cells: list[str], line: int) -> bool:
        if not fold(first) or fold(first) not in self._folded_headers:
            return False
        folded = [fold(cell) for cell in cells]
        if folded == self._folded_headers:
            return True
        if sum(cell in self._folded_headers for cell in folded if cell) > 1:
            raise InputError(
                f"{self.path}, line {line}: a table with other columns starts here. "
                "Give it a file of its own."
            )
        return False


def _find_start(head: Sequence[str], separator: str, is_known: Callable[[str], bool]) -> _Start:
    rows = {
        number: cells
        for number, line in enumerate(head, start=1)
        if any(cells := _split(line, separator))
    }
    header = _header_line(rows, is_known)
    first = header or min((n for n, cells in rows.items() if _has_value(cells)), default=1)
    below = [cells for number, cells in rows.items() if number >= first]
    headers = rows[header] if header else [""] * len(rows.get(first, [""]))
    known = sum(map(is_known, headers))
    alike = sum(len(cells) == len(headers) > 1 for cells in below)
    return _Start(
        separator,
        lines_above=header or first - 1,
        headers=headers,
        titles=len(rows) - len(below),
        merit=(alike > len(below) // 2, known, bool(header), alike),
    )


def _header_line(rows: dict[int, list[str]], is_known: Callable[[str], bool]) -> int | None:
    """The row with the most known headers, or else a row of words just above the values."""
    merits = {}
    rows_of_values = 0
    for line, cells in rows.items():
        known = sum(map(is_known, cells))
        if known and _could_be_header(cells):
            merits[line] = (known, not _has_value(cells), sum(map(bool, cells)))
        rows_of_values += _is_value(next(filter(None, cells)))
        if rows_of_values > 1:  # one may be the date of an export
            break
    if merits:
        return max(merits, key=merits.__getitem__)
    previous = None
    for line, cells in rows.items():
        if _has_value(cells):
            return previous if previous and len(rows[previous]) >= len(cells) else None
        previous = line
    return min(rows, default=None)


def _could_be_header(cells: Sequence[str]) -> bool:
    """Data may hold a known word too. A header has no values, but for codes such as HTTP's 200."""
    return not _has_value([cell for cell in cells if not re.fullmatch(r"\d{3}", cell)])


def _split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [" ".join(cell.split()) for cell in cells]


def _is_value(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell))


def _has_value(cells: Sequence[str]) -> bool:
    return any(map(_is_value, cells))
