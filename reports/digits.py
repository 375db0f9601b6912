"""Columns of numbers as text. NumPy writes four digits at a time, several times faster than repr.

Times are whole picoseconds, so in seconds or milliseconds they have at most 12 decimals.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]
"""Four characters for each row. Spaces are left out of the text."""

_GROUP = 10_000


def _words(texts: Iterable[str]) -> Words:
    return np.array([text.ljust(4) for text in texts], "S4").view(np.uint32)


_BLANK, _ZERO, _POINT, _COMMA, _NEWLINE = _words(["", "0", ".", ",", "\n"])
_FULL = [f"{group:04}" for group in range(_GROUP)]
# Each group of digits, and after those each without the zeros that may not start or end a number.
_OF_WHOLE = _words([*_FULL, *(text.lstrip("0") for text in _FULL)])
_OF_FRACTION = _words([*_FULL, *(text.rstrip("0") for text in _FULL)])


def spelt(column: NDArray[Any]) -> list[Words] | None:
    """NaN is left blank. None unless the text would read back as exactly these numbers."""
    if column.dtype.kind == "i":
        return _whole(column.astype(np.int64)) if column.min() >= 0 else None
    if column.dtype != np.float64:
        return None
    blank = np.isnan(column)
    values = np.where(blank, 0, column)
    # Floats count exactly up to 2**53, so larger times have room only for a millisecond's decimals.
    scale = 10**12 if values.max() < 9e3 else 10**9
    if np.signbit(values).any() or values.max() >= 9e6:
        return None
    whole = values.astype(np.int64)
    fraction = np.rint((values - whole) * scale).astype(np.int64)
    if ((whole * scale + fraction) / scale != values).any():
        return None
    words = [*_whole(whole), np.full(len(column), _POINT), *_fraction(fraction * (10**12 // scale))]
    for each in words:
        each[blank] = _BLANK
    return words


def lines(columns: Sequence[list[Words]]) -> list[str]:
    """For each row, the numbers of these columns with commas between them."""
    comma = np.full_like(columns[0][0], _COMMA)
    table = np.array([words for column in columns for words in (*column, comma)])
    table[-1, :-1], table[-1, -1] = _NEWLINE, _BLANK
    return table.T.tobytes().translate(None, b" ").decode().split("\n")


def _whole(numbers: NDArray[np.int64]) -> list[Words]:
    words, left = list[Words](), numbers
    while not words or left.any():
        higher = left // _GROUP
        words.insert(0, _OF_WHOLE[left - _GROUP * higher + _GROUP * (higher == 0)])
        left = higher
    words[-1][numbers == 0] = _ZERO
    return words


def _fraction(trillionths: NDArray[np.int64]) -> list[Words]:
    words, left = [], trillionths
    for unit in (_GROUP**2, _GROUP, 1):
        group = left // unit
        left = left - group * unit
        words.append(_OF_FRACTION[group + _GROUP * (left == 0)])
    words[0][trillionths == 0] = _ZERO
    return words
