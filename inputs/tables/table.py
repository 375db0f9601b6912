"""What every kind of table offers: headers, chunks of cells, and the numbers in them."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cyclebed.inputs.tables.numbers import (
    OTHER_MARK,
    decimal_marks,
    describe_ambiguity,
    is_ambiguous,
    plain_number,
)
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError

_PLAIN_CHARACTERS = re.compile(r"[0-9. ]*")


def fold(header: str) -> str:
    """A header without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", header.casefold())


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive rows: the line on which each starts, and their cells by column."""

    lines: Sequence[int]
    cells: Mapping[int, Sequence[str]]


class Table(ABC):
    """A file that can be read any number of times. Columns count from 0."""

    def __init__(
        self,
        path: Path,
        headers: Sequence[str],
        is_known: Callable[[str], bool],
        *,
        usually_points: bool,
    ) -> None:
        limits.COLUMNS.check(len(headers), str(path), "Remove those not needed.")
        self.path = path
        self.headers = headers
        """One for each column, and empty where it has none."""
        self.known_columns = [column for column, header in enumerate(headers) if is_known(header)]
        self.notes: list[str] = []
        self._usually_points = usually_points
        self._decimal_marks: dict[tuple[int, str, bool], str | None] = {}

    @abstractmethod
    def _rows(
        self, columns: Sequence[int], skipped: Counter[str]
    ) -> Iterator[tuple[int, Sequence[str]]]:
        """Each row's line, and its cells in these columns."""

    def chunks(
        self, columns: Collection[int], skipped: Counter[str] | None = None, *, rows: int = 4096
    ) -> Iterator[Chunk]:
        """The rows from the top. Those that hold no data are counted in `skipped`, unless blank."""
        wanted = list(dict.fromkeys(columns))
        found = self._rows(wanted, Counter() if skipped is None else skipped)
        while batch := list(islice(found, rows)):
            cells = {column: [row[i] for _, row in batch] for i, column in enumerate(wanted)}
            yield Chunk([line for line, _ in batch], cells)

    def numbers(self, chunk: Chunk, column: int, *, whole: bool = False) -> NDArray[np.float64]:
        """A column's numbers, with NaN for other cells. `whole` says that it counts things."""
        numbers = np.array(self.plain_numbers(chunk, column, whole=whole), dtype=np.float64)
        numbers[np.isinf(numbers)] = np.nan
        return numbers

    def plain_numbers(self, chunk: Chunk, column: int, *, whole: bool = False) -> Sequence[str]:
        """The same as text that `float` and `Decimal` accept, with no digit lost."""
        cells = chunk.cells[column]
        text = "".join(cells)
        if text.encode().isdigit() and all(cells):
            return cells
        mark = "."
        for written in ".,":
            if written in text and (line_and_cell := _first_ambiguous(chunk, column, written)):
                mark = self._settle(column, written, whole, *line_and_cell)
        if mark == "." and _PLAIN_CHARACTERS.fullmatch(text) and _are_floats(cells):
            return cells
        return [plain_number(cell, mark) for cell in cells]

    def _settle(self, column: int, written: str, whole: bool, line: int, cell: str) -> str:
        key = (column, written, whole)
        if key not in self._decimal_marks:
            self._decimal_marks[key] = self._decimal_mark(*key)
        if (mark := self._decimal_marks[key]) is None:
            raise InputError(f"{self.path}, line {line}: {describe_ambiguity(cell)}")
        return mark

    def _decimal_mark(self, column: int, written: str, whole: bool) -> str | None:
        """What the file shows of the mark in 1,234 or 1.234: by that column, or else by others."""
        elsewhere: set[str] = set()
        has_bare_digits = False
        for chunk in self.chunks([column, *self.known_columns]):
            if proven := decimal_marks(chunk.cells[column]):
                return proven.pop() if len(proven) == 1 else None
            elsewhere.update(*map(decimal_marks, chunk.cells.values()))
            has_bare_digits |= any(cell.strip().isdigit() for cell in chunk.cells[column])
        likely_decimal = written in elsewhere or (written == "." and self._usually_points)
        if elsewhere == {OTHER_MARK[written]} or (whole and has_bare_digits and not likely_decimal):
            return OTHER_MARK[written]
        if whole and has_bare_digits:
            return None
        return written if likely_decimal and len(elsewhere) < 2 else None


def _first_ambiguous(chunk: Chunk, column: int, written: str) -> tuple[int, str] | None:
    for line, cell in zip(chunk.lines, chunk.cells[column], strict=True):
        if written in cell and is_ambiguous(cell):
            return line, cell
    return None


def _are_floats(cells: Sequence[str]) -> bool:
    try:
        np.array(cells, dtype=np.float64)
    except ValueError:
        return False
    return True
