"""What every kind of table offers: headers, chunks of cells, and the numbers in them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cyclebed.sim import limits
from cyclebed.sim.errors import InputError

CHUNK_CELLS = 100_000
Known = Callable[[str], bool]
"""Picks out the headers that a reader looks for."""

_OTHER_MARK = {".": ",", ",": "."}
_AMBIGUOUS = re.compile(r"^ *[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3} *$", re.MULTILINE)
_PLAIN = re.compile(r"(?:[0-9]++(?:\.[0-9]*+)?\n)*+")
_FULL_WIDTH = {0xFEE0 + code: code for code in b"0123456789+-.,"}
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u2009\u2019\u2212", "   '-") | _FULL_WIDTH


@dataclass
class Table:
    """A file that can be read any number of times."""

    path: Path
    headers: Sequence[str]
    """One for each column, and empty where it has none."""
    read: Callable[[Counter[str]], Iterator[pd.DataFrame]]
    """Text by line and column, in chunks. It counts the rows that are neither data nor blank."""
    is_known: Known
    usually_points: bool = True
    notes: list[str] = field(default_factory=list)
    _marks: dict[tuple[int, str, bool], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        limits.COLUMNS.check(len(self.headers), str(self.path), "Remove those not needed.")

    def numbers(self, cells: "pd.Series[str]", *, whole: bool = False) -> NDArray[np.float64]:
        """Of cells of one column, with NaN for the others. `whole` says that it counts things."""
        numbers = np.array(self.plain_numbers(cells, whole=whole), dtype=np.float64)
        return np.where(np.isinf(numbers), np.nan, numbers)

    def plain_numbers(self, cells: "pd.Series[str]", *, whole: bool = False) -> list[str]:
        """The same as text that `float` and `Decimal` accept, with no digit lost."""
        texts, mark = cells.tolist(), "."
        joined = "\n".join(texts).translate(_TYPOGRAPHY)
        for written in {found[1] for found in _AMBIGUOUS.finditer(joined)}:
            key = int(str(cells.name)), written, whole
            mark = self._marks[key] = self._marks.get(key) or self._decimal_mark(*key)
        if mark == "." and _PLAIN.fullmatch(f"{joined}\n") and joined.count("\n") < len(texts):
            return joined.split("\n")
        readings = map(_readings, texts)
        return [each.get(mark) or each.get(_OTHER_MARK[mark], "nan") for each in readings]

    def _decimal_mark(self, column: int, written: str, whole: bool) -> str:
        """What the file shows of the mark in 1,234 or 1.234: by that column, or else by others."""
        known = [at for at, header in enumerate(self.headers) if self.is_known(header)]
        own, elsewhere, has_bare_digits, doubtful = set[str](), set[str](), False, None
        for chunk in self.read(Counter()):
            own = _proven_marks(cells := chunk[column])
            elsewhere.update(*(_proven_marks(chunk[at]) for at in known))
            has_bare_digits |= any(cell.strip().isdigit() for cell in cells)
            doubts = (row for row in cells.items() if len(set(_readings(row[1]).values())) > 1)
            doubtful = doubtful or next(doubts, None)
            if own:
                break
        is_likely = written in elsewhere or (written == "." and self.usually_points)
        counts = whole and has_bare_digits
        if len(own) == 1:
            return own.pop()
        if not own and (elsewhere == {_OTHER_MARK[written]} or (counts and not is_likely)):
            return _OTHER_MARK[written]
        if is_likely and len(elsewhere) < 2 and not (own or counts):
            return written
        line, cell = doubtful or (0, f"1{written}234")
        grouped, decimal = (_readings(cell)[mark] for mark in (_OTHER_MARK[written], written))
        raise InputError(
            f"{self.path}, line {line}: {cell.strip()!r} could be {grouped} or have three "
            f"decimals. Write {grouped} or {decimal}0, or save the file without thousands "
            "separators and with another number of decimals."
        )


@lru_cache(maxsize=4096)
def fold(header: str) -> str:
    """A header without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", header.casefold())


def _notation(decimal: str) -> re.Pattern[str]:
    # One mark throughout, or 1 234,567 would be over a million. India groups in twos.
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER_MARK[decimal]} '])(?:\d{{2,3}}\1)*\d{{3}}"
    unsigned = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:{unsigned})(?:[eE][-+]?\d{{1,3}})?", re.ASCII)


_NOTATIONS = {decimal: _notation(decimal) for decimal in ".,"}


def _readings(cell: str) -> dict[str, str]:
    """The number as Python writes it, for each decimal mark with which the cell is one."""
    text = cell.strip().translate(_TYPOGRAPHY)
    return {
        mark: re.sub(f"[{_OTHER_MARK[mark]} ']", "", text).replace(",", ".")
        for mark, notation in _NOTATIONS.items()
        if notation.fullmatch(text)
    }


def _proven_marks(cells: "pd.Series[str]") -> set[str]:
    """0,5 and 1.234.567 both prove that the decimal mark is the comma."""
    marked = (_readings(cell) for cell in cells if "." in cell or "," in cell)
    return {mark for readings in marked if len(readings) == 1 for mark in readings}
