"""Gathers a file's usable rows into arrays in order of time, and accounts for all the others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cyclebed.inputs.tables import Table
from cyclebed.inputs.traffic.clocks import Clock
from cyclebed.inputs.traffic.headers import UNITS_NS, may_be_latency
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import NS, format_span


class Sieve:
    """The rows of a chunk that are still kept. A row is counted once, for its first fault."""

    def __init__(self, chunk: pd.DataFrame, dropped: Counter[str], examples: dict[str, str]):
        self.chunk, self._dropped, self._examples = chunk, dropped, examples
        self.kept = np.ones(len(chunk), np.bool_)

    def drop(self, faulty: NDArray[np.bool_], reason: str, cells: "pd.Series[str]") -> None:
        if len(rows := np.flatnonzero(faulty & self.kept)):
            self.kept[rows] = False
            self._dropped[reason] += len(rows)
            example = f", such as {cells.iloc[rows[0]]!r:.60} on line {cells.index[rows[0]]}"
            self._examples.setdefault(reason, example)

    def drop_unreadable(
        self, faulty: NDArray[np.bool_], name: str, kind: str, cells: "pd.Series[str]"
    ) -> None:
        if faulty.any():
            self.drop((cells.str.strip() == "").to_numpy(), f"{name} is empty", cells)
            self.drop(faulty, f"{name} is not {kind}", cells)


@dataclass(frozen=True, eq=False)
class Rows:
    times_ns: NDArray[np.int64]
    """Sorted, with the first at 0."""
    rows: int
    """All that were read, the dropped ones included."""
    dropped: Mapping[str, int]
    columns: dict[str, str]
    """The header for each role."""
    notes: list[str]
    warnings: list[str]

    @property
    def peak_over_s(self) -> int:
        """A peak is that of any second, or of any minute if the file is long."""
        return 60 if self.times_ns[-1] >= 10 * UNITS_NS["min"] else 1


def gather(
    table: Table, clock: Clock, read_values: Callable[[Sieve], Mapping[str, NDArray[Any]]]
) -> tuple[Rows, dict[str, NDArray[Any]]]:
    """Read the file. `read_values` gives a chunk's values by role, and may drop rows of it."""
    dropped, examples, types, kept = Counter[str](), dict[str, str](), {}, 0
    # These grow in place. Joining a list of chunks would take twice the memory.
    buffers: defaultdict[str, bytearray] = defaultdict(bytearray)
    for chunk in filter(len, table.read(dropped)):
        sieve, cells = Sieve(chunk, dropped, examples), clock.cells(chunk)
        readings, readable = clock.read(cells)
        sieve.drop_unreadable(~readable, clock.name, "a time", cells)
        for role, values in {"time": readings, **read_values(sieve)}.items():
            buffers[role] += values[sieve.kept].tobytes()
            types[role] = values.dtype
        kept += int(sieve.kept.sum())
        limits.ROWS.check(kept, str(table.path), "Replay a part of the file.")
    if dropped.total() > kept:
        reasons = (f"{why} ({n:,}{examples.get(why, '')})" for why, n in dropped.most_common())
        raise InputError(
            f"{table.path}: {dropped.total():,} of {kept + dropped.total():,} rows cannot be used: "
            f"{'; '.join(reasons)}. Mend them, or choose other `columns`."
        )
    arrays = {role: np.frombuffer(buffers.pop(role), dtype) for role, dtype in types.items()}
    arrays["time"] = clock.since_first_ns(arrays["time"])
    notes = [*table.notes, *clock.notes]
    if falls := np.count_nonzero(arrays["time"][1:] < arrays["time"][:-1]):
        if clock.unit != "dates" and may_be_latency(clock.name) and kept / 4 < falls < 0.75 * kept:
            clock.warnings.append(f"{clock.name!r} is in no order. Check that it is not a latency.")
        order = np.argsort(arrays["time"], kind="stable")
        for role in arrays:
            arrays[role] = arrays[role][order]
        notes.append("The rows were not in order of time, and have been sorted.")
    for array in arrays.values():
        array.flags.writeable = False
    times_ns = arrays.pop("time")
    notes += _check_gaps(table, times_ns) if len(times_ns) > 1 else []
    columns = {"time": clock.name} if clock.used else {}
    rows = kept + dropped.total()
    return Rows(times_ns, rows, dict(dropped), columns, notes, clock.warnings), arrays


def span(span_ns: float) -> str:
    return format_span(float(span_ns) * NS)


def _check_gaps(table: Table, times_ns: NDArray[np.int64]) -> list[str]:
    """One stray time, such as a 0 among Unix times, would thin the average load to nothing."""
    before = int(np.diff(times_ns).argmax()) + 1
    gap_ns = int(times_ns[before] - times_ns[before - 1])
    gap = (
        f"{span(gap_ns)} pass between the earliest {before:,} of the rows "
        f"and the other {len(times_ns) - before:,}"
    )
    if gap_ns > 366 * UNITS_NS["d"]:
        raise InputError(f"{table.path}: {gap}. Remove the stray times, or check `time_unit`.")
    if len(times_ns) >= 20 and gap_ns > times_ns[-1] // 2:
        return [f"{gap}, which is most of the file's span. Check for stray times."]
    return []
