"""A trace: a row for each request, with its time and perhaps its sizes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.inputs.traffic import headers
from cyclebed.inputs.traffic.clocks import find_clock
from cyclebed.inputs.traffic.headers import SECOND_NS, UNITS_NS
from cyclebed.inputs.traffic.prefixes import Prefixes, load_prefixes
from cyclebed.inputs.traffic.rows import Sieve, format_span, gather
from cyclebed.inputs.traffic.source import Columns, Source
from cyclebed.sim.errors import InputError

SIZES = ("input_tokens", "output_tokens", "seq_len", "session_s")
_LARGEST_SIZE = 2**31 - 1
_SPACING_SAMPLE = 100_000


@dataclass(frozen=True, slots=True, eq=False)
class Trace:
    times_ns: NDArray[np.int64]
    """Sorted, with the first at 0."""
    sizes: Mapping[str, NDArray[Any]]
    """By role: int64, or float64 for `session_s`. A size not needed is 0 where it is unusable."""
    has_prefixes: bool
    """Whether the file has a column of `hash_ids`."""
    prefixes: Prefixes | None
    """In the order of `times_ns`, if the file has them and they were asked for."""
    rows: int
    """All that were read, the dropped ones included."""
    dropped: Mapping[str, int]
    columns: Mapping[str, str]
    notes: tuple[str, ...]


def load_trace(
    source: Source, needs: Collection[str], wants_prefixes: bool, block_tokens: int | None
) -> Trace:
    columns = Columns(source, ("time", *SIZES, "hash_ids"))
    clock = find_clock(source, columns)
    sizes = _Sizes(columns, needs)
    id_columns = columns.candidates("hash_ids")
    id_column = columns.one_of(id_columns, "hash_ids") if wants_prefixes and id_columns else None

    def read_values(sieve: Sieve) -> dict[str, NDArray[Any]]:
        if id_column is None:
            return sizes.read(sieve)
        return sizes.read(sieve) | {"line": np.array(sieve.chunk.lines, np.int64)}

    rows = gather(columns.table, clock, list(sizes.found.values()), read_values)
    found = {role: rows.values[role] for role in sizes.found}
    names = {"time": clock.name} | {role: columns.name(at) for role, at in sizes.found.items()}
    used = {*clock.used, *sizes.found.values()}
    loads = [column for column in columns.matching(headers.is_load) if column not in used]
    notes = (
        *rows.notes,
        *_check_spacing(rows.times_ns, columns, loads),
        *_coarseness(rows.times_ns),
    )
    prefixes = None
    if id_column is not None:
        prefixes, prefix_notes = load_prefixes(
            columns.table, id_column, rows.values["line"], found.get("input_tokens"), block_tokens
        )
        names["hash_ids"] = columns.name(id_column)
        notes += tuple(prefix_notes)
    return Trace(
        rows.times_ns, found, bool(id_columns), prefixes, rows.count, rows.dropped, names, notes
    )


class _Sizes:
    """The columns of sizes. One that is not needed is left out rather than refused."""

    def __init__(self, columns: Columns, needs: Collection[str]) -> None:
        self._columns = columns
        self._needs = needs
        self.found = {role: at for role in SIZES if (at := self._find(role)) is not None}

    def read(self, sieve: Sieve) -> dict[str, NDArray[Any]]:
        sizes = {}
        for role in list(self.found):
            try:
                sizes[role] = self._read(role, sieve)
            except InputError:
                if role in self._needs:
                    raise
                del self.found[role]
        return sizes

    def _find(self, role: str) -> int | None:
        columns = self._columns
        if role in columns.chosen:
            return columns.chosen[role]
        candidates = columns.candidates(role)
        if not candidates or (len(candidates) > 1 and role not in self._needs):
            return None
        column = columns.one_of(candidates, role)
        if role != "session_s" or headers.unit(name := columns.name(column)):
            return column
        if role in self._needs:
            raise InputError(
                f"{columns.table.path}: {name!r} has no unit. If it is in seconds, set columns = "
                f'{{ session_s = "{name}" }}. If not, add the unit, as in "{name} (min)".'
            )
        return None

    def _read(self, role: str, sieve: Sieve) -> NDArray[Any]:
        column, whole = self.found[role], role != "session_s"
        name, cells = self._columns.name(column), sieve.chunk.cells[column]
        sizes = self._columns.table.numbers(sieve.chunk, column, whole=whole)
        faults = {
            "negative": sizes < 0,
            "zero": sizes == 0,
            "too large": sizes > _LARGEST_SIZE,
            "not a whole number": (sizes != np.floor(sizes)) & whole,
        }
        if role in self._needs:
            sieve.drop_unreadable(np.isnan(sizes), name, "a number", cells)
            for fault, faulty in faults.items():
                sieve.drop(faulty, f"{name} is {fault}", cells)
        sizes[np.logical_or.reduce([np.isnan(sizes), *faults.values()])] = 0
        if whole:
            return sizes.astype(np.int64)
        return sizes * UNITS_NS[headers.unit(name) or "s"] / SECOND_NS


def _check_spacing(times_ns: NDArray[np.int64], columns: Columns, loads: list[int]) -> list[str]:
    """Refuse a dashboard's export, which would replay as one request for each interval."""
    sample = times_ns[:_SPACING_SAMPLE]
    gaps_ns = np.diff(np.unique(sample)).astype(np.float64)
    usual_ns = float(np.median(gaps_ns)) if len(gaps_ns) else 0
    is_even = usual_ns and np.mean(np.abs(gaps_ns - usual_ns) <= usual_ns / 20) >= 0.6
    spacing = f"the times are {format_span(usual_ns)} apart"
    if loads and is_even:
        raise InputError(
            f"{columns.table.path}: {spacing} and {columns.listed(loads[:1])} looks like a rate or "
            'a count, so the rows are not single requests. Use kind = "profile". '
            "If they are single requests, rename that column."
        )
    if loads:
        return [f"Each row is one request, whatever {columns.listed(loads)} says."]
    if is_even and usual_ns >= SECOND_NS and len(gaps_ns) == len(sample) - 1 >= 5:
        return [f'Each row is one request, though {spacing}. For rates, use kind = "profile".']
    return []


def _coarseness(times_ns: NDArray[np.int64]) -> list[str]:
    repeats = np.count_nonzero(times_ns[1:] == times_ns[:-1])
    if repeats * 10 < len(times_ns):
        return []
    step_ns = int(np.gcd.reduce(times_ns))
    steps = f", in steps of {format_span(step_ns)}" if step_ns else ""
    return [
        f"The times are coarse{steps}: {repeats / len(times_ns):.0%} of requests arrive together "
        "with the one before, which can make queues look longer than they were."
    ]
