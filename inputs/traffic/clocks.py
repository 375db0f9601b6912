"""The time column of a file, as numbers or as dates. What the file leaves open is refused."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cyclebed.inputs.tables import Chunk
from cyclebed.inputs.traffic import dates, headers
from cyclebed.inputs.traffic.headers import SECOND_NS, UNITS_NS
from cyclebed.inputs.traffic.source import Columns, Source
from cyclebed.sim.errors import InputError, suggest

# From 2001 to 2033. Any later, and 2024010112 (a date and an hour) would pass for a Unix time.
_UNIX_NS = (1e18, 2e18)
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_UNIT_CHOICES = '"s", "ms", "us", "ns", "min", "h" or "d"'
_LONGEST_NS = 2**62

Readings = NDArray[np.int64] | NDArray[np.float64]


class Clock(ABC):
    """Reads times a chunk at a time, and turns them into nanoseconds once it has seen them all."""

    def __init__(self, source: Source, columns: Columns, used: Sequence[int]) -> None:
        self.used = used
        """The time's column, or those of the date and the time of day."""
        self.name = " and ".join(map(columns.name, used))
        self.notes: list[str] = []
        self._source = source
        self._table = columns.table

    def cells(self, chunk: Chunk) -> Sequence[str]:
        if len(self.used) == 1:
            return chunk.cells[self.used[0]]
        pairs = zip(*(chunk.cells[column] for column in self.used), strict=True)
        return [f"{day} {time}" if day.strip() and time.strip() else "" for day, time in pairs]

    @abstractmethod
    def read(self, chunk: Chunk) -> tuple[Readings, NDArray[np.bool_]]:
        """A reading for each row, and which rows have a true one."""

    @abstractmethod
    def since_first_ns(self, readings: Readings) -> NDArray[np.int64]:
        """The time from the earliest reading to each. It may overwrite the readings."""


def find_clock(source: Source, columns: Columns) -> Clock:
    if source.time_unit is not None and _unit_key(source.time_unit) not in UNITS_NS:
        raise InputError(f"{source.path}: time_unit = {source.time_unit!r} is not {_UNIT_CHOICES}.")
    if source.date_order is not None and source.date_order.lower() not in dates.ORDERS:
        hint = suggest("", dates.ORDERS)
        raise InputError(f"{source.path}: date_order = {source.date_order!r} is unknown.{hint}")
    column = _time_column(columns)
    if shapes := _date_shapes(columns.head[column]):
        has_dates = any(shape.has_date for shape in shapes)
        days = [] if has_dates else [c for c in columns.matching(headers.is_date) if c != column]
        return Calendar(source, columns, [*days[:1], column])
    if "time" not in columns.chosen and headers.may_be_latency(columns.name(column)):
        rivals = [other for other, cells in columns.head.items() if _date_shapes(cells)]
        column = columns.one_of([*rivals, column], "time")
    return Stopwatch(source, columns, [column])


def _date_shapes(cells: Sequence[str]) -> list[dates.Shape]:
    """The shapes of the dates among these cells, unless they are only strays."""
    shapes = dates.shapes(cells)
    return shapes if 3 * sum(len(shape.rows) for shape in shapes) >= sum(map(bool, cells)) else []


def _time_column(columns: Columns) -> int:
    candidates = (
        columns.candidates("time")
        or columns.matching(headers.is_lesser_time)
        or ([0] if list(columns.table.headers) == [""] else [])
    )
    return columns.one_of(candidates, "time")


def _unit_key(unit: str) -> str:
    return unit.strip().lower().replace("µ", "u").replace("μ", "u")


class Stopwatch(Clock):
    """Times that are numbers. A reading counts from the first, so that a float holds it exactly."""

    _origin: Decimal | None = None

    def read(self, chunk: Chunk) -> tuple[Readings, NDArray[np.bool_]]:
        texts = self._table.plain_numbers(chunk, self.used[0])
        readings = np.array(texts, dtype=np.float64)
        readable = np.abs(readings) < 1e30
        if self._origin is None and readable.any():
            first = Decimal(texts[int(readable.argmax())])
            self._origin = first if abs(first) > 10**6 else Decimal()
        if self._origin:
            readings = np.array([float(Decimal(text) - self._origin) for text in texts])
        return readings, readable

    def since_first_ns(self, readings: Readings) -> NDArray[np.int64]:
        origin = float(self._origin or 0)
        low, high = float(readings.min()), float(readings.max())
        unit = self._unit(origin + low, origin + high)
        if (high - low) * UNITS_NS[unit] > _LONGEST_NS:
            raise InputError(
                f"{self._source.path}: the times run from {origin + low:.15g} to "
                f"{origin + high:.15g} {unit}, which is centuries. Check them, and `time_unit`."
            )
        times_ns = np.asarray(readings, dtype=np.float64)
        times_ns -= low
        times_ns *= UNITS_NS[unit]
        return np.rint(times_ns, out=times_ns).astype(np.int64)

    def _unit(self, low: float, high: float) -> str:
        if self._source.time_unit is not None:
            return _unit_key(self._source.time_unit)
        header = self._table.headers[self.used[0]]
        clues = {}
        if unit := headers.unit(header):
            clues["as the header says"] = unit
        elif layout := headers.layout(self._table.headers, header):
            clues[f"as in {layout[0]}'s traces"] = layout[1]
        for unit in _UNIT_NAMES:
            if _UNIX_NS[0] <= low * UNITS_NS[unit] and high * UNITS_NS[unit] < _UNIX_NS[1]:
                clues["as their size suits Unix times"] = unit
        said = [f"{_UNIT_NAMES.get(unit, unit)}, {reason}" for reason, unit in clues.items()]
        if len({UNITS_NS[unit] for unit in clues.values()}) == 1:
            self.notes.append(f"Times are read as {said[0]}.")
            return next(iter(clues.values()))
        doubt = f"could be {', or '.join(said)}" if said else "could be in any unit"
        raise InputError(
            f"{self._source.path}: the times in {self.name!r} run from {low:.15g} to {high:.15g}, "
            f"and {doubt}. Set `time_unit` to {_UNIT_CHOICES}, or remove any stray time."
        )


class Calendar(Clock):
    """Times that are dates or times of day. A reading is in nanoseconds."""

    def __init__(self, source: Source, columns: Columns, used: Sequence[int]) -> None:
        super().__init__(source, columns, used)
        self._examples: dict[tuple[str, bool], str] = {}

    def read(self, chunk: Chunk) -> tuple[Readings, NDArray[np.bool_]]:
        cells = self.cells(chunk)
        readings, readable = np.zeros(len(cells), np.int64), np.zeros(len(cells), np.bool_)
        for shape in dates.shapes(cells):
            order = self._order if shape.needs_order else "ymd"
            readings[shape.rows], real = shape.read(order)
            readable[shape.rows] = real
            if real.any():
                self._check_form(shape, _quote(chunk, cells, shape.rows[real][0]))
            for other in ("dmy", "mdy") if shape.needs_order and not real.all() else ():
                if len(rows := shape.rows[shape.read(other)[1] & ~real]):
                    raise InputError(
                        f"{self._source.path}: {_quote(chunk, cells, rows[0])} is not "
                        f"{dates.ORDERS[order]}. Check `date_order`, and write all dates one way."
                    )
        return readings, readable

    def since_first_ns(self, readings: Readings) -> NDArray[np.int64]:
        times_ns = np.asarray(readings, dtype=np.int64)
        if ("a date", False) in self._examples:
            if (np.diff(times_ns) < -3600 * SECOND_NS).any():
                raise InputError(
                    f"{self._source.path}: the times in {self.name!r} go back by over an hour, and "
                    "have no dates to show whether midnight passed. Add the dates."
                )
            self.notes.append("The times have no dates, and are read as of one day.")
        times_ns -= times_ns.min()
        return times_ns

    def _check_form(self, shape: dates.Shape, example: str) -> None:
        path = self._source.path
        if not (shape.has_date or shape.has("second") or shape.has("half")):
            raise InputError(
                f"{path}: {example} could be hours and minutes, or minutes and seconds. "
                "Write times with their seconds, as in 18:30:00."
            )
        for part, present in (("a zone", shape.has("zone")), ("a date", shape.has_date)):
            self._examples.setdefault((part, present), example)
            if (part, not present) in self._examples:
                raise InputError(
                    f"{path}: {self._examples[part, True]} has {part}, but "
                    f"{self._examples[part, False]} has none. Write all times one way."
                )

    @cached_property
    def _order(self) -> str:
        """The user's order of day and month, or else the one that makes the most real dates."""
        if self._source.date_order is not None:
            return self._source.date_order.lower()
        real: Counter[str] = Counter()
        example = ""
        for chunk in self._table.chunks(self.used):
            cells = self.cells(chunk)
            for shape in dates.shapes(cells):
                if shape.needs_order:
                    example = example or _quote(chunk, cells, shape.rows[0])
                    real.update({order: int(shape.read(order)[1].sum()) for order in dates.ORDERS})
            likeliest = [order for order in real if real[order] == max(real.values())]
            if len(likeliest) == 1:
                self.notes.append(
                    f"Dates are read as {dates.ORDERS[likeliest[0]]}, as only that fits."
                )
                return likeliest[0]
        choices = " or ".join(f'"{order}" ({dates.ORDERS[order]})' for order in likeliest)
        raise InputError(
            f"{self._source.path}: nothing shows the order of day and month in dates such as "
            f"{example}. Set `date_order` to {choices}."
        )


def _quote(chunk: Chunk, cells: Sequence[str], row: int) -> str:
    return f"{cells[row].strip()!r} on line {chunk.lines[row]}"
