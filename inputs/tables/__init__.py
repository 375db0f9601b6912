"""Tables as people save them: CSV in its many dialects, TSV and JSON Lines, gzipped or not.

`read_rows` is for small files. `open_table` reads any size, a chunk at a time.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from cyclebed.inputs.tables.delimited import Delimited
from cyclebed.inputs.tables.json_lines import JsonLines
from cyclebed.inputs.tables.lines import stream_lines
from cyclebed.inputs.tables.numbers import parse_number
from cyclebed.inputs.tables.table import Chunk, Table, fold
from cyclebed.sim.errors import InputError

__all__ = ["Chunk", "Row", "Table", "fold", "open_table", "parse_number", "read_rows"]


@dataclass(frozen=True, slots=True)
class Row:
    """Cells by header. A known header is spelt the caller's way, and any other as in the file."""

    line: int
    cells: Mapping[str, str]
    _table: Table = field(repr=False, compare=False)
    _columns: Mapping[str, int] = field(repr=False, compare=False)

    def number(self, header: str, *, whole: bool = False) -> float | None:
        """The number in a cell, or None if the cell is empty or the file has no such column.

        `whole` says that the column counts things, which helps to settle what 1,234 means.
        """
        if not (cell := self.cells.get(header)):
            return None
        column = self._columns[header]
        [number] = self._table.numbers(Chunk([self.line], {column: [cell]}), column, whole=whole)
        if math.isnan(number) or (whole and number % 1):
            raise InputError(
                f"{self._table.path}, line {self.line}: {header} = {cell!r:.60} "
                f"is not a {'whole number' if whole else 'number'}."
            )
        return float(number)


def open_table(path: Path, is_known: Callable[[str], bool]) -> Table:
    """A file's table. `is_known` picks out the headers that mark where it starts."""
    head = list(islice(filter(None, map(str.strip, stream_lines(path))), 10))
    if not head:
        raise InputError(f"{path}: the file is empty.")
    first = next((line for line in head if not line.startswith(("#", "//", "```"))), "")
    if first.startswith("{"):
        return JsonLines(path, is_known)
    if first == "[" or first.replace(" ", "").startswith("[{"):
        raise InputError(f"{path}: this is a JSON array. Save it as JSON Lines, an object a line.")
    return Delimited(path, is_known)


def read_rows(path: Path, known_headers: Collection[str]) -> list[Row]:
    """The rows below the header, less blank rows and totals.

    Headers match whatever their letter case, spaces and punctuation.
    """
    spellings = {fold(header): header for header in known_headers}
    table = open_table(path, lambda header: fold(header) in spellings)
    if not table.known_columns:
        raise InputError(f"{path}: found no header with any of {', '.join(known_headers)}.")
    columns: dict[str, int] = {}
    for column, header in enumerate(table.headers):
        name = spellings.get(fold(header), header)
        if name and columns.setdefault(name, column) != column and name in known_headers:
            raise InputError(f"{path}: two columns are headed {name!r}. Remove or rename one.")
    return [
        Row(line, {name: chunk.cells[c][i].strip() for name, c in columns.items()}, table, columns)
        for chunk in table.chunks(columns.values())
        for i, line in enumerate(chunk.lines)
    ]
