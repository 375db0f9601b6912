"""A profile: a rate or a count for each interval, as dashboards export them."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cyclebed.inputs.traffic import headers
from cyclebed.inputs.traffic.clocks import find_clock
from cyclebed.inputs.traffic.headers import SECOND_NS
from cyclebed.inputs.traffic.rows import Rows, Sieve, gather, span
from cyclebed.inputs.traffic.source import Columns, Source
from cyclebed.sim.errors import InputError

# A number as a dashboard formats it: 120, 1.2K, 6k/s, 90 req/min or 40 rps.
_FORMATTED = re.compile(
    r"(?P<number>.{0,40}\d)\s?(?P<prefix>Mil|[kKM]?)\s?"
    r"(?P<unit>(?i:(?:req|reqs|requests|ops|c)?\s?(?:/|per )\s?\d*\s?[a-z]+|[rqt]p[smh])?)"
)
_NUMERIC = re.compile(
    r"\s*[-+.]?\d[-+\d\s.,'eE]*+([kKM](il)?\b|[kKM]? ?[a-zA-Z ]*(/|per |p[smh])|$)"
)
_RUNNING_TOTAL = r"(?i)_total\b|seconds_count\b|_count\{|cumulative|running total"
_PREFIXES = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6}


@dataclass(frozen=True, eq=False)
class Profile(Rows):
    end_ns: int
    values: NDArray[np.float64]
    kind: str
    """What the values are: "rate", "count" or "concurrent"."""
    unit_s: float | None
    """The seconds that a value is for. Without it, a count lasts until the next row."""


def load_profile(source: Source, wanted: str) -> Profile:
    columns = Columns(source, ("time", "value"))
    clock = find_clock(source, columns, are_intervals=True)
    if len(columns.table.headers) == len(clock.used):
        return _counted(gather(columns.table, clock, lambda sieve: {})[0])
    column = _Values(columns, clock.used)
    rows, found = gather(columns.table, clock, column.read)
    rows.columns["value"] = name = column.name
    rows.notes.extend(column.notes)
    values, steps_ns = found["value"], _steps(source, rows.times_ns)
    rises = np.diff(values)
    is_total = re.search(_RUNNING_TOTAL, name) and "(" not in name
    if is_total and rises.any() and (rises.min() >= 0 or np.mean(rises > 0) > 0.9):  # or is reset
        raise InputError(
            f"{source.path}: {name!r} keeps rising, so it looks like a running total. "
            "Export its rate instead or, if it is a count for each interval, rename it."
        )
    # A quiet series may lack most of its rows. A stray one must not set the step either.
    usual_ns = np.quantile(steps_ns, 0.25, method="lower")
    step_ns = int(
        usual_ns
        if (steps_ns % steps_ns.min()).any() or 30 * steps_ns.min() < usual_ns
        else steps_ns.min()
    )
    kind, unit_s = column.settle(wanted, step_ns / SECOND_NS, rows.warnings)
    gaps, end_ns = np.flatnonzero(steps_ns > 1.5 * step_ns), rows.times_ns[-1] + steps_ns[-1]
    missing = steps_ns[gaps] / step_ns - 1
    if kind == "count" and len(gaps) and np.allclose(missing, missing.round(), atol=0.1):
        rows.warnings.append(
            f"rows of {span(step_ns)} are missing ({missing.sum():,.0f}), and count as 0 requests."
        )
        times_ns = np.insert(rows.times_ns, gaps + 1, rows.times_ns[gaps] + step_ns)
        rows, values = replace(rows, times_ns=times_ns), np.insert(values, gaps + 1, 0)
        end_ns = times_ns[-1] + step_ns
    elif len(gaps):
        (rows.warnings if kind == "count" else rows.notes).append(
            f"{len(gaps):,} of the steps are longer than the usual {span(step_ns)}, up to "
            f"{span(steps_ns.max())}. Each row lasts until the next."
        )
    return Profile(**vars(rows), end_ns=int(end_ns), values=values, kind=kind, unit_s=unit_s)


def _counted(log: Rows) -> Profile:
    """A log has only times. Its rows are counted."""
    step_ns = log.peak_over_s * SECOND_NS
    counts = np.bincount(log.times_ns // step_ns, minlength=2).astype(np.float64)
    log.warnings.append(
        f'rows are counted for each {span(step_ns)}, which hides shorter bursts. kind = "trace" '
        "replays them as they came."
    )
    rows = vars(replace(log, times_ns=np.arange(len(counts)) * step_ns))
    return Profile(**rows, end_ns=len(counts) * step_ns, values=counts, kind="count", unit_s=None)


class _Values:
    """The column of values, and what its header or its cells say of them."""

    def __init__(self, columns: Columns, time_columns: Collection[int]) -> None:
        self.notes: list[str] = []
        self._table, chosen = columns.table, columns.chosen.get("value")
        self._column = self._find(columns, time_columns) if chosen is None else chosen
        self.name = columns.name(self._column)
        self._kind, self._unit_s = headers.meaning(self.name)
        self._multiple = headers.multiple(self.name)
        if self._multiple != 1:
            self.notes.append(
                f"Values are multiplied by {self._multiple:,.0f}, as the header says."
            )

    def read(self, sieve: Sieve) -> dict[str, NDArray[np.float64]]:
        cells = sieve.chunk[self._column]
        numbers, multiples = zip(*(self._split(*row) for row in cells.items()), strict=True)
        whole = headers.is_whole(self.name) and set(multiples) == {1}
        with np.errstate(over="ignore"):
            values = self._table.numbers(pd.Series(numbers, name=cells.name), whole=whole)
            values *= multiples
        sieve.drop_unreadable(~np.isfinite(values), self.name, "a number", cells)
        sieve.drop(values < 0, f"{self.name} is negative", cells)
        return {"value": values}

    def settle(self, wanted: str, step_s: float, warnings: list[str]) -> tuple[str, float | None]:
        """What the values are, by the scenario and the file together, and their unit."""
        said, unit_s = self._kind, self._unit_s
        if wanted == "auto" and (said == "auto" or (said == "rate" and not unit_s)):
            warnings.append(
                f"{self.name!r} has no unit, and is read as requests a second. Set `values` to "
                '"rate" if it is, or to "count" if each row counts the requests of its interval.'
            )
        kind = next((each for each in (wanted, said) if each != "auto"), "rate")
        as_said_s = unit_s or (step_s if said == "count" else 1)
        agrees = {"rate": as_said_s == 1, "count": abs(as_said_s / step_s - 1) < 0.05}
        is_gauge = kind == "concurrent" and said == "count" and not unit_s  # as in SessionCount
        if said not in ("auto", kind) and (said == "concurrent" or not agrees.get(kind, is_gauge)):
            raise InputError(
                f"{self._table.path}: `values` is {kind!r}, but {self.name!r} says {said!r}. "
                "Leave `values` out or, if it is right, rename that column."
            )
        if kind == "rate":
            return kind, unit_s or 1
        return kind, unit_s if said == kind else None

    def _split(self, line: object, cell: str) -> tuple[str, float]:
        """The cell's number, and what to multiply it by."""
        match = _FORMATTED.fullmatch(cell.strip())
        unit_s = headers.rate_unit_s(match["unit"]) if match and match["unit"] else None
        if not match or (match["unit"] and not unit_s):
            return cell, self._multiple
        if unit_s and unit_s != (self._unit_s or unit_s):
            raise InputError(
                f"{self._table.path}, line {line}: {cell!r} is not per {self._unit_s:g} s, as the "
                "header or the rows above are. Give all rates in one unit."
            )
        if unit_s:
            self._kind, self._unit_s = "rate", unit_s
        return match["number"], _PREFIXES.get(match["prefix"], self._multiple)

    def _find(self, columns: Columns, time_columns: Collection[int]) -> int:
        others = [c for c in columns.matching(lambda _: True) if c not in time_columns]
        numeric = [c for c in others if any(map(_NUMERIC.match, columns.head[c]))]
        named = [c for c in others if headers.is_load(columns.name(c))]
        plausible = [c for c in numeric if not headers.is_other_measure(columns.name(c))]
        if not (named or plausible):
            raise InputError(f'{columns.lack("value")} If a row is a request, use kind = "trace".')
        column = columns.one_of(named or plausible, "value")
        if unused := [other for other in numeric if other != column]:
            self.notes.append(
                f"The load is read from {columns.name(column)!r}, not {columns.listed(unused)}."
            )
        return column


def _steps(source: Source, times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
    if len(times_ns) < 2:
        raise InputError(f"{source.path}: a profile needs two rows or more, to show its interval.")
    if not (steps_ns := np.diff(times_ns)).all():
        raise InputError(
            f"{source.path}: several rows have the same time, first at "
            f"{span(times_ns[steps_ns.argmin()])} from the start. Add several series up into one, "
            'and give zones if the clocks went back. If a row is a request, use kind = "trace".'
        )
    return steps_ns
