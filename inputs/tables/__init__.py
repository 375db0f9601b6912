"""Tables as people save them. `read_rows` is for small files, and `open_table` for any size."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cyclebed.inputs.tables.formats import open_table
from cyclebed.inputs.tables.table import Table, fold
from cyclebed.sim.errors import InputError

__all__ = ["Row", "Table", "fold", "open_table", "read_rows"]


@dataclass(frozen=True, slots=True)
class Row:
    """Cells by header. A known header is spelt the caller's way, and any other as in the file."""

    line: int
    cells: Mapping[str, str]
    _table: Table
    _columns: Mapping[str, int]

    def number(self, header: str, *, whole: bool = False) -> float | None:
        """None if the cell is empty, or the file has no such column."""
        if not (cell := self.cells.get(header)):
            return None
        [number] = self._table.numbers(pd.Series([cell], name=self._columns[header]), whole=whole)
        if math.isnan(number) or (whole and number % 1):
            raise InputError(
                f"{self._table.path}, line {self.line}: {header} = {cell!r:.60} "
                f"is not a {'whole number' if whole else 'number'}."
            )
        return float(number)


def read_rows(path: Path, known_headers: Collection[str]) -> list[Row]:
    """The rows below the header, less blank rows and totals."""
    spellings = {fold(header): header for header in known_headers}
    table = open_table(path, lambda header: fold(header) in spellings)
    if not any(map(table.is_known, table.headers)):
        raise InputError(f"{path}: found no header with any of {', '.join(known_headers)}.")
    columns: dict[str, int] = {}
    for column, header in enumerate(table.headers):
        name = spellings.get(fold(header), header)
        if name and columns.setdefault(name, column) != column and name in known_headers:
            raise InputError(f"{path}: two columns are headed {name!r}. Remove or rename one.")
    return [
        Row(line, {name: cells[at].strip() for name, at in columns.items()}, table, columns)
        for chunk in table.read(Counter())
        for line, *cells in chunk.itertuples()
    ]
