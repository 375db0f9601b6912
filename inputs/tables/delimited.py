"""CSV and its relatives: where the table starts, and which rows below its header hold data."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from cyclebed.inputs.tables.table import CHUNK_CELLS, Known, Table, fold
from cyclebed.sim.errors import InputError

OpenText = Callable[[], AbstractContextManager[io.TextIOBase]]
HEAD_CHARACTERS = 2**17

_VALUE = re.compile(
    r"\[?([A-Z][a-z]{2},? +){0,2}[-+.]?\d"
    r"([A-Z][a-z]{2}|[A-Z]{1,4}T|UTC|[AP]M|[-+\d\s.,:/'@TZeE])*+\]?"
)
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


def delimited(path: Path, text: OpenText, is_known: Known, separators: str = "\t;|,") -> Table:
    """On a tie the first separator wins, so that the comma in a lone column's 0,5 is none."""
    with text() as file:
        head = list(islice(io.StringIO(file.read(HEAD_CHARACTERS)), 100))
    if declared := re.fullmatch(r'(?i)"?sep=([^"\w])"?[,;\t]*\s*', "".join(head[:1]), re.ASCII):
        separators, head[0] = declared[1], "\n"
    starts = {separator: _start(head, separator, is_known) for separator in separators}
    separator = max(starts, key=lambda separator: starts[separator][0])
    _, above, headers, rows = starts[separator]
    above += headers[0] == "Full label"  # below it, CloudWatch has a row of short ones
    # Columns to spare, for pandas to put cells too many in, which may be empty ones.
    names = range(max(map(len, rows.values()), default=1) + 4)

    def read(skipped: Counter[str]) -> Iterator[pd.DataFrame]:
        with text() as file:
            line = len(list(islice(file, above))) + 1
            try:
                for chunk in pd.read_csv(
                    file, sep=separator, header=None, names=names, index_col=False, dtype=object,
                    na_filter=False, skip_blank_lines=False, skipinitialspace=True,
                    chunksize=CHUNK_CELLS // len(names) + 1,
                ):  # fmt: skip
                    cells = chunk.to_numpy()
                    lengths = np.ones(len(cells), int)  # in lines
                    if "\n" in "".join(cells.flat):
                        lengths += np.array(["".join(row).count("\n") for row in cells])
                    lines = line + np.cumsum(lengths) - lengths
                    line += lengths.sum()
                    kept = np.array([first[:1].isdigit() for first in cells[:, 0]], bool)
                    odd = ~kept | (lengths > 1) | (cells[:, len(headers) :] != "").any(axis=1)
                    for at in np.flatnonzero(odd):
                        where = f"{path}, line {lines[at]}"
                        kept[at] = _holds_data(cells[at], headers, separator, where, skipped)
                    yield pd.DataFrame(cells[kept, : len(headers)], lines[kept], dtype=object)
            except pd.errors.ParserError as error:
                cause = re.sub(r"\d+(?=,|$)", lambda n: str(int(n[0]) + above), str(error).strip())
                raise InputError(
                    f"{path}: not valid CSV ({cause}). Look for a stray quote or {separator!r}."
                ) from None

    table = Table(path, headers, read, is_known, separator == "," or len(headers) == 1)
    if sum(line <= above for line in rows) > any(headers):
        first = above + (not any(headers))
        table.notes.append(f"What stands above line {first} is taken for a title, and is not read.")
    return table


def _holds_data(
    cells: Sequence[str], headers: Sequence[str], separator: str, where: str, skipped: Counter[str]
) -> bool:
    if not (first := next(filter(None, map(str.strip, cells)), "")):
        return False
    width, lines = len(headers), separator.join(cells[: len(headers)]).split("\n")
    folded = [*map(fold, headers)]
    if _TOTAL.fullmatch(first):
        skipped["a row of totals"] += 1
    elif first.startswith("#") and not _has_value(cells[1:]):
        skipped["a comment"] += 1
    elif fold(first) and fold(first) in folded and [*map(fold, cells[:width])] == folded:
        skipped["the header again"] += 1
    elif fold(first) in folded and sum(x in folded for x in map(fold, cells) if x) > 1:
        raise InputError(f"{where}: a table with other columns starts here. Save it by itself.")
    elif any(map(str.strip, cells[width:])):
        raise InputError(
            f"{where}: this row has more cells than the table's {width}. "
            f"Quote any cell with {separator!r} in it."
        )
    elif len(lines) > 1 and all(
        len(x := y.split(separator)) == width and _has_value(x) for y in lines
    ):
        raise InputError(f"{where}: not valid CSV, as a stray quote here takes in the rows below.")
    else:
        return True
    return False


def _start(
    head: Sequence[str], separator: str, is_known: Known
) -> tuple[tuple[int, ...], int, list[str], dict[int, list[str]]]:
    """With this separator: its merit, the lines above the data, the headers, and the first rows."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    tidied = ((reader.line_num, [" ".join(x.split()) for x in cells]) for cells in reader)
    rows = {line: cells for line, cells in tidied if any(cells)}
    header = _header_line(rows, is_known)
    first = header or min((line for line, cells in rows.items() if _has_value(cells)), default=1)
    headers = rows[header] if header else [""] * len(rows.get(first, [""]))
    alike = [len(cells) == len(headers) > 1 for line, cells in rows.items() if line >= first]
    merit = sum(alike) > len(alike) // 2, sum(map(is_known, headers)), bool(header), sum(alike)
    return merit, header or first - 1, headers, rows


def _header_line(rows: dict[int, list[str]], is_known: Known) -> int | None:
    """The row with the most known headers, or else a row of words just above the values."""
    merits, rows_of_values = {}, 0
    for line, cells in rows.items():
        # Data may hold a known word too. A header has no values, but for codes such as HTTP's 200.
        if any(map(is_known, cells)) and not _has_value(
            [x for x in cells if len(x) != 3 or "." in x]
        ):
            merits[line] = sum(map(is_known, cells)), not _has_value(cells), sum(map(bool, cells))
        rows_of_values += _has_value([next(filter(None, cells))])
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


def _has_value(cells: Sequence[str]) -> bool:
    return any(map(_VALUE.fullmatch, cells))
