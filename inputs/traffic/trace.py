"""A trace: a row for each request, with its time and perhaps its sizes."""

from array import array
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.inputs.traffic import headers
from cyclebed.inputs.traffic.clocks import Clock, find_clock
from cyclebed.inputs.traffic.headers import SECOND_NS, UNITS_NS
from cyclebed.inputs.traffic.prefixes import Prefixes, add_keys, find_block_tokens
from cyclebed.inputs.traffic.rows import Rows, Sieve, gather, span
from cyclebed.inputs.traffic.source import Columns, Source
from cyclebed.sim.errors import InputError

SIZES = ("input_tokens", "output_tokens", "seq_len", "session_s")


@dataclass(frozen=True, eq=False)
class Trace(Rows):
    unit: str
    """Of its times."""
    sizes: Mapping[str, NDArray[Any]]
    """By role: int64, or float64 for `session_s`. A size not needed is 0 where it is unusable."""
    has_ids: bool
    """Whether the file has a column of `hash_ids`."""
    prefixes: Prefixes | None
    """In the order of `times_ns`, if the file has them and they were asked for."""


def load_trace(
    source: Source, needs: Collection[str], prefixed: bool, block_tokens: int | None, timed: bool
) -> Trace:
    columns = Columns(source, ("time", *SIZES, "hash_ids"))
    clock = find_clock(source, columns) if timed else Clock(source, columns)
    sizes, keys = _Sizes(columns, needs), array("q")
    id_columns = columns.candidates("hash_ids")
    ids = columns.one_of(id_columns, "hash_ids") if prefixed and id_columns else None

    def read_values(sieve: Sieve) -> dict[str, NDArray[Any]]:
        values = sizes.read(sieve)
        if ids is not None:
            edges = add_keys(keys, sieve.chunk[ids].where(sieve.kept, ""), source.path)
            values |= {"starts": edges[:-1], "ends": edges[1:]}
        return values

    rows, values = gather(columns.table, clock, read_values)
    rows.columns.update({role: columns.name(at) for role, at in sizes.found.items()})
    if timed:
        used = {*clock.used, *sizes.found.values()}
        loads = [column for column in columns.matching(headers.is_load) if column not in used]
        rows.notes.extend(_check_spacing(rows.times_ns, columns, loads) + _coarse(rows.times_ns))
    prefixes = None
    if ids is not None:
        starts, ends, lengths = values["starts"], values["ends"], values.get("input_tokens")
        size = find_block_tokens(source.path, ends - starts, lengths, block_tokens, rows.notes)
        prefixes = Prefixes(size, np.frombuffer(keys, np.int64), starts, ends)
        rows.columns["hash_ids"] = columns.name(ids)
    found = {role: values[role] for role in sizes.found}
    return Trace(
        **vars(rows), unit=clock.unit, sizes=found, has_ids=bool(id_columns), prefixes=prefixes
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
        name, cells = self._columns.name(column), sieve.chunk[column]
        sizes = self._columns.table.numbers(cells, whole=whole)
        faults = {
            "negative": sizes < 0,
            "zero": sizes == 0,
            "too large": sizes >= 2**31,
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
    sample = times_ns[:100_000]
    gaps_ns = np.diff(np.unique(sample)).astype(np.float64)
    usual_ns = float(np.median(gaps_ns)) if len(gaps_ns) else 0
    is_even = usual_ns and np.mean(np.abs(gaps_ns - usual_ns) <= usual_ns / 20) >= 0.6
    spacing = f"the times are {span(usual_ns)} apart"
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


def _coarse(times_ns: NDArray[np.int64]) -> list[str]:
    repeats = np.count_nonzero(times_ns[1:] == times_ns[:-1])
    if repeats * 10 < len(times_ns):
        return []
    step_ns = int(np.gcd.reduce(times_ns))
    steps = f", in steps of {span(step_ns)}" if step_ns else ""
    return [
        f"The times are coarse{steps}: {repeats / len(times_ns):.0%} of requests arrive together "
        "with the one before, which can make queues look longer than they were."
    ]
