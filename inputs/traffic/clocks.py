"""The time column of a file, as numbers or as dates. What the file leaves open is refused."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cyclebed.inputs.traffic import dates, headers
from cyclebed.inputs.traffic.headers import SECOND_NS, UNITS_NS
from cyclebed.inputs.traffic.source import Columns, Source
from cyclebed.sim.errors import InputError, NoTimes, suggest

# From 2001 to 2033. Any later, and 2024010112 (a date and an hour) would pass for a Unix time.
_UNIX_NS = (1e18, 2e18)
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_SET_UNIT = 'Set `time_unit` to "s", "ms", "us", "ns", "min", "h" or "d"'

Readings = tuple[NDArray[Any], NDArray[np.bool_]]
"""One for each row, and which rows have a true one."""


class Clock:
    """Reads times a chunk at a time. This plain one is for a file without any."""

    def __init__(self, source: Source, columns: Columns, used: Sequence[int] = ()) -> None:
        self.used = used
        """The time's column, or those of the date and the time of day."""
        self.name = " and ".join(map(columns.name, used))
        self.unit = "dates" if used else ""
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._source, self._table, self._path = source, columns.table, source.path

    def cells(self, chunk: pd.DataFrame) -> "pd.Series[str]":
        *day, time = (chunk[column] for column in self.used or [0])
        return (day[0] + " " + time).where((day[0] != "") & (time != ""), "") if day else time

    def read(self, cells: "pd.Series[str]") -> Readings:
        return np.zeros(len(cells), np.int64), np.ones(len(cells), np.bool_)

    def since_first_ns(self, readings: NDArray[Any]) -> NDArray[np.int64]:
        """The time from the earliest reading to each. It may overwrite the readings."""
        readings -= readings.min()
        return readings


def find_clock(source: Source, columns: Columns, *, are_intervals: bool = False) -> Clock:
    if source.time_unit is not None and headers.unit(source.time_unit) is None:
        raise InputError(
            f"{source.path}: time_unit = {source.time_unit!r} is unknown. {_SET_UNIT}."
        )
    if source.date_order is not None and source.date_order.lower() not in dates.ORDERS:
        hint = suggest("", dates.ORDERS)
        raise InputError(f"{source.path}: date_order = {source.date_order!r} is unknown.{hint}")
    free = columns.matching(lambda header: True)
    dated = [at for at in range(columns.head.shape[1]) if dates.are_dates(columns.head[at])]
    named = columns.candidates("time") or columns.matching(headers.is_lesser_time)
    found = named or [at for at in free if at in dated or columns.table.headers == [""]]
    if not found:
        numbers = {at: pd.to_numeric(columns.head[at], "coerce") for at in free}
        rising = [at for at in free if numbers[at].is_monotonic_increasing]
        possible = [at for at in rising if not headers.is_known(columns.name(at))]
        mend = "" if are_intervals else ' Without times, give a rate, as in rate = "5/s".'
        raise NoTimes(columns.lack("time") + columns.offer(possible, "time") + mend)
    column = columns.one_of(found, "time")
    if column in dated:
        days = columns.matching(lambda header: header.casefold() in ("date", "day"))
        days = [] if dates.are_dates(columns.head[column], "date") else days
        return Calendar(source, columns, [*days[:1], column], are_intervals)
    if "time" not in columns.chosen and headers.may_be_latency(columns.name(column)):
        column = columns.one_of([*dated, column], "time")
    return Stopwatch(source, columns, [column])


class Stopwatch(Clock):
    """Times that are numbers. A reading counts from the first, so that a float holds it exactly."""

    _origin: Decimal | None = None

    def read(self, cells: "pd.Series[str]") -> Readings:
        texts = self._table.plain_numbers(cells)
        readings = np.array(texts, dtype=np.float64)
        readable = np.abs(readings) < 1e30
        if self._origin is None and readable.any():
            first = Decimal(texts[int(readable.argmax())])
            self._origin = first if abs(first) > 10**6 else Decimal()
        if self._origin:
            readings = np.array([float(Decimal(text) - self._origin) for text in texts])
        return readings, readable

    def since_first_ns(self, readings: NDArray[Any]) -> NDArray[np.int64]:
        low, high = (float(self._origin or 0) + each for each in (readings.min(), readings.max()))
        spread = f"{self._path}: the times in {self.name!r} run from {low:.15g} to {high:.15g}"
        unit = headers.unit(self._source.time_unit or "") or self._unit(readings, low, high, spread)
        self.unit = _UNIT_NAMES.get(unit, unit)
        if (high - low) * UNITS_NS[unit] > 2**62:
            raise InputError(f"{spread} {unit}, which is centuries. Check them, and `time_unit`.")
        readings -= readings.min()
        readings *= UNITS_NS[unit]
        return np.asarray(np.rint(readings, out=readings), np.int64)

    def _unit(self, readings: NDArray[Any], low: float, high: float, spread: str) -> str:
        header = self._table.headers[self.used[0]]
        clues = {"as the header says": unit} if (unit := headers.unit(header)) else {}
        for unit in _UNIT_NAMES:
            if _UNIX_NS[0] <= low * UNITS_NS[unit] and high * UNITS_NS[unit] < _UNIX_NS[1]:
                clues["as their size suits Unix times"] = unit
        if not clues and (layout := headers.layout(self._table.headers, header)):
            name, unit = layout
            clues[f"as in {name}'s traces"] = unit
            self.warnings.append(
                f"only the names of its columns say that its times are {_UNIT_NAMES[unit]}, as in "
                f"{name}'s traces. Set `time_unit` to be sure."
            )
            is_odd = (readings % 1).any() or high - low < 10 * (len(readings) - 1)
            if unit == "ms" and 0 < high - low < 100_000 and is_odd:  # a day's seconds are fewer
                clues["as their fractions or their short span suggest"] = "s"
        said = [f"{_UNIT_NAMES.get(unit, unit)}, {reason}" for reason, unit in clues.items()]
        if len({UNITS_NS[unit] for unit in clues.values()}) == 1:
            self.notes.append(f"Times are read as {said[0]}.")
            return next(iter(clues.values()))
        doubt = ", or ".join(said) or "in any unit"
        raise InputError(f"{spread}, and could be {doubt}. {_SET_UNIT}, or remove any stray time.")


class Calendar(Clock):
    """Times that are dates or times of day. A reading is in nanoseconds."""

    def __init__(
        self, source: Source, columns: Columns, used: Sequence[int], are_intervals: bool
    ) -> None:
        super().__init__(source, columns, used)
        self._are_intervals = are_intervals
        self._examples: dict[tuple[str, bool], str] = {}

    def read(self, cells: "pd.Series[str]") -> Readings:
        forms = dates.forms(cells)
        needs_order = any("order" in form.parts for form in forms)
        times_ns = dates.nanoseconds(cells, forms, self._order if needs_order else "ymd")
        readable = times_ns >= 0
        for other in ("dmy", "mdy") if needs_order and not readable.all() else ():
            if len(misfits := cells[~readable & (dates.nanoseconds(cells, forms, other) >= 0)]):
                raise InputError(
                    f"{self._path}: {_quote(misfits)} is not {dates.ORDERS[self._order]}. "
                    "Check `date_order`, and write all dates one way."
                )
        for form in forms:
            self._check(form, cells[form.rows], bool(readable[form.rows].any()))
        return times_ns, readable

    def since_first_ns(self, readings: NDArray[Any]) -> NDArray[np.int64]:
        if ("date", False) in self._examples:
            if (np.diff(readings) < -3600 * SECOND_NS).any():
                raise InputError(
                    f"{self._path}: the times in {self.name!r} go back by over an hour, and "
                    "have no dates to show whether midnight passed. Add the dates."
                )
            self.notes.append("The times have no dates, and are read as of one day.")
        return super().since_first_ns(readings)

    def _check(self, form: dates.Form, cells: "pd.Series[str]", is_read: bool) -> None:
        example = f"{self._path}: {_quote(cells)}"
        if not is_read:
            if zone := re.search(r"[\dM] (?!GMT)([A-Z]{1,4}T)\b", cells.iloc[0]):
                raise InputError(f"{example} is in {zone[1]}. Give zones as offsets, like -08:00.")
            return
        if not form.parts & {"date", "seconds"}:
            mend = "minutes and seconds. Write times with their seconds, as in 18:30:00."
            if not self._are_intervals:
                raise InputError(f"{example} could be hours and minutes, or {mend}")
            self.warnings[:] = [f"times are read as hours and minutes, but could be {mend}"]
        for part in ("zone", "date"):
            self._examples.setdefault((part, part in form.parts), _quote(cells))
            if (part, part not in form.parts) in self._examples:
                raise InputError(
                    f"{self._path}: {self._examples[part, True]} has a {part}, but "
                    f"{self._examples[part, False]} has none. Write all times one way."
                )

    @cached_property
    def _order(self) -> str:
        """The user's order of day and month, or else the one that makes the most real dates."""
        if self._source.date_order is not None:
            return self._source.date_order.lower()
        real, example = Counter[str](), ""
        for cells in map(self.cells, self._table.read(Counter())):
            forms = [form for form in dates.forms(cells) if "order" in form.parts]
            example = example or (_quote(cells[forms[0].rows]) if forms else "")
            real.update({x: (dates.nanoseconds(cells, forms, x) >= 0).sum() for x in dates.ORDERS})
            likeliest = {x: dates.ORDERS[x] for x in real if real[x] == max(real.values())}
            if len(likeliest) == 1:
                order, words = likeliest.popitem()
                self.notes.append(f"Dates are read as {words}, as only that fits.")
                return order
        choices = " or ".join(f'"{order}" ({words})' for order, words in likeliest.items())
        raise InputError(
            f"{self._path}: nothing shows the order of day and month in dates such as "
            f"{example}. Set `date_order` to {choices}."
        )


def _quote(cells: "pd.Series[str]") -> str:
    return f"{cells.iloc[0].strip()!r} on line {cells.index[0]}"
