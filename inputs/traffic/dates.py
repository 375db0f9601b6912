"""Dates and times of day as text, read exactly and many at a time.

A column has few shapes, such as 0000-00-00 00:00:00.000. Each shape is matched once, which tells
where its fields stand, and then NumPy reads those digits from all of its cells together.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ORDERS = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_CLOCK = (
    r"(?P<hour>00?):(?P<minute>00)(?::(?P<second>00)(?:[.,](?P<fraction>0{1,9})0*)?)?"
    r"\s?(?:(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r"(?P<zone>\s?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zh>00?)(?::?(?P<zm>00))?(?: utc)?)?)"
_DATES = (
    r"(?P<y>0000)[-/.](?P<m>00?)[-/.](?P<d>00?)",
    r"(?P<first>00?)[-/.](?P<middle>00?)[-/.](?P<last>0000|00)",
    rf"(?P<d>00?)\.?[-/ ]{_NAME}[-/ ](?P<y>0000|00)",
    rf"{_NAME} (?P<d>00?),? (?P<y>0000)",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_FORMS = [
    re.compile(rf"[\s\[]*{form}[\s\]]*", re.IGNORECASE | re.ASCII)
    for form in (
        *(rf"{_WEEKDAY}{date}(?:(?:[t:_]|,? +(?:@ |at )?){_CLOCK}{_ZONE})?" for date in _DATES),
        rf"(?P<y>0000)(?P<m>00)(?P<d>00)t(?P<hour>00)(?P<minute>00)(?P<second>00)"
        rf"(?:[.,](?P<fraction>0{{1,9}}))?{_ZONE}",
        _CLOCK + _ZONE,
    )
]
_TO_SHAPE = str.maketrans("123456789\u00a0\u202f", "000000000  ")
_LONGEST = 80

Integers = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Shape:
    """The cells that differ only in their digits."""

    rows: NDArray[np.intp]
    _match: re.Match[str]
    _digits: NDArray[np.uint32]

    def has(self, field: str) -> bool:
        return bool(self._text(field))

    @property
    def has_date(self) -> bool:
        return self.has("y") or self.needs_order

    @property
    def needs_order(self) -> bool:
        return self.has("first")

    def read(self, order: str) -> tuple[Integers, NDArray[np.bool_]]:
        """Nanoseconds since 1970, and which cells name a real moment."""
        days, real_day = self._days(order)
        hour, minute, second = map(self._number, ("hour", "minute", "second"))
        real_time = (hour <= 24) & (minute < 60) & (second <= 60)
        if half := self._text("half").lower():
            real_time &= hour <= 12
            hour = hour % 12 + (12 if half == "p" else 0)
        ahead_min = self._number("zh") * 60 + self._number("zm")
        minute += ahead_min if self._text("sign") == "-" else -ahead_min
        seconds = ((days * 24 + hour) * 60 + minute) * 60 + second
        fraction_ns = self._number("fraction") * 10 ** (9 - len(self._text("fraction")))
        return seconds * 10**9 + fraction_ns, real_day & real_time

    def _days(self, order: str) -> tuple[Integers, NDArray[np.bool_]]:
        if not self.has_date:
            return np.zeros(len(self.rows), np.int64), np.ones(len(self.rows), np.bool_)
        places = ("first", "middle", "last") if self.needs_order else order
        field = dict(zip(order, places, strict=True))
        year, month, day = (self._number(field[part]) for part in "ymd")
        if name := self._text("name"):
            month += _MONTHS.index(name.lower()) + 1
        if len(self._text(field["y"])) == 2:
            year += np.where(year < 70, 2000, 1900)
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        start, end = ((months + n).astype("datetime64[D]").astype(np.int64) for n in (0, 1))
        real = (year >= 1970) & (year < 2200) & (month >= 1) & (month <= 12)
        return start + day - 1, real & (day >= 1) & (day <= end - start)

    def _text(self, field: str) -> str:
        return self._match.groupdict().get(field) or ""

    def _number(self, field: str) -> Integers:
        start, end = self._match.span(field) if self.has(field) else (0, 0)
        return self._digits[:, start:end] @ 10 ** np.arange(end - start, dtype=np.int64)[::-1]


def shapes(cells: Sequence[str]) -> list[Shape]:
    """The cells that look like dates or times of day, in groups."""
    rows_by_shape = defaultdict(list)
    for row, shape in enumerate("\0".join(cells).translate(_TO_SHAPE).split("\0")):
        rows_by_shape[shape].append(row)
    found = []
    for shape, rows in rows_by_shape.items():
        matches = (form.fullmatch(shape) for form in _FORMS if len(shape) <= _LONGEST)
        if match := next(filter(None, matches), None):
            text = "".join([cells[row] for row in rows]).encode("utf-32-le")
            digits = np.frombuffer(text, "<u4").reshape(len(rows), -1) - np.uint32(ord("0"))
            found.append(Shape(np.array(rows), match, digits))
    return found
