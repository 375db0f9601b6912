"""A profile: a rate or a count for each interval, as dashboards export them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cyclebed.inputs.tables import Chunk
from cyclebed.inputs.traffic import headers
from cyclebed.inputs.traffic.clocks import find_clock
from cyclebed.inputs.traffic.rows import Sieve, format_span, gather
from cyclebed.inputs.traffic.source import Columns, Source
from cyclebed.sim.errors import InputError

# A number as a dashboard formats it: 120, 1.2K, 6k/s, 90 req/min or 40 rps.
_FORMATTED = re.compile(
    r"(?P<number>.{0,40}\d)\s?(?P<prefix>[kKM]?)\s?"
    r"(?P<unit>(?i:(?:req|reqs|requests|ops|c)?\s?(?:/|per )\s?\d*\s?[a-z]+|[rqt]p[smh])?)"
)
_PREFIXES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6}


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    times_ns: NDArray[np.int64]
    """Rising, from 0."""
    values: NDArray[np.float64]
    value_unit_s: float | None
    """The seconds that a rate is per, if the header or the cells say."""
    rows: int
    """All that were read, the dropped ones included."""
    dropped: Mapping[str, int]
    columns: Mapping[str, str]
    notes: tuple[str, ...]


def load_profile(source: Source) -> Profile:
    columns = Columns(source, ("time", "value"))
    clock = find_clock(source, columns)
    values = _Values(columns, clock.used)
    rows = gather(columns.table, clock, [values.column], values.read)
    rises = np.diff(rows.values["value"])
    if headers.may_be_running_total(values.name) and rises.any() and rises.min() >= 0:
        raise InputError(
            f"{source.path}: {values.name!r} never falls, so it looks like a running total. "
            "Export its rate instead or, if it is a count for each interval, rename it."
        )
    return Profile(
        rows.times_ns,
        rows.values["value"],
        values.unit_s,
        rows.count,
        rows.dropped,
        {"time": clock.name, "value": values.name},
        (*rows.notes, *values.notes, *_check_steps(source, rows.times_ns)),
    )


class _Values:
    """The column of values, and the unit that its header or its cells give."""

    def __init__(self, columns: Columns, time_columns: Collection[int]) -> None:
        self.notes: list[str] = []
        self._table = columns.table
        chosen = columns.chosen.get("value")
        self.column = self._find(columns, time_columns) if chosen is None else chosen
        self.name = columns.name(self.column)
        self.unit_s = headers.rate_unit_s(self.name)
        self._multiple = headers.multiple(self.name)
        if self._multiple != 1:
            self.notes.append(
                f"Values are multiplied by {self._multiple:,.0f}, as the header says."
            )

    def read(self, sieve: Sieve) -> dict[str, NDArray[np.float64]]:
        cells = sieve.chunk.cells[self.column]
        parts = [self._split(*row) for row in zip(cells, sieve.chunk.lines, strict=True)]
        bare = Chunk(sieve.chunk.lines, {self.column: [number for number, _ in parts]})
        multiples = np.array([multiple for _, multiple in parts])
        whole = headers.is_count(self.name) and bool((multiples == 1).all())
        with np.errstate(over="ignore"):
            values = self._table.numbers(bare, self.column, whole=whole) * multiples
        sieve.drop_unreadable(~np.isfinite(values), self.name, "a number", cells)
        sieve.drop(values < 0, f"{self.name} is negative", cells)
        return {"value": values}

    def _split(self, cell: str, line: int) -> tuple[str, float]:
        """The cell's number, and what to multiply it by."""
        match = _FORMATTED.fullmatch(cell.strip())
        unit_s = headers.rate_unit_s(match["unit"]) if match and match["unit"] else None
        if not match or (match["unit"] and not unit_s):
            return cell, self._multiple
        self.unit_s = self.unit_s or unit_s
        if unit_s and unit_s != self.unit_s:
            raise InputError(
                f"{self._table.path}, line {line}: {cell!r} is not per {self.unit_s:g} s, as the "
                "header or the rows above are. Give all rates in one unit."
            )
        return match["number"], _PREFIXES[match["prefix"]] if match["prefix"] else self._multiple

    def _find(self, columns: Columns, time_columns: Collection[int]) -> int:
        others = [c for c in columns.matching(lambda _: True) if c not in time_columns]
        numeric = [c for c in others if any(map(_looks_numeric, columns.head[c]))]
        named = columns.matching(headers.is_load)
        plausible = [c for c in numeric if not headers.is_other_measure(columns.name(c))]
        column = columns.one_of([c for c in others if c in named] or plausible, "value")
        if unused := [other for other in numeric if other != column]:
            self.notes.append(
                f"The load is read from {columns.name(column)!r}, not {columns.listed(unused)}."
            )
        return column


def _looks_numeric(cell: str) -> bool:
    match = _FORMATTED.fullmatch(cell.strip())
    return bool(match and re.fullmatch(r"[-+\d\s.,'eE]+", match["number"]))


def _check_steps(source: Source, times_ns: NDArray[np.int64]) -> list[str]:
    if len(times_ns) < 2:
        raise InputError(f"{source.path}: a profile needs two rows or more, to show its interval.")
    steps_ns = np.diff(times_ns)
    if not steps_ns.all():
        raise InputError(
            f"{source.path}: several rows have the same time, first at "
            f"{format_span(times_ns[steps_ns.argmin()])} from the start. Add several series up "
            "into one, and give zones if the clocks went back. "
            'If each row is one request, use kind = "trace".'
        )
    usual_ns = float(np.median(steps_ns))
    if longer := np.count_nonzero(steps_ns > 1.5 * usual_ns):
        return [
            f"Rows are usually {format_span(usual_ns)} apart, but {longer:,} of the steps are "
            f"longer, up to {format_span(steps_ns.max())}."
        ]
    return []
